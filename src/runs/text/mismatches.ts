// KTO estimates a KL divergence on prompts with other rows' completions. The reference model scores those before the
// first step, so each row keeps one partner for the whole run. As in TRL, the completions are rotated by one within each
// batch of the first epoch: (x1, y3), (x2, y1), (x3, y2). Here that is the global batch, however it is divided.

import { shuffledIndex } from "../../trainers/shuffle.ts";
import type { Labelled } from "../../trainers/tasks/kto.ts";
import { globalBatchSizeOf, type OpenOptions, type RunData } from "../setup.ts";
import { hasPlaceholderData } from "./placeholder-rows.ts";
import type { TextInputs } from "./recipe.ts";

/** Each row's partner, given all rows in the order of their batches. */
export function partnersOf(order: Uint32Array, batchSize: number): Uint32Array {
  const partners = new Uint32Array(order.length);
  for (let first = 0; first < order.length; first += batchSize) {
    const batch = order.subarray(first, first + batchSize);
    // With its own completion, a row that is alone in its batch would be its own baseline. It takes the previous row's.
    const [last] = batch.length > 1 ? batch.subarray(-1) : order.subarray(first - 1);
    for (const [place, row] of batch.entries()) partners[row] = place > 0 ? batch[place - 1] : last;
  }
  return partners;
}

/** The most tokens in one row's prompt with another's completion. */
export function longestMismatch({ config, longestRow }: TextInputs): number {
  return Math.min(config.seqLen, 2 * longestRow);
}

/** Gives each row its `mismatched`. */
export function withMismatches<T extends TextInputs>(inputs: T, options: OpenOptions): T {
  const { config } = inputs;
  const longest = longestMismatch(inputs);

  function mismatch(data: RunData<Labelled>, isShuffled: boolean): RunData<Labelled> {
    const { length } = data;
    const largest: typeof data.largest = (count) =>
      data.largest(count).map((row) => ({ ...row, mismatched: new Uint32Array(longest - row.prompt.length) }));
    if (length === 1 || hasPlaceholderData(config)) return { ...data, largest };
    const order = Uint32Array.from({ length }, (_, place) =>
      isShuffled ? shuffledIndex(place, length, config.seed, options.stepsBefore ?? 0) : place,
    );
    const partners = partnersOf(order, globalBatchSizeOf(config, options));
    return {
      ...data,
      largest,
      async read(index) {
        const [row, partner] = await Promise.all([data.read(index), data.read(partners[index])]);
        return { ...row, mismatched: partner.completion.subarray(0, longest - row.prompt.length) };
      },
    };
  }
  const [train, validation] = [inputs.train, inputs.validation] as RunData<Labelled>[];
  return { ...inputs, train: mismatch(train, config.shuffle), validation: validation && mismatch(validation, false) };
}
