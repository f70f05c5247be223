// A job is a run's settings with its inputs opened and checked: everything that is known before there is a GPU.

import type { z } from "zod";
import type { Tensors } from "../autograd/compile.ts";
import type { DataFile } from "../data/datasets/attachments.ts";
import { InputError } from "../errors.ts";
import type { Device } from "../gpu/device.ts";
import { loneRank } from "../gpu/distributed/collective.ts";
import { Ranks } from "../gpu/distributed/ranks.ts";
import type { ModelSource, Opening } from "../hf/model-source.ts";
import type { Host } from "../io/host.ts";
import type { Schedule } from "../optim/schedules.ts";
import { hash32 } from "../random.ts";
import { type Batching, batchingOf } from "../trainers/data-loader.ts";
import { shuffledIndex } from "../trainers/shuffle.ts";
import type { Rows, Task } from "../trainers/task.ts";
import type { Model } from "../trainers/model.ts";
import type { Settings } from "./config/config.ts";
import { optionName } from "./config/options.ts";
import { RUN_SCHEMA } from "./config/schema.ts";
import type { InputCopy } from "./folder/copies.ts";

/** What a job's kind makes of its settings. The rest follows from that, in the same way for all. */
export interface Work<M extends Model = Model> {
  readonly kind: Traits;
  readonly config: Settings & { readonly lr: number };
  readonly task: Task<unknown, Tensors, M["network"]>;
  readonly train: Rows<unknown>;
  readonly validation: Rows<unknown> | undefined;
  readonly notes: readonly string[];
  /** What is counted in the place of tokens. */
  readonly unit?: "row" | "frame";
  /** Where rows name other files: the data files, which know those. */
  readonly dataFiles?: Readonly<Record<"trainData" | "valData", readonly DataFile[]>>;
  /** Ids as text, where there is no `source` with a tokenizer. */
  spell?(ids: Uint32Array): string;
  /** The files of a language model. */
  readonly source?: ModelSource;
  /** Those of any other model, for a run that carries its inputs. */
  copies?(): Promise<InputCopy[]>;
  makeModel(device: Device): M;
  /** Follows the model's content, as those of the rows follow the data's. */
  fingerprint(): Promise<string>;
  /** Shows what the model can do by now. */
  sample?(model: M, signal?: AbortSignal): Promise<{ prompt: string; text: string }>;
}

export interface Job<M extends Model = Model> extends Work<M>, Batching {
  readonly ranks: Ranks;
  readonly stepsPerEpoch: number;
  readonly schedule: Schedule;
}

/** The built-in tasks are one kind of job, and each task that a user wrote is another. */
export interface JobKind {
  /** What that task is called. */
  readonly ownTask?: string;
  /** The part of RUN_SCHEMA that applies. */
  readonly schema: z.ZodObject;
  /** What to tell a user who resumes with another fingerprint, where the flag's name would not say it. */
  readonly changes?: Readonly<Record<string, string>>;
  /** Fills in the defaults, and checks the settings against each other. */
  resolve(given: Partial<Settings>): Settings;
  /** Fills the download cache. */
  download?(host: Host, settings: Settings, opening: Opening): Promise<unknown>;
  open(host: Host, settings: Settings, opening: JobOptions): Promise<Job>;
}

/** What a run's record needs to know of its kind. */
export type Traits = Pick<JobKind, "ownTask" | "schema" | "changes">;

export const BUILT_IN: Traits = {
  schema: RUN_SCHEMA,
  changes: { model: "`model`, its `tokenizer` or its `adapter` is another" },
};

export interface JobOptions extends Opening {
  /** Default: the first of as many as the settings ask for, which is enough to plan. */
  readonly ranks?: Ranks;
  /** That of the run which is continued. */
  readonly rowsPerStep?: number;
}

/** Divides the work into steps. `width` is the model's, for the noam schedule. */
export function inSteps<W extends Work>(work: W, opening: JobOptions, width: number): W & Omit<Job, keyof Work> {
  const { config, task, train, validation } = work;
  const { ranks = new Ranks(loneRank(config.gpus)) } = opening;
  const metrics = [...task.metrics, ...(task.rates ?? [])].map((name) => `eval_${name}`);
  if (!metrics.includes(config.bestMetric)) {
    throw new InputError(`\`bestMetric\` must be one of ${metrics.join(", ")}, not "${config.bestMetric}".`);
  }
  for (const key of ["loadBest", "patience"] as const) {
    if (config[key] && !validation) throw new InputError(`${optionName(key)} needs \`valData\` or \`valSplit\`.`);
  }
  const batching = batchingOf(config, opening.rowsPerStep);
  const stepsPerEpoch = Math.ceil(train.length / batching.rowsPerStep);
  const totalSteps = config.maxSteps ?? Math.ceil(config.epochs * stepsPerEpoch);
  // NeMo rounds a warm-up ratio down, and transformers rounds it up.
  const round = config.schedule === "noam" ? Math.floor : Math.ceil;
  const warmupSteps = config.warmupSteps || round(totalSteps * (config.warmupRatio ?? 0));
  const modelWidth = config.noamDModel ?? width;
  return { ...work, ...batching, ranks, stepsPerEpoch, schedule: { ...config, totalSteps, warmupSteps, modelWidth } };
}

/** Where rows are padded, those of this many steps are sorted by length and dealt out again. */
const POOLED_STEPS = 16;

/** The rows of the step that follows `done` others. An epoch's last step may have fewer. */
export function indicesOfStep({ config, train, stepsPerEpoch, rowsPerStep: size }: Job, done: number): number[] {
  const { seed, shuffle } = config;
  const [epoch, step] = [Math.floor(done / stepsPerEpoch), done % stepsPerEpoch];
  const rowsOf = (firstStep: number, steps: number): number[] =>
    Array.from({ length: Math.min(steps * size, train.length - firstStep * size) }, (_, i) =>
      shuffle ? shuffledIndex(firstStep * size + i, train.length, seed, epoch) : firstStep * size + i,
    );
  const [{ lengths }, fullSteps] = [train, Math.floor(train.length / size)];
  if (!lengths || !shuffle || step === fullSteps) return rowsOf(step, 1);
  const first = step - (step % POOLED_STEPS);
  const steps = Math.min(POOLED_STEPS, fullSteps - first);
  const turn = shuffledIndex(step - first, steps, hash32(seed, first), epoch);
  return rowsOf(first, steps)
    .sort((a, b) => lengths[a] - lengths[b])
    .slice(turn * size, (turn + 1) * size);
}

/** The other ranks' rows are left undefined, except the first, which serves as filler. */
export function rowsOfStep(job: Job, done: number): Promise<unknown[]> {
  const { ranks, capacity, train } = job;
  const isRead = (place: number): boolean => place === 0 || Math.floor(place / capacity) % ranks.size === ranks.rank;
  return Promise.all(indicesOfStep(job, done).map((index, place) => (isRead(place) ? train.read(index) : undefined)));
}
