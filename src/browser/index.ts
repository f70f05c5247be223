// "shadergrad/browser": training and generation in a worker. This side only passes messages, so a page's own bundle
// holds none of the trainer, and nothing runs until a function is called.

import type { TrainOptions as HostOptions } from "../trainers/config.ts";
import type { TrainEvent } from "../trainers/events.ts";
import type { LanguageModel } from "../trainers/language-model.ts";
import { type Connection, connect } from "./connection.ts";
import type { Picked } from "./picked.ts";

export { GpuError, InputError } from "../errors.ts";
export type { GenerateOptions } from "../trainers/schema.ts";
export type { TrainEvent } from "../trainers/events.ts";
export type { EvaluateOptions, LanguageModel } from "../trainers/language-model.ts";
export { checkSupport, type Support } from "./support.ts";

export interface LoadOptions {
  /** A run's `out`, the `model` of its end event, or the picked files of a Hugging Face folder. */
  model: string | Picked;
  /** A picked tokenizer.json, the files of its folder, or "bytes". Default: the model's. */
  tokenizer?: string | Picked;
  signal?: AbortSignal;
}

/** The settings of a run, as the runner's flags in camelCase. */
export type TrainOptions = Omit<HostOptions, "model" | "tokenizer"> & {
  /** A preset, an earlier run, the picked files of a Hugging Face folder, or a picked config.json for fresh weights. */
  model?: string | Picked;
  tokenizer?: LoadOptions["tokenizer"];
};

/** Trains while its events are read. Leaving the loop early stops the run, with a checkpoint. */
export async function* train({ signal, ...options }: TrainOptions = {}): AsyncGenerator<TrainEvent> {
  yield* connect().stream<TrainEvent>(signal, (worker, call) => worker.train(call, plain(options)));
}

export async function loadModel({ signal, ...options }: LoadOptions): Promise<LanguageModel> {
  const connection = connect();
  return remoteModel(connection, await connection.call(signal, (worker, call) => worker.load(call, plain(options))));
}

/** The files of a run's folder, such as the `model` of its end event. One in a subfolder has its path as its name. */
export async function readFolder(path: string): Promise<File[]> {
  return connect().call(undefined, (worker) => worker.readFolder(path));
}

function remoteModel(connection: Connection, model: number): LanguageModel {
  return {
    generate: (prompt, { signal, ...options } = {}) =>
      connection.stream<string>(signal, (worker, call) => worker.generate(call, model, prompt, options)),
    evaluate: ({ signal, ...options }) =>
      connection.call(signal, (worker, call) => worker.evaluate(call, model, plain(options))),
    dispose: () => connection.call(undefined, (worker) => worker.dispose(model)),
  };
}

/** Copies lists into real arrays: a FileList is none, and a framework's reactive array cannot be posted. */
function plain<T extends object>(options: T): T {
  const isList = (value: unknown): value is Iterable<unknown> => Array.isArray(value) || value instanceof FileList;
  return Object.fromEntries(
    Object.entries(options).map(([key, value]) => [key, isList(value) ? [...value] : value]),
  ) as T;
}
