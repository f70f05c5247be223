// What tells the tasks on text apart when a run is opened. The tasks themselves are in src/trainers/tasks.

import type { CausalLM } from "../../hf/causal-lm.ts";
import { configOf, type ModelSource } from "../../hf/model-source.ts";
import type { Host } from "../../host.ts";
import type { Store } from "../../io/store.ts";
import type { ShownImage } from "../../models/vision.ts";
import type { Task } from "../../trainers/task.ts";
import type { DecoderSettings } from "../../trainers/tasks/settings.ts";
import type { Sequence } from "../../trainers/tasks/sft.ts";
import type { RunConfig } from "../config/config.ts";
import type { Files } from "../data-files.ts";
import type { RunPlan, SampledGroup } from "../events.ts";
import type { RunRecord } from "../folder/run-folder.ts";
import type { OpenOptions, RunData, TaskInputs } from "../setup.ts";

export interface DataContext {
  readonly store: Store;
  readonly rowCache?: Host["rowCache"];
  readonly config: RunConfig;
  readonly source: ModelSource;
  readonly files: Files;
  /** For a run that holds out the end of its data, as release 0.1 did. That may lie in a file that is not trained on today. */
  readonly filesInRelease1?: Files["train"];
  /** The run that is continued. */
  readonly earlier?: RunRecord;
  /** For chat templates: YYYY-MM-DD. */
  readonly date?: string;
  readonly signal?: AbortSignal;
}

export interface TextData<Row = unknown> {
  readonly train: RunData<Row>;
  readonly validation: RunData<Row> | undefined;
  /** The most positions in a row. */
  readonly longest: number;
  /** Whether the rows went through the chat template. Pretraining has no form. */
  readonly form?: RunPlan["form"];
  /** With the chat template and the stop tokens that the rows use. */
  readonly source: ModelSource;
  readonly notes: readonly string[];
  /** Whether any row has one, in training or in validation. */
  readonly hasImages: boolean;
}

export interface TextInputs extends TaskInputs<CausalLM> {
  readonly config: RunConfig;
  readonly source: ModelSource;
  readonly longestRow: number;
}

export interface Recipe<Row = unknown> {
  /** The kind of row that it reads from files. Pretraining reads a corpus. */
  readonly rows?: "sequences" | "pairs" | "labelled" | "prompts";
  /** The default. */
  seqLen(source: ModelSource): number;
  /** The default learning rate. */
  lr(model: { hasLora: boolean; isPretrained: boolean }): number;
  task(config: RunConfig, settings: DecoderSettings, source: ModelSource): Task<Row>;
  openData(context: DataContext): Promise<TextData<Row>>;
  /** Where the data that is only evaluated differs from the training data. */
  openEvaluation?(context: DataContext): Promise<{ data: RunData<Row>; seqLen: number }>;
  /** The row's token sequences, by name. */
  sequences(row: Row): Record<string, Sequence>;
  /** The row of `seqLen` tokens that takes the most memory. */
  largestRow(seqLen: number, images: ShownImage[] | undefined): Row;
  /** Adds what the task needs of a reference model: a `precompute`, and any scores on the rows. */
  withReference?<T extends TextInputs>(inputs: T, host: Host, options: OpenOptions): Promise<T>;
  /** What to log of rows that have been through the task's rollout. */
  sampledGroups?(rows: readonly Row[], source: ModelSource): SampledGroup[];
}

/**
 * In fine-tuning, `seqLen` is only a maximum: batches and memory follow the rows. A preset has no context of its own, and
 * a small model that was trained here states only the length of its training rows, which RoPE can go past.
 */
export function longestAllowed(source: ModelSource): number {
  const { context, rope } = configOf(source);
  const isOpenEnded = rope && (context < 1024 || !(source.origin || "max_position_embeddings" in source.json));
  return Math.min(8192, isOpenEnded ? Infinity : context);
}
