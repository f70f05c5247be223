// `valSplit`: which rows are held out for validation. They are drawn by the seed, since the end of a file that is sorted
// by class would be a whole class.

import { InputError } from "../errors.ts";
import { hash32 } from "../random.ts";
import { shuffledIndex } from "../trainers/shuffle.ts";
import type { RunRecord } from "./folder/run-folder.ts";

/** Keeps this draw apart from the order of the epochs. */
const DRAW = 0x76616c;

/** Runs that release 0.1 began keep the held-out rows that they had. */
export function splitsAtEnd(earlier: RunRecord | undefined): boolean {
  return earlier !== undefined && (earlier.data_version === undefined || earlier.val_split_at_end === true);
}

/**
 * The indices of the training rows and of the validation rows, each in ascending order. Release 0.1 held out the last of
 * the rows that it kept. `inRelease1` lists those, each by its index today, or as -1 if it is skipped today.
 */
export function splitRows(
  count: number,
  { valSplit, seed }: { valSplit: number; seed: number },
  earlier?: RunRecord,
  inRelease1?: ArrayLike<number>,
): { train: Uint32Array; validation: Uint32Array } {
  const all = new Uint32Array(count).map((_, index) => index);
  const atEnd = splitsAtEnd(earlier);
  const candidates = (atEnd && inRelease1) || all;
  const isHeldOut = new Uint8Array(count);
  for (let i = 0; i < Math.ceil(candidates.length * valSplit - 1e-9); i++) {
    const index = candidates[atEnd ? candidates.length - 1 - i : shuffledIndex(i, count, hash32(seed, DRAW), 0)];
    if (index >= 0) isHeldOut[index] = 1;
  }
  const train = all.filter((index) => !isHeldOut[index]);
  if (train.length === 0 && valSplit > 0)
    throw new InputError(`\`valSplit: ${valSplit}\` leaves none of the ${count} rows to train on.`);
  return { train, validation: all.filter((index) => isHeldOut[index]) };
}
