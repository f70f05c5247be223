// Which rows each step trains on, and how they are divided among ranks and micro-batches. A step's rows (the global
// batch) depend only on the seed, the step and the global batch size. So a run is the same on any number of GPUs, and
// resumes from its step number alone.

import type { Ranks } from "../gpu/distributed/ranks.ts";
import { hash32 } from "../random.ts";
import { shuffledIndex } from "./shuffle.ts";
import type { Dataset } from "./task.ts";

export interface LoaderOptions {
  /** The rows of a step, over all ranks and micro-batches. */
  readonly globalBatchSize: number;
  /** The most rows in a micro-batch. */
  readonly batchSize: number;
  readonly shuffle: boolean;
  readonly seed: number;
  /** Steps that were taken earlier, on other data. The random numbers go on from there. */
  readonly stepsBefore?: number;
}

export interface MicroBatch {
  readonly rows: unknown[];
  /** A random number for each row, which depends on its place in the global batch. */
  readonly keys: Uint32Array;
  /** This rank has run out of rows. It repeats one that does not count, since the others wait in their collectives. */
  readonly isPadding: boolean;
}

/** Length bucketing: where rows are padded, those of this many steps are sorted by length and batched again. */
const BUCKET_STEPS = 16;

export class DataLoader {
  readonly stepsPerEpoch: number;
  readonly globalBatchSize: number;
  /** The options' batch size, or less where that divides a rank's rows more evenly. */
  readonly batchSize: number;

  constructor(
    readonly dataset: Dataset,
    private readonly options: LoaderOptions,
    readonly ranks: Ranks,
  ) {
    this.globalBatchSize = options.globalBatchSize;
    this.stepsPerEpoch = Math.ceil(dataset.length / this.globalBatchSize);
    const perRank = Math.ceil(this.globalBatchSize / ranks.size);
    this.batchSize = Math.ceil(perRank / Math.ceil(perRank / options.batchSize));
  }

  /** This rank's micro-batches. Steps count from 0. */
  read(step: number): Promise<MicroBatch[]> {
    const { seed, stepsBefore = 0 } = this.options;
    const indices = this.indices(step);
    const microBatches = shareOf([...indices.keys()], this.batchSize, this.ranks).map(async (own) => {
      const places = own ?? [0];
      return {
        rows: await Promise.all(places.map((place) => this.dataset.read(indices[place]))),
        keys: Uint32Array.from(places, (place) => hash32(seed, stepsBefore + step, place)),
        isPadding: !own,
      };
    });
    return Promise.all(microBatches);
  }

  /** The global batch, as indices into the data set. An epoch's last step may have fewer. */
  indices(step: number): number[] {
    const { seed, shuffle, globalBatchSize: size, stepsBefore = 0 } = this.options;
    const { length, lengths } = this.dataset;
    const epoch = stepsBefore + Math.floor(step / this.stepsPerEpoch);
    const inEpoch = step % this.stepsPerEpoch;
    const rowsOf = (firstStep: number, steps: number): number[] =>
      Array.from({ length: Math.min(steps * size, length - firstStep * size) }, (_, i) =>
        shuffle ? shuffledIndex(firstStep * size + i, length, seed, epoch) : firstStep * size + i,
      );
    const fullSteps = Math.floor(length / size);
    if (!lengths || !shuffle || inEpoch === fullSteps) return rowsOf(inEpoch, 1);

    const first = inEpoch - (inEpoch % BUCKET_STEPS);
    const steps = Math.min(BUCKET_STEPS, fullSteps - first);
    const bucket = shuffledIndex(inEpoch - first, steps, hash32(seed, first), epoch);
    return rowsOf(first, steps)
      .sort((a, b) => lengths[a] - lengths[b])
      .slice(bucket * size, (bucket + 1) * size);
  }
}

export function inGroups<T>(items: readonly T[], size: number): T[][] {
  return Array.from({ length: Math.ceil(items.length / size) }, (_, group) =>
    items.slice(group * size, (group + 1) * size),
  );
}

/** Hands batches to the ranks round-robin, and gives this rank's. Its last is undefined if none was left for it. */
export function shareOf<T>(items: readonly T[], batchSize: number, { rank, size }: Ranks): (T[] | undefined)[] {
  return inGroups(inGroups(items, batchSize), size).map((round) => round[rank]);
}
