// "shadergrad/browser": training and generation in a worker. This side only passes messages, so a page's own bundle
// holds none of the trainer, and nothing runs until a function is called.

import type { TrainOptions as HostOptions } from "../trainers/config.ts";
import type { Progress, TrainEvent } from "../trainers/events.ts";
import type { LanguageModel } from "../trainers/language-model.ts";
import { type Connection, connect } from "./connection.ts";
import type { Picked } from "./picked.ts";

export type { Message } from "../data/chat.ts";
export { GpuError, InputError } from "../errors.ts";
export type { Progress, TrainEvent } from "../trainers/events.ts";
export type { EvaluateOptions, LanguageModel } from "../trainers/language-model.ts";
export type { GenerateOptions } from "../trainers/schema.ts";
export { checkSupport, type Support } from "./support.ts";

export interface LoadOptions {
  /** A Hub id, a folder's URL, a run's `out`, the `model` of its end event, or a Hugging Face folder's picked files. */
  model: string | Picked;
  /** A LoRA adapter to apply, named or picked as a model is. */
  adapter?: string | Picked;
  /** A picked tokenizer.json, the files of its folder, or "bytes". Default: the model's. */
  tokenizer?: string | Picked;
  signal?: AbortSignal;
  /** Called during a download. */
  onProgress?(progress: Progress): void;
}

/** The settings of a run, as the runner's flags in camelCase. */
export type TrainOptions = Omit<HostOptions, "model" | "adapter" | "tokenizer" | "chatTemplate"> & {
  /** What `loadModel` takes, or for fresh weights a preset or a picked config.json. */
  model?: string | Picked;
  adapter?: LoadOptions["adapter"];
  tokenizer?: LoadOptions["tokenizer"];
  /** A picked Jinja file to use in place of the model's chat template. */
  chatTemplate?: string | File;
};

/** Trains while its events are read. Leaving the loop early stops the run, with a checkpoint. */
export async function* train({ signal, ...options }: TrainOptions = {}): AsyncGenerator<TrainEvent> {
  yield* connect().stream<TrainEvent>(signal, (worker, call) => worker.train(call, plain(options)));
}

export async function loadModel({ signal, onProgress, ...options }: LoadOptions): Promise<LanguageModel> {
  const connection = connect();
  let id = 0;
  const reports = connection.stream<Progress>(signal, (worker, call) => {
    id = call;
    return worker.load(call, plain(options));
  });
  try {
    for await (const { what, done, total } of reports) onProgress?.({ what, done, total });
  } catch (error) {
    // If it was `onProgress` that threw, the model may be on the GPU already.
    if (!connection.failure) await remoteModel(connection, id).dispose();
    throw error;
  }
  return remoteModel(connection, id);
}

/** The files of a run's folder, such as the `model` of its end event. One in a subfolder has its path as its name. */
export async function readFolder(path: string): Promise<File[]> {
  return connect().call(undefined, (worker) => worker.readFolder(path));
}

function remoteModel(connection: Connection, model: number): LanguageModel {
  return {
    generate: (prompt, { signal, ...options } = {}) =>
      connection.stream<string>(signal, (worker, call) => worker.generate(call, model, plain(prompt), options)),
    evaluate: ({ signal, ...options }) =>
      connection.call(signal, (worker, call) => worker.evaluate(call, model, plain(options))),
    dispose: () => connection.call(undefined, (worker) => worker.dispose(model)),
  };
}

/** Copies lists and objects, at any depth: a FileList is no array, and a framework's reactive state cannot be posted. */
function plain<T>(value: T): T {
  if (Array.isArray(value) || value instanceof FileList) return [...value].map(plain) as T;
  if (!value || Object.getPrototypeOf(value) !== Object.prototype) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, plain(item)])) as T;
}
