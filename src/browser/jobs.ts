// What the worker does for "shadergrad/browser". A loaded model cannot be posted, so it stays here under a number.

import type { Message } from "../data/chat.ts";
import { InputError } from "../errors.ts";
import { joinPath, readChunks, type Store } from "../formats/store.ts";
import type { Preparing, TrainEvent } from "../trainers/events.ts";
import { type EvaluateOptions, type LanguageModel, type LoadOptions, loadModelOn } from "../trainers/language-model.ts";
import { reporting } from "../trainers/progress.ts";
import type { GenerateOptions } from "../trainers/schema.ts";
import { trainOn } from "../trainers/train.ts";
import { withPicked } from "./picked.ts";
import type { Context } from "./service.ts";

const models = new Map<number, LanguageModel>();

function modelOf(id: number): LanguageModel {
  const model = models.get(id);
  if (!model) throw new InputError("This model was disposed. Load it again.");
  return model;
}

export async function* train({ host, signal }: Context, options: object): AsyncGenerator<TrainEvent> {
  yield* trainOn(host, { ...withPicked(host.store, options).options, signal });
}

export async function* load({ host, signal }: Context, id: number, given: object): AsyncGenerator<Preparing> {
  const { options, release } = withPicked(host.store, given);
  try {
    yield* reporting(signal, async (watch) => {
      models.set(id, await loadModelOn(host, { ...(options as LoadOptions), ...watch }));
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
  return modelOf(id).generate(prompt, { ...options, signal });
}

export function evaluate({ signal }: Context, id: number, options: EvaluateOptions): Promise<Record<string, number>> {
  return modelOf(id).evaluate({ ...options, signal });
}

export async function dispose(_: Context, id: number): Promise<void> {
  await models.get(id)?.dispose();
  models.delete(id);
}

export async function readFolder({ host: { store } }: Context, path: string): Promise<File[]> {
  if ((await store.kind(path)) !== "folder") throw new InputError(`${path}: no such folder.`);
  return filesIn(store, path, "");
}

async function filesIn(store: Store, root: string, folder: string): Promise<File[]> {
  const files: File[] = [];
  for (const entry of await store.list(joinPath(root, folder))) {
    if (entry.startsWith(".")) continue; // A checkpoint that is being written or removed.
    const name = joinPath(folder, entry);
    const path = joinPath(root, name);
    if ((await store.kind(path)) === "folder") files.push(...(await filesIn(store, root, name)));
    else {
      const parts: Blob[] = [];
      for await (const chunk of readChunks(await store.open(path), 2 ** 24)) parts.push(new Blob([chunk as BlobPart]));
      files.push(new File(parts, name));
    }
  }
  return files;
}
