// What the worker does for "shadergrad/browser". A loaded model cannot be posted, so it stays here under a number.

import type { Message } from "../data/chat/chat.ts";
import { InputError } from "../errors.ts";
import { filesOf, type SaveOptions } from "../hf/save.ts";
import type { Host } from "../host.ts";
import { type LanguageModel, type LoadOptions, loadModelOn, openTrained } from "../inference/language-model.ts";
import type { LearnEvent, LearnOptions } from "../inference/learner.ts";
import { keyOf } from "../io/memory-store.ts";
import { type Preparing, reporting } from "../io/progress.ts";
import { joinPath, readChunks } from "../io/store.ts";
import type { GenerateOptions } from "../runs/config/generate-schema.ts";
import type { TrainEvent } from "../runs/events.ts";
import { type GgufOptions, ggufContent } from "../runs/gguf.ts";
import { filesUnder } from "../runs/portable/input-names.ts";
import { trainOn } from "../runs/train.ts";
import type { SpeechModel } from "../speech/speech-model.ts";
import { checkStorage } from "./persistence.ts";
import { withPicked } from "./picked.ts";
import type { Context } from "./service.ts";
import { PICKED } from "./store.ts";

const models = new Map<number, LanguageModel | SpeechModel>();
/** By model: what its `onNote` was told, until the page has it. */
const notes = new Map<number, string[]>();

const LOADERS = {
  language: loadModelOn,
  speech: async (host: Host, options: LoadOptions): Promise<SpeechModel> =>
    (await import("../speech/speech-model.ts")).loadSpeechModelOn(host, options),
};

/** The page knows which kind it loaded. */
function modelOf<Model extends LanguageModel | SpeechModel>(id: number): Model {
  const model = models.get(id);
  if (!model) throw new InputError("This model was disposed. Load it again.");
  return model as Model;
}

export async function* train({ host, signal, callback }: Context, given: object): AsyncGenerator<TrainEvent> {
  const { options, release } = withPicked(host.store, withReward(given, callback));
  /** The run's folder, until a note has said that the storage is full. */
  let watched: string | undefined;
  try {
    for await (const event of trainOn(host, { ...options, signal })) {
      if (event.type === "start") watched = event.out;
      if (watched && (event.type === "checkpoint" || event.type === "end") && !(await host.store.isKept(watched))) {
        yield { type: "note", message: notKept(watched) };
        watched = undefined;
      }
      yield event;
      const storage = event.type === "start" && (await checkStorage());
      if (storage && !storage.persistent) yield { type: "note", message: `${storage.reason} ${storage.fix}` };
    }
  } finally {
    await release();
  }
}

/** The page's function cannot be posted among the settings, so it comes as the job's callback. */
function withReward(options: object, reward: Context["callback"]): object {
  return reward ? { ...options, reward } : options;
}

function notKept(folder: string): string {
  return (
    `The browser's storage is full or forbidden, so the newest files of ${folder} last only as long as this page. ` +
    "Download them, or free some room."
  );
}

export async function* load(
  { host, signal }: Context,
  id: number,
  kind: keyof typeof LOADERS,
  given: object,
): AsyncGenerator<Preparing> {
  const { options, release } = withPicked(host.store, given);
  notes.set(id, []);
  const onNote = kind === "language" && { onNote: (message: string) => notes.get(id)?.push(message) };
  try {
    yield* reporting(signal, async (watch) => {
      models.set(id, await LOADERS[kind](host, { ...(options as LoadOptions), ...watch, ...onNote }));
    });
  } finally {
    await release();
  }
}

export function generate(
  { signal }: Context,
  id: number,
  prompt: string | readonly Message[],
  options: GenerateOptions,
): AsyncGenerator<string> {
  return modelOf<LanguageModel>(id).generate(prompt, { ...options, signal });
}

export function transcribe({ signal }: Context, id: number, audio: string | Blob, options: object): Promise<string> {
  return modelOf<SpeechModel>(id).transcribe(audio, { ...options, signal });
}

export async function evaluate(
  { signal }: Context,
  id: number,
  options: object,
): Promise<{ metrics: Record<string, number>; notes: string[] }> {
  const metrics = await modelOf(id).evaluate({ ...options, signal });
  return { metrics, notes: notes.get(id)?.splice(0) ?? [] };
}

export function learn({ signal, callback }: Context, id: number, options: object): AsyncGenerator<LearnEvent> {
  return modelOf<LanguageModel>(id).train({ ...(withReward(options, callback) as LearnOptions), signal });
}

export function save(_: Context, id: number, folder: string, options?: SaveOptions): Promise<void> {
  return modelOf<LanguageModel>(id).save(folder, options);
}

export async function exportGguf({ host, signal }: Context, given: GgufOptions): Promise<File[]> {
  const { options, release } = withPicked(host.store, given);
  try {
    return await filesOf(await ggufContent(await openTrained(host, options as object, { signal }), given, { signal }));
  } finally {
    await release();
  }
}

export async function dispose(_: Context, id: number): Promise<void> {
  await models.get(id)?.dispose();
  models.delete(id);
  notes.delete(id);
}

export async function readFolder({ host: { store } }: Context, path: string): Promise<File[]> {
  if ((await store.kind(path)) !== "folder") throw new InputError(`${path}: no such folder.`);
  const files: File[] = [];
  for (const name of await filesUnder(store, path)) {
    const source = await store.open(joinPath(path, name));
    const parts: Blob[] = [];
    for await (const chunk of readChunks(source, 2 ** 24)) parts.push(new Blob([chunk as BlobPart]));
    files.push(new File(parts, name));
  }
  return files;
}

export async function listFolder({ host: { store } }: Context, path: string): Promise<string[]> {
  return (await store.list(path)).filter((name) => keyOf(joinPath(path, name)) !== keyOf(PICKED));
}

export function removeFolder({ host }: Context, path: string): Promise<void> {
  return host.removeFolder(path);
}
