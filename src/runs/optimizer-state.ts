// The optimizer's buffers under the names of the weights that they mirror, as checkpoints store them.

import { ADAM_STATE } from "../kernels/adamw.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";
import type { Trainer } from "../trainers/loop.ts";

/** The loss scale's name among the optimizer's tensors. */
export const LOSS_SCALE = "loss_scale";

/** The optimizer's state dict: its counters, and each weight's first and second moment. */
export function optimizerTensors({ model, optimizer, lossScale }: Trainer): NamedTensor[] {
  const states = Object.entries({ state: optimizer.state, [LOSS_SCALE]: lossScale?.state }).flatMap(([name, state]) =>
    state ? [{ name, shape: state.shape, pieces: [state] }] : [],
  );
  const moments = model.trained.flatMap(({ name, shape, pieces }) =>
    (["means", "squares"] as const).flatMap((buffer) => {
      const mirrors = pieces.flatMap((piece) => optimizer.mirror(piece, buffer) ?? []);
      return mirrors.length > 0 ? [{ name: `${name}.${buffer}`, shape, pieces: mirrors }] : [];
    }),
  );
  return [...states, ...moments];
}

/** Where each trained weight's gradient is accumulated. */
export function gradientTensors({ model, optimizer }: Trainer): NamedTensor[] {
  return model.trained.map((weight) => ({
    ...weight,
    pieces: weight.pieces.flatMap((piece) => optimizer.mirror(piece, "gradients") ?? []),
  }));
}

/** The steps so far whose gradients were not finite. */
export async function skippedSteps({ optimizer }: Trainer): Promise<number> {
  return (await optimizer.state.read())[ADAM_STATE.indexOf("skippedSteps")];
}
