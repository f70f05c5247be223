// "shadergrad/browser": training and inference in a worker. This side only passes messages, so a page's own bundle
// holds none of the trainer, and nothing runs until a function is called.
//
// connection.ts posts each call to the worker, where service.ts runs it from the table in jobs.ts, on the Host of
// host.ts. That host's files are in store.ts: in IndexedDB (durable-store.ts, over chunks.ts and database.ts), or in
// memory if the user picked them (picked.ts) or the quota is full. locks.ts keeps tabs out of each other's runs.

import type { LoadOptions as HostLoadOptions, LanguageModel } from "../inference/language-model.ts";
import type { TrainOptions as HostOptions } from "../runs/config/config.ts";
import type { TrainEvent } from "../runs/events.ts";
import type { GgufOptions } from "../runs/gguf.ts";
import type { SpeechModel } from "../speech/speech-model.ts";
import { Client } from "./connection.ts";
import type * as jobs from "./jobs.ts";
import { persistStorage } from "./persistence.ts";
import type { Picked } from "./picked.ts";
import type { Callback } from "./service.ts";

export type { Message } from "../data/chat/chat.ts";
export { GpuError, InputError } from "../errors.ts";
export type { SaveOptions } from "../hf/save.ts";
export type { EvaluateOptions, LanguageModel } from "../inference/language-model.ts";
export type { LearnEvent, LearnOptions } from "../inference/learner.ts";
export type { Progress } from "../io/progress.ts";
export type { GenerateOptions } from "../runs/config/generate-schema.ts";
export type { TrainEvent } from "../runs/events.ts";
export type { SpeechModel } from "../speech/speech-model.ts";
export { checkStorage, type Persistence, persistStorage } from "./persistence.ts";
export { checkSupport, type Support } from "./support.ts";

export type LoadOptions = Omit<HostLoadOptions, "model" | "adapter" | "tokenizer"> & {
  /** A Hub id, a folder's URL, a run's `out`, the `model` of its end event, or a Hugging Face folder's picked files. */
  model?: string | Picked;
  /** A LoRA adapter to apply, named or picked as a model is. It may be given alone, since it names its base. */
  adapter?: string | Picked;
  /** A picked tokenizer.json, the files of its folder, or "bytes". Default: the model's. */
  tokenizer?: string | Picked;
};

/** Here `model` may also be a picked .nemo file. */
export type SpeechLoadOptions = Required<Pick<LoadOptions, "model">> & Pick<LoadOptions, "signal" | "onProgress">;

/** The settings of a run, as the runner's flags in camelCase. */
export type TrainOptions = Omit<HostOptions, "model" | "adapter" | "refModel" | "tokenizer" | "chatTemplate"> & {
  /** What `loadModel` takes, or for random initialization a preset or a picked config.json. */
  model?: string | Picked;
  adapter?: LoadOptions["adapter"];
  refModel?: LoadOptions["adapter"];
  tokenizer?: LoadOptions["tokenizer"];
  /** A picked Jinja file to use in place of the model's chat template. */
  chatTemplate?: string | File;
};

// Bundlers look for exactly this expression. tsc leaves the name alone, so it is the compiled file's; from the source,
// Vite finds worker.ts under it.
const worker = new Client<typeof jobs>(
  () => new Worker(new URL("./worker.js", import.meta.url), { type: "module", name: "shadergrad" }),
);
let loads = 0;

/** Trains while its events are read. Leaving the loop early stops the run, with a checkpoint. */
export function train({ signal, ...options }: TrainOptions = {}): AsyncGenerator<TrainEvent> {
  persistStorage(); // The run does not wait for Firefox's prompt. It yields a note if the storage is not persistent.
  const [settings, reward] = withoutReward(options);
  return worker.follow("train", [settings], signal, reward);
}

/** A reward function stays on the page, with all that it refers to, and the worker calls it. */
function withoutReward(options: { reward?: unknown }): [settings: object, reward?: Callback] {
  const { reward, ...settings } = options;
  return typeof reward === "function" ? [settings, reward as Callback] : [options];
}

export async function loadModel({ onNote, ...options }: LoadOptions): Promise<LanguageModel> {
  const id = await load("language", options);
  return {
    generate: (prompt, { signal, ...settings } = {}) => worker.follow("generate", [id, prompt, settings], signal),
    async evaluate({ signal, ...settings }) {
      const { metrics, notes } = await worker.ask("evaluate", [id, settings], signal);
      for (const note of notes) onNote?.(note);
      return metrics;
    },
    train({ signal, ...options }) {
      const [settings, reward] = withoutReward(options);
      return worker.follow("learn", [id, settings], signal, reward);
    },
    save(folder, options) {
      persistStorage();
      return worker.ask("save", [id, folder, options]);
    },
    dispose: () => worker.ask("dispose", [id]),
  };
}

export async function loadSpeechModel(options: SpeechLoadOptions): Promise<SpeechModel> {
  const id = await load("speech", options);
  return {
    transcribe: (audio, { signal, ...settings } = {}) => worker.ask("transcribe", [id, audio, settings], signal),
    evaluate: async ({ signal, ...settings }) => (await worker.ask("evaluate", [id, settings], signal)).metrics,
    dispose: () => worker.ask("dispose", [id]),
  };
}

/** Resolves to the number by which the worker knows the model. */
async function load(kind: "language" | "speech", { signal, onProgress, ...options }: LoadOptions): Promise<number> {
  const id = ++loads;
  try {
    for await (const { type: _, ...progress } of worker.follow("load", [id, kind, options], signal))
      onProgress?.(progress);
  } catch (error) {
    // If it was `onProgress` that threw, the model may be on the GPU already.
    await worker.ask("dispose", [id]).catch(() => {});
    throw error;
  }
  return id;
}

/** A model as a GGUF file for llama.cpp, with any adapter merged in, and its Modelfile for Ollama. */
export function exportGguf({
  signal,
  ...options
}: Pick<LoadOptions, "model" | "adapter" | "tokenizer" | "signal"> & GgufOptions): Promise<File[]> {
  return worker.ask("exportGguf", [options], signal);
}

/** The files of a run's folder, such as the `model` of its end event. One in a subfolder has its path as its name. */
export function readFolder(path: string): Promise<File[]> {
  return worker.ask("readFolder", [path]);
}

/** The names in a stored folder, sorted. A folder that does not exist has none. */
export function listFolder(path = ""): Promise<string[]> {
  return worker.ask("listFolder", [path]);
}

/** Removes a stored folder, such as a run's. It is refused while any tab trains there. */
export function removeFolder(path: string): Promise<void> {
  return worker.ask("removeFolder", [path]);
}
