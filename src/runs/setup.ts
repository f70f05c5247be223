// From a run's settings to its inputs: a model, a task and data, opened and checked before there is a GPU. Each
// built-in task has a setup (built-in.ts), and so does a task that a user wrote (custom/).

import type { z } from "zod";
import type { DataFile } from "../data/datasets/attachments.ts";
import { InputError } from "../errors.ts";
import { type Device, planningDevice } from "../gpu/device.ts";
import { loneRank } from "../gpu/distributed/collective.ts";
import { Ranks } from "../gpu/distributed/ranks.ts";
import { attachRanks } from "../gpu/transfer.ts";
import type { Opening } from "../hf/model-source.ts";
import type { StoredModel } from "../hf/stored-model.ts";
import type { Host } from "../host.ts";
import type { Watch } from "../io/progress.ts";
import type { ByteSource, Store } from "../io/store.ts";
import type { Schedule } from "../optim/schedules.ts";
import { DataLoader } from "../trainers/data-loader.ts";
import { Trainer, type TrainerOptions } from "../trainers/loop.ts";
import { traceForward } from "../trainers/model.ts";
import { type Dataset, metricsOf, type Task } from "../trainers/task.ts";
import type { Settings } from "./config/config.ts";
import { optionName } from "./config/options.ts";
import type { RunPlan, SampledGroup } from "./events.ts";
import type { InputCopy } from "./folder/copies.ts";
import type { RunRecord } from "./folder/run-folder.ts";
import type { MarkedRow } from "./marked-row.ts";

export interface TaskSetup {
  /** The name of a task that a user wrote. */
  readonly customName?: string;
  /** The part of RUN_SCHEMA that applies. */
  readonly schema: z.ZodObject;
  /** By fingerprint: what to tell a user who resumes with another, where the option's name would not say it. */
  readonly changes: Readonly<Record<string, string>>;
  /** Fills in the defaults, and checks the settings against each other. */
  resolve(given: Partial<Settings>): Settings;
  /** Fills the download cache. */
  download?(host: Host, settings: Settings, options: OpenOptions): Promise<unknown>;
  open(host: Host, settings: Settings, options: OpenOptions): Promise<RunInputs>;
}

/** What resolve.ts makes of the options. */
export interface ResolvedRun {
  readonly setup: TaskSetup;
  readonly config: Settings;
  readonly out: string;
  /** The settings that the user has left to the run, which may change them to fit the GPU's memory. */
  readonly unset: readonly ("batchSize" | "gradCheckpoint")[];
  /** The run that is continued. If it is not `out`, it is copied there first. */
  readonly from?: { readonly folder: string; readonly record: RunRecord; readonly step?: number };
}

export interface OpenOptions extends Opening {
  /** Default: the first of as many as the settings ask for, which is enough to plan. */
  readonly ranks?: Ranks;
  /** The run that is continued. It keeps its global batch size, its held-out rows and its date. */
  readonly earlier?: RunRecord;
  /** The commits to read, by Hub id or URL. `download` adds those that it resolves, and `open` on every rank obeys them. */
  readonly commits?: Record<string, string>;
  /** For a new run: today, as YYYY-MM-DD. Ranks may be in different time zones, so one of them decides. */
  readonly today?: string;
  /** Steps that the model has already taken on other data. */
  readonly stepsBefore?: number;
}

/** A data set, with what a run reports and records of it. */
export interface RunData<Row = unknown> extends Dataset<Row> {
  /** A hash of the content, so that a resumed run knows its data wherever the files now are. */
  readonly fingerprint: string;
  /** Rows that could not be used, and where the first few are. */
  readonly skipped: { readonly count: number; readonly examples: readonly string[] };
  /** The count of rows that were truncated. */
  readonly truncated?: number;
  /** Reads whatever has not been checked yet. */
  verify(): Promise<void>;
}

/** What `precompute` needs of a trainer. An evaluation outside a run has this much, and no optimizer. */
export type Precomputing<M extends StoredModel = StoredModel> = Pick<
  Trainer<M>,
  "model" | "device" | "task" | "loader"
> & {
  readonly options: Pick<TrainerOptions, "schedule" | "evalBatchSize">;
};

/** What a setup opens. */
export interface TaskInputs<M extends StoredModel = StoredModel> {
  readonly config: Settings & { readonly lr: number };
  readonly task: Task;
  readonly train: RunData;
  readonly validation: RunData | undefined;
  readonly notes: readonly string[];
  /** What is counted in the place of tokens. */
  readonly unit?: "row" | "frame";
  /** For SFT and DPO: whether the rows went through the chat template, and the most tokens in one. */
  readonly form?: RunPlan["form"];
  readonly longestRow?: number;
  /** By Hub id: the commit that was read. */
  readonly commits?: Record<string, string>;
  makeModel(device: Device): M;
  /** The batches that can be split with no change to the results. Not those of a loss that may compare rows. */
  readonly divisible?: readonly ("batchSize" | "evalBatchSize")[];
  /** What takes the place of these inputs' own under gradient checkpointing. */
  readonly withCheckpointing?: () => { task?: Task; makeModel?(device: Device): M };
  /** A hash of the model's content. */
  fingerprint(): Promise<string>;
  /** The same of `refModel`. */
  readonly refFingerprint?: string;
  markRow(row: unknown): MarkedRow;
  /** For a run that carries its inputs: the data files, and the files behind the other settings. */
  readonly dataFiles?: Readonly<Record<"trainData" | "valData", readonly (ByteSource | DataFile)[]>>;
  copies?(): Promise<InputCopy[]>;
  /**
   * Computes what the task needs from the initial weights. It may keep that in the run folder, under `mark`. The model
   * is not on the GPU until `loadModel`. `refusal` is set if the initial weights are gone: it is the error if anything is
   * left to compute. Without `run`, the model is loaded and has a LoRA adapter, and the results are kept in memory.
   */
  precompute?(
    trainer: Precomputing<M>,
    run:
      | {
          store: Store;
          folder: string;
          mark: string;
          checkpoint: boolean;
          loadModel(): Promise<void>;
          refusal?: string;
        }
      | undefined,
    watch: Watch,
  ): Promise<void>;
  /** What to log of a step's rows, if the task samples completions for them. */
  sampledGroups?(rows: readonly unknown[]): SampledGroup[];
  /** Generates a sample, to show what the model can do by now. */
  sample?(model: M, signal?: AbortSignal): Promise<{ prompt: string; text: string }>;
}

/** The `refusal` of `precompute`. `lost` says which model is gone. */
export function needsScoresFrom(lost: string): string {
  const advice = "Put it back, or keep the run's `precision` and its number of steps.";
  return `${lost}, and these settings need new reference scores from it.\n${advice}`;
}

export interface RunInputs<M extends StoredModel = StoredModel> extends TaskInputs<M> {
  readonly ranks: Ranks;
  readonly loader: DataLoader;
  readonly schedule: Schedule;
  readonly date: string;
}

/** Divides the data into steps. `modelWidth` is for the Noam schedule. */
export function withSchedule<T extends TaskInputs>(
  inputs: T,
  options: OpenOptions,
  modelWidth: number,
): T & Omit<RunInputs, keyof TaskInputs> {
  const { config, train, validation } = inputs;
  const { ranks = new Ranks(loneRank(config.gpus)) } = options;
  const globalBatchSize = globalBatchSizeOf(config, options);
  for (const key of ["loadBest", "patience"] as const) {
    if (config[key] && !validation) throw new InputError(`${optionName(key)} needs \`valData\` or \`valSplit\`.`);
  }
  if (config.bestMetric !== "eval_loss") checkBestMetric(inputs);
  const loader = new DataLoader(train, { ...config, globalBatchSize, stepsBefore: options.stepsBefore }, ranks);
  // A run whose rows were corrected may have more or fewer of them. It keeps its length, and so its schedule.
  const { earlier } = options;
  const isAsLong = earlier && earlier.config.max_steps === undefined && earlier.config.epochs === config.epochs;
  const totalSteps =
    config.maxSteps ?? (isAsLong ? earlier.total_steps : Math.ceil(config.epochs * loader.stepsPerEpoch));
  const warmupSteps = warmupOf(config, totalSteps);
  const schedule = { ...config, totalSteps, warmupSteps, modelWidth: config.noamDModel ?? modelWidth };
  return { ...inputs, ranks, loader, schedule, date: dateOf(options) };
}

export function globalBatchSizeOf({ batchSize, gradAccum, gpus }: Settings, { earlier }: OpenOptions): number {
  return earlier?.rows_per_step ?? batchSize * gradAccum * gpus;
}

export function warmupOf({ schedule, warmupSteps, warmupRatio = 0 }: Settings, totalSteps: number): number {
  // NeMo rounds a warm-up ratio down, and transformers rounds it up.
  return warmupSteps || (schedule === "noam" ? Math.floor : Math.ceil)(totalSteps * warmupRatio);
}

export function checkBestMetric({ config, task, train, makeModel }: TaskInputs): void {
  const { names } = traceForward(makeModel(planningDevice()), task, train);
  // Only the names matter. A half for every mean leaves no metric out.
  const halves = names.map((name): [string, number] => [name, 0.5]);
  const metrics = [...Object.keys(metricsOf(task, halves, 1)), ...(task.hostMetrics?.names ?? [])].map(
    (name) => `eval_${name}`,
  );
  if (metrics.includes(config.bestMetric)) return;
  throw new InputError(`\`bestMetric\` must be one of ${metrics.join(", ")}, not "${config.bestMetric}".`);
}

/** Puts the inputs on a device. That takes no GPU memory until weights are loaded or a step runs. */
export function makeTrainer<M extends StoredModel>(inputs: RunInputs<M>, device: Device): Trainer<M> {
  const { config, task, loader, schedule, validation, ranks } = inputs;
  const { adamBeta1: beta1, adamBeta2: beta2, adamEps: eps, weightDecay, gradClip, evalBatchSize } = config;
  attachRanks(device, ranks, { zero: config.zero, bf16: config.gradDtype === "bf16" });
  device.precision = config.precision;
  const adamw = { beta1, beta2, eps, weightDecay, gradClip };
  const muon = config.optimizer === "muon";
  return new Trainer(inputs.makeModel(device), task, loader, { schedule, adamw, muon, validation, evalBatchSize });
}

/** The date that the run's chat template is given. */
export function dateOf({ earlier, today }: OpenOptions = {}): string {
  // Sweden writes dates as ISO 8601 does.
  return earlier?.date ?? earlier?.created?.slice(0, 10) ?? today ?? new Date().toLocaleDateString("sv");
}
