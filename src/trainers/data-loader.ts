// How a step's rows are divided. Which rows they are depends only on the seed, the step and their number, so a run is
// the same on any count of ranks.

import { InputError } from "../errors.ts";
import type { Ranks } from "../gpu/distributed/ranks.ts";
import type { Settings } from "../runs/config/config.ts";

export interface Batching {
  /** On all ranks together. */
  readonly rowsPerStep: number;
  /** The most rows in a micro-batch. */
  readonly capacity: number;
}

/** A run that is continued keeps its `rowsPerStep`, which is then divided as evenly as `batchSize` allows. */
export function batchingOf(
  { batchSize, gradAccum, gpus }: Settings,
  rowsPerStep = batchSize * gradAccum * gpus,
): Batching {
  const perRank = Math.ceil(rowsPerStep / gpus);
  return { rowsPerStep, capacity: Math.ceil(perRank / Math.ceil(perRank / batchSize)) };
}

/** How many of `count` rows `valSplit` holds out. */
export function heldOut(count: number, valSplit: number): number {
  const held = Math.ceil(count * valSplit - 1e-9);
  if (held < count || valSplit === 0) return held;
  throw new InputError(`\`valSplit: ${valSplit}\` leaves none of the ${count} rows to train on.`);
}

export function inGroups<T>(items: readonly T[], size: number): T[][] {
  return Array.from({ length: Math.ceil(items.length / size) }, (_, group) =>
    items.slice(group * size, (group + 1) * size),
  );
}

/**
 * Deals micro-batches out to the ranks like cards, and gives this rank's: one for each round. In the last round it may
 * get none. It must then run filler, since the others wait for it in their collectives.
 */
export function deal<T>(groups: readonly T[], { rank, size }: Ranks): (T | undefined)[] {
  return inGroups(groups, size).map((round) => round[rank]);
}
