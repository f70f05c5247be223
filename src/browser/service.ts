// What the worker does for its page. Signals, generators and models cannot be posted, so they stay here, each under
// the number of the call that made it.

import type { Message } from "../data/chat.ts";
import { InputError } from "../errors.ts";
import { joinPath, readChunks, type Store } from "../formats/store.ts";
import { type EvaluateOptions, type LanguageModel, type LoadOptions, loadModelOn } from "../trainers/language-model.ts";
import { reporting, type Watch } from "../trainers/progress.ts";
import type { GenerateOptions } from "../trainers/schema.ts";
import { trainOn } from "../trainers/train.ts";
import { BrowserHost } from "./host.ts";
import { mountPicked } from "./picked.ts";

export class Service {
  readonly #host = new BrowserHost();
  readonly #controllers = new Map<number, AbortController>();
  readonly #streams = new Map<number, AsyncGenerator<unknown>>();
  readonly #models = new Map<number, LanguageModel>();

  /** Takes a Web Lock for as long as the worker lives, and gives its name. Nothing, where the page may not use locks. */
  holdLifeLock(): Promise<string | undefined> {
    return new Promise<string>((resolve, reject) => {
      const name = `shadergrad-worker-${crypto.randomUUID()}`;
      navigator.locks.request(name, () => new Promise(() => resolve(name))).catch(reject);
    }).catch(() => undefined);
  }

  train(call: number, options: object): void {
    const mounted = mountPicked(this.#host.store, `picked/${call}`, options);
    this.#streams.set(call, trainOn(this.#host, { ...mounted, signal: this.#signalOf(call) }));
  }

  /** A stream of progress. Once it has ended, `call` is the model's number. */
  load(call: number, options: object): void {
    const folder = `picked/${call}`;
    const work = async (watch: Watch): Promise<void> => {
      try {
        const mounted = mountPicked(this.#host.store, folder, options) as LoadOptions;
        this.#models.set(call, await loadModelOn(this.#host, { ...mounted, ...watch }));
      } finally {
        await this.#host.store.remove(folder);
      }
    };
    this.#streams.set(call, reporting(this.#signalOf(call), work));
  }

  generate(call: number, model: number, prompt: string | readonly Message[], options: GenerateOptions): void {
    this.#streams.set(call, this.#model(model).generate(prompt, { ...options, signal: this.#signalOf(call) }));
  }

  async evaluate(call: number, model: number, options: EvaluateOptions): Promise<Record<string, number>> {
    try {
      return await this.#model(model).evaluate({ ...options, signal: this.#signalOf(call) });
    } finally {
      this.#controllers.delete(call);
    }
  }

  async dispose(model: number): Promise<void> {
    await this.#models.get(model)?.dispose();
    this.#models.delete(model);
  }

  async readFolder(path: string): Promise<File[]> {
    const { store } = this.#host;
    if ((await store.kind(path)) !== "folder") throw new InputError(`${path}: no such folder.`);
    return filesIn(store, path, "");
  }

  async next(call: number): Promise<{ done?: boolean; value: unknown }> {
    return (await this.#streams.get(call)?.next()) ?? { done: true, value: undefined };
  }

  abort(call: number): void {
    this.#controllers.get(call)?.abort();
  }

  /** Resolves once the generator has cleaned up, which for a run includes its checkpoint. */
  async close(call: number): Promise<void> {
    const stream = this.#streams.get(call);
    this.#streams.delete(call);
    this.#controllers.delete(call);
    await stream?.return(undefined);
  }

  #signalOf(call: number): AbortSignal {
    const controller = new AbortController();
    this.#controllers.set(call, controller);
    return controller.signal;
  }

  #model(id: number): LanguageModel {
    const model = this.#models.get(id);
    if (!model) throw new InputError("This model was disposed. Load it again.");
    return model;
  }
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
