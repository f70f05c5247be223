// A task that a user wrote: what it must look like, and how a mistake in it is reported.

import type { Tensors } from "../../autograd/compile.ts";
import { InputError } from "../../errors.ts";
import type { Device } from "../../gpu/device.ts";
import type { PretrainedModel } from "../../inference/pretrained.ts";
import type { PretrainedTokenizer } from "../../inference/pretrained-tokenizer.ts";
import type { Module } from "../../nn/module.ts";
import type { Task } from "../../trainers/task.ts";
import type { PretrainedDefaults, TaskDefaults } from "./settings.ts";

/** An array, or for data that does not fit in memory, a way to read any row. A row must be the same at every reading. */
export type TaskRows<Row> = readonly Row[] | { readonly length: number; read(index: number): Row | Promise<Row> };

export interface TaskData<Row> {
  readonly train: TaskRows<Row>;
  readonly validation?: TaskRows<Row>;
}

/** A task with its own model and data. The runner takes one as a module's default export, and `train` as its `task`. */
export interface TrainingTask<Row = unknown, Model extends Module = Module, Batch extends Tensors = Tensors>
  extends Task<Row, Model, Batch> {
  /** Called more than once, also to plan without a GPU. Layers that are given no seed follow the run's. */
  model(device: Device, context: { seed: number }): Model;
  /** It gets the paths of `trainData` and `valData`, which may be none. */
  data(context: { trainData: string[]; valData: string[]; seed: number }): TaskData<Row> | Promise<TaskData<Row>>;
  /** Defaults for the run's settings. */
  readonly settings?: TaskDefaults;
}

/** A task on a pretrained language model. It is given in the same places. */
export interface PretrainedTask<Row = unknown, Batch extends Tensors = Tensors>
  extends Task<Row, PretrainedModel, Batch> {
  /** A Hub id, a model's folder or a run folder. The run's `model` overrides it. */
  readonly model: string;
  /** The kind of row for the built-in readers to make of `trainData` and `valData`, or a function that gives the rows. */
  readonly data:
    | "sequences"
    | "pairs"
    | "labelled"
    | "prompts"
    | ((context: {
        trainData: string[];
        valData: string[];
        seed: number;
        seqLen: number;
        tokenizer: PretrainedTokenizer;
      }) => TaskData<Row> | Promise<TaskData<Row>>);
  /** Defaults for the run's settings, such as `loraR`. */
  readonly settings?: PretrainedDefaults;
}

/** Each kind of row, with the built-in task that reads it. */
export const READERS = { sequences: "sft", pairs: "dpo", labelled: "kto", prompts: "grpo" } as const;

type AnyTask = TrainingTask | PretrainedTask;

const REQUIRED = ["model", "data", "batch", "loss"];
const OPTIONAL = ["weight", "tokens", "rollout"];
const PARTS = [...REQUIRED, ...OPTIONAL, "hostMetrics", "settings"];

export const OTHER_COPY =
  'uses another copy of shadergrad than the one that trains it. Import it as "shadergrad", and install it only once.';

/** The user's code, under the name that errors call it by. */
export class UserCode {
  readonly task: AnyTask;

  constructor(
    readonly name: string,
    task: unknown,
  ) {
    if (typeof task !== "object" || task === null)
      this.refuse(`must be an object with the functions ${REQUIRED.join(", ")}, not ${described(task)}.`, "the task");
    const parts = task as Record<string, unknown>;
    const stray = Object.keys(parts).find((key) => !PARTS.includes(key));
    if (stray) this.refuse(`has no use for "${stray}". Its parts are ${PARTS.join(", ")}.`, "a task");
    if (typeof parts.data === "string") {
      const kinds = Object.keys(READERS);
      if (!kinds.includes(parts.data))
        this.refuse(`must be a function or one of ${kinds.join(", ")}, not ${described(parts.data)}.`, "data");
      if (typeof parts.model !== "string")
        this.refuse(`"${parts.data}" needs a tokenizer, so model must be a Hub id or a folder.`, "data");
    }
    for (const part of [...REQUIRED, ...OPTIONAL.filter((name) => parts[name] !== undefined)]) {
      if (["model", "data"].includes(part) && parts[part] && typeof parts[part] === "string") continue;
      if (typeof parts[part] !== "function") this.refuse(`must be a function, not ${described(parts[part])}.`, part);
    }
    this.task = task as AnyTask;
  }

  refuse(problem: string, subject: string): never {
    throw new InputError(`${this.name}: ${subject} ${problem}`);
  }

  /** Runs the user's code. What it throws, or later rejects with, gets the task's name and the place. */
  call<T>(part: string, work: (task: AnyTask) => T): T {
    const blame = (cause: unknown): never => {
      if (!(cause instanceof Error)) return this.refuse(`failed: ${cause}`, part);
      if (cause.name === "InputError" && !(cause instanceof InputError)) this.refuse(OTHER_COPY, part);
      const place = cause.stack?.split("\n").find((line) => /^\s+at /.test(line) && line.includes(`/${this.name}:`));
      throw new InputError(`${this.name}: ${part} failed: ${cause.message}${place ? `\n${place}` : ""}`, { cause });
    };
    try {
      const result = work(this.task);
      return result instanceof Promise ? (result.catch(blame) as T) : result;
    } catch (error) {
      return blame(error);
    }
  }

  /** The same for a part that cannot be async. */
  callNow<T>(part: string, work: (task: AnyTask) => T): T {
    const result = this.call(part, work);
    if (!(result instanceof Promise)) return result;
    result.catch(() => {});
    return this.refuse("cannot be async. Read files in data(), or at the top of the module.", part);
  }
}

/** A wrong value, in a few words. */
export function described(value: unknown): string {
  if (typeof value === "function") return "a function";
  if (typeof value !== "object" || value === null)
    return typeof value === "string" ? JSON.stringify(value) : `${value}`;
  if (Array.isArray(value)) return "an array";
  return value.constructor === Object ? `{ ${Object.keys(value).join(", ")} }` : `a ${value.constructor?.name}`;
}
