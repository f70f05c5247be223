// A task turns rows of data into a batch, and a batch into a loss. Pretraining, SFT, DPO, speech recognition and a
// user's own task all have this interface.

import type { Tensors } from "../autograd/compile.ts";
import { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import type { Module } from "../nn/module.ts";

export interface BatchContext<Model extends Module = Module> {
  readonly model: Model;
  /** Only in training: a random number for each row, new at each step. Seed dropout and augmentation with it. */
  readonly keys?: Uint32Array;
  /** The most rows that a batch holds. Padding to it lets a short batch reuse the compiled program. */
  readonly batchSize: number;
  /** This rank has no rows of its own, and runs these only to keep in step with the others. */
  readonly isPadding?: boolean;
  /** The mean count of target tokens in a row, over the whole step or evaluation. */
  readonly targetsPerRow?: number;
  /** @internal The mean loss of the task's `baseline`, over the whole step or evaluation. */
  readonly baseline?: number;
}

/** The loss, and other metrics to report, each summed over the batch. */
export type Sums = { readonly loss: Tensor; readonly [metric: string]: Tensor };

export interface Task<Row = unknown, Model extends Module = Module, Batch extends Tensors = Tensors> {
  /** Collates rows into tensors. The count of rows varies. */
  batch(device: Device, rows: Row[], context: BatchContext<Model>): Batch;
  /** The sum over the batch, never the mean, alone or with other sums to report. It is traced, as in `compile`. */
  loss(model: Model, batch: Batch): Tensor | Sums;
  /** What a row adds to the count by which the sums are divided, such as its target tokens. Default: 1. */
  weight?(row: Row): number;
  /** A row's tokens, and how many of them are targets, for throughput. Default: 1 of each. */
  tokens?(row: Row): { total: number; targets: number };
  /** Evaluation metrics that are ratios and need the host, such as a word error rate. */
  readonly hostMetrics?: {
    readonly names: readonly string[];
    /** What the rows add to each metric's numerator and denominator. */
    count(model: Model, rows: Row[]): Promise<Record<string, [number, number]>>;
  };
  /**
   * Samples from the model before each step and each batch of an evaluation, and gives the rows for `batch`. `keys` has a
   * seed for each row. `batch` also gets rows that have not been through it, to plan memory and as padding.
   */
  rollout?(model: Model, rows: Row[], keys: Uint32Array): Promise<Row[]>;
  /** @internal The GPU memory that `rollout` takes for these rows. */
  rolloutBytes?(model: Model, rows: Row[]): number;
  /** @internal Optimizer updates on each step's rows, as PPO makes several on one rollout. Default: 1. */
  readonly iterations?: number;
  /** @internal A task that is evaluated on the same rows first, so that its mean does not depend on the micro-batches. */
  readonly baseline?: Task<Row, Model, Batch>;
  /** @internal From the means of the sums to the metrics, where some are means over only part of the rows. */
  report?(means: Record<string, number>): Record<string, number>;
}

/** A map-style data set, as in PyTorch. */
export interface Dataset<Row = unknown> {
  readonly length: number;
  read(index: number): Promise<Row>;
  /** Over all rows. */
  readonly tokens: number;
  readonly targetTokens: number;
  /** Set where a batch is padded to its longest row. A step then takes rows of about one length. */
  readonly lengths?: readonly number[];
  /** `count` rows that make the largest batch, for planning memory. */
  largest(count: number): Row[];
}

/** The task's sums by name, with the loss first. */
export function sumsOf(task: Task, model: Module, batch: Tensors): Sums {
  const result = task.loss(model, batch);
  const { loss, ...others } = result instanceof Tensor ? { loss: result } : result;
  return { loss, ...others };
}

/** The metrics of a step or an evaluation, from the task's sums over it. */
export function metricsOf(task: Task, sums: [name: string, sum: number][], weight: number): Record<string, number> {
  const means = Object.fromEntries(sums.map(([name, sum]) => [name, sum / weight]));
  return task.report?.(means) ?? means;
}

/** The totals over some rows. */
export function sizeOfRows(task: Task, rows: readonly unknown[]): { tokens: number; targets: number; weight: number } {
  const size = { tokens: 0, targets: 0, weight: 0 };
  for (const row of rows) {
    const { total, targets } = task.tokens?.(row) ?? { total: 1, targets: 1 };
    size.tokens += total;
    size.targets += targets;
    size.weight += task.weight?.(row) ?? 1;
  }
  return size;
}

/** The rows for `batch`. Padding is not sampled for, so no reward is asked about it. */
export async function rollOut(
  task: Task,
  model: Module,
  { rows, keys, isPadding }: { rows: unknown[]; keys: Uint32Array; isPadding: boolean },
): Promise<unknown[]> {
  return task.rollout && !isPadding ? task.rollout(model, rows, keys) : rows;
}
