// What the one training loop needs to know about a task: its rows, how to pack some into a batch, and the batch's loss.

import type { Tensors } from "../autograd/compile.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { ForwardOptions } from "../models/block.ts";
import type { Decoder } from "../models/decoder.ts";
import type { Network } from "./model.ts";

export interface Rows<Row> {
  readonly length: number;
  read(index: number): Promise<Row>;
  /** The row without what `read` must load, such as pixels. What is set on it, `read` then gives too. */
  waiting?(index: number): Row;
  /** Follows the content, so that a resumed run knows its data wherever the files now are. */
  readonly fingerprint: string;
  /** Over one pass. */
  readonly tokens: number;
  readonly scoredTokens: number;
  /** Rows that could not be used, and where the first few are. */
  readonly skipped: { readonly count: number; readonly examples: readonly string[] };
  /** Set where a batch is padded to its longest row. A step then takes rows of about one length. */
  readonly lengths?: readonly number[];
  /** Rows that were cut to fit. */
  readonly truncated?: number;
  /** `count` rows that make the largest batch, for planning memory. */
  largest(count: number): Row[];
  /** Reads whatever has not been checked yet. */
  verify(): Promise<void>;
}

export interface BatchContext {
  /** The most rows that a batch of this kind holds. */
  readonly capacity: number;
  /** In training, a random key for each row, which depends on the seed, the step and its place in the whole step. */
  readonly rowKeys?: readonly number[];
  /** The rank has no rows of its own, and runs these only to keep in step with the others. */
  readonly isFiller?: boolean;
  /** Over the whole step or evaluation: how many tokens a row scores on average. */
  readonly scoredPerRow?: number;
}

/** What every task is told of how to run the model. */
export interface TaskSettings {
  readonly forward: Pick<ForwardOptions, "checkpoint" | "dropout">;
  /** The blocks or their adapters have dropout. */
  readonly drops: boolean;
  /** Some rows of the run have images. */
  readonly images?: boolean;
}

/** Works out the metrics that need the host, such as error rates. */
export interface Judge<Row> {
  /** For each rate and row: what it adds to the numerator and to the denominator. All ranks call it together. */
  count(rows: readonly Row[]): Promise<Record<string, [number, number][]>>;
  dispose(): void;
}

export interface Task<Row = unknown, Batch extends Tensors = Tensors, Net extends Network = Decoder> {
  /** The names of the sums, with "loss" first. */
  readonly metrics: readonly string[];
  /** The names of what evaluation also reports, through `judge`. */
  readonly rates?: readonly string[];
  judge?(model: Net): Judge<Row>;
  /** `weight` is what the row adds to the count by which the sums are divided. */
  measure(row: Row): { tokens: number; scored: number; weight: number };
  /** The row as the model sees it: each text by name, with a 1 for each token that is scored. */
  marked(row: Row): Record<string, { ids: Uint32Array; lossMask: Uint8Array }>;
  batch(model: Net, rows: readonly Row[], context: BatchContext): Batch;
  /** Sums over the batch, never means: a mean of micro-batch means would give short rows too much weight. */
  sums(model: Net, batch: Batch): Record<string, Tensor>;
  /** Two numbers for each row, which the untouched model works out once. Rows then have them as `reference`. */
  reference?(model: Net, batch: Batch): Tensor;
}
