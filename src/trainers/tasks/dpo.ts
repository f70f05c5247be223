// Direct preference optimization (Rafailov et al., 2023): make the chosen answer likelier than the rejected one, by
// more than the reference model does. The reference is the model as the run found it. Its log-probabilities never
// change, so they are worked out once and travel with the rows, and it needs no memory of its own.

import type { Tensor } from "../../autograd/tensor.ts";
import type { Pair } from "../../data/datasets/examples.ts";
import type { Decoder } from "../../models/decoder.ts";
import { column, groupLogProbs, type Packed, Packer } from "../../models/packing.ts";
import type { RunConfig } from "../../runs/config/config.ts";
import type { BatchContext, Task, TaskSettings } from "../task.ts";

type Settings = Pick<RunConfig, "beta" | "lossType" | "labelSmoothing">;

/** `reference` is what the reference model gives the chosen answer, and the rejected one. */
export type ScoredPair = Pair & { reference?: Float32Array };

/** The others are [pairs, 2] or [pairs]. `real` is 0 for the filler of a short batch. */
type Batch = { packed: Packed; reference: Tensor; lengths: Tensor; real: Tensor };

/** `margin` is how much more the policy than the reference prefers the chosen answer; `meanMargin` is that by token. */
function lossOf(margin: Tensor, meanMargin: Tensor, { beta, lossType, labelSmoothing: flipped }: Settings): Tensor {
  const surprise = (x: Tensor): Tensor => x.mul(beta).logSigmoid().neg();
  const mix = (x: Tensor, share: number): Tensor =>
    surprise(x)
      .mul(1 - flipped)
      .add(surprise(x.neg()).mul(share));
  switch (lossType) {
    case "sigmoid":
      return mix(margin, flipped);
    case "sigmoid_norm":
      return mix(meanMargin, flipped);
    case "robust":
      return mix(margin, -flipped).div(1 - 2 * flipped);
    case "hinge":
      return margin.mul(-beta).add(1).relu();
    case "ipo":
      return meanMargin.sub(1 / (2 * beta)).pow(2);
  }
}

function sides(both: Tensor): [chosen: Tensor, rejected: Tensor] {
  return [both.slice(0, 1, 1).reshape([-1]), both.slice(1, 2, 1).reshape([-1])];
}

/** The prompt is packed once. Both answers continue it, and neither sees the other. */
function packPairs(model: Decoder, pairs: readonly Pair[], { capacity }: BatchContext, seesImages = false): Packed {
  const packer = new Packer(seesImages);
  for (const [row, { prompt, chosen, rejected, images }] of pairs.entries()) {
    const start = packer.add(prompt, { images });
    const end = start + prompt.length;
    for (const [side, answer] of [chosen, rejected].entries()) {
      const first = packer.add(answer.subarray(0, -1), { after: [start, end] });
      for (const [i, id] of answer.entries()) packer.score(i === 0 ? end - 1 : first + i - 1, id, 2 * row + side);
    }
  }
  return packer.pack(model, 2 * capacity);
}

/** It never drops anything, since noise in the policy would show as a reward. */
export function dpoTask(settings: Settings, { forward, images }: TaskSettings): Task<ScoredPair, Batch> {
  const logProbsOf = (model: Decoder, { packed }: Batch): Tensor =>
    groupLogProbs(model, packed, forward).reshape([-1, 2]);
  return {
    metrics: [
      "loss",
      ...["chosen", "rejected", "accuracies", "margins"].map((name) => `rewards/${name}`),
      "logps/chosen",
      "logps/rejected",
    ],
    reference: logProbsOf,

    measure({ prompt, chosen, rejected }) {
      const scored = chosen.length + rejected.length;
      return { tokens: prompt.length + scored, scored, weight: 1 };
    },

    marked({ prompt, chosen, rejected }) {
      const after = (answer: Uint32Array) => {
        const ids = Uint32Array.from([...prompt, ...answer]);
        return { ids, lossMask: new Uint8Array(ids.length).fill(1, prompt.length) };
      };
      return { chosen: after(chosen), rejected: after(rejected) };
    },

    batch(model, pairs, context) {
      const slots = Array.from({ length: context.capacity }, (_, row): ScoredPair | undefined => pairs[row]);
      const table = (values: number[]): Tensor =>
        column(model.device, Float32Array.from(values)).reshape([slots.length, -1]);
      return {
        packed: packPairs(model, pairs, context, images),
        reference: table(slots.flatMap((pair) => [...(pair?.reference ?? [0, 0])])),
        lengths: table(slots.flatMap((pair) => [pair?.chosen.length ?? 1, pair?.rejected.length ?? 1])),
        real: table(slots.map((pair) => (pair ? 1 : 0))).reshape([-1]),
      };
    },

    sums(model, batch) {
      const policy = logProbsOf(model, batch);
      const ratios = policy.sub(batch.reference);
      const [chosen, rejected] = sides(ratios);
      const [meanChosen, meanRejected] = sides(ratios.div(batch.lengths));
      const margin = chosen.sub(rejected);
      const perPair = {
        loss: lossOf(margin, meanChosen.sub(meanRejected), settings),
        "rewards/chosen": chosen.mul(settings.beta),
        "rewards/rejected": rejected.mul(settings.beta),
        "rewards/accuracies": chosen.greater(rejected),
        "rewards/margins": margin.mul(settings.beta),
        "logps/chosen": sides(policy)[0],
        "logps/rejected": sides(policy)[1],
      };
      return Object.fromEntries(Object.entries(perPair).map(([name, values]) => [name, values.mul(batch.real).sum()]));
    },
  };
}
