// All that the app asks of shadergrad: load a model, let it write, and tune an adapter on pairs of its answers.

import {
  type LanguageModel,
  listFolder,
  loadModel,
  type Progress,
  readFolder,
  removeFolder,
  type TrainEvent,
  train,
} from "shadergrad/browser";

const RUNS = "on-device-dpo";

export interface Choice {
  prompt: string;
  chosen: string;
  rejected: string;
}

export interface Watch {
  signal: AbortSignal;
  onProgress(progress: Progress): void;
}

export class Tuner {
  readonly #base: string;
  /** The files of the newest adapter. */
  #adapter: File[] | undefined;
  #model: LanguageModel | undefined;

  constructor(base: string) {
    this.#base = base;
  }

  get tuned(): boolean {
    return this.#adapter !== undefined;
  }

  async load(watch: Watch): Promise<LanguageModel> {
    this.#model ??= await loadModel({ model: this.#base, adapter: this.#adapter, ...watch });
    return this.#model;
  }

  async unload(): Promise<void> {
    const model = this.#model;
    this.#model = undefined;
    // If the worker has died, the model went with it.
    await model?.dispose().catch(() => {});
  }

  async *answer(prompt: string, maxNewTokens: number, watch: Watch): AsyncGenerator<string> {
    const model = await this.load(watch);
    // The two answers must differ, and a model's own default may be greedy.
    const options = { maxNewTokens, temperature: 0.8, signal: watch.signal };
    yield* model.generate([{ role: "user", content: prompt }], options);
  }

  /** A run that is stopped leaves the earlier adapter in place. */
  async *tune(choices: readonly Choice[], signal: AbortSignal): AsyncGenerator<TrainEvent> {
    await this.unload(); // The run loads its own copy, and the GPU may not have room for two.
    const out = `${RUNS}/${crypto.randomUUID()}`;
    const run = train({
      out,
      task: "dpo",
      model: this.#base,
      trainData: choices.map(({ prompt, chosen, rejected }) => ({
        prompt: [{ role: "user", content: prompt }],
        chosen: [{ role: "assistant", content: chosen }],
        rejected: [{ role: "assistant", content: rejected }],
      })),
      loraR: 8,
      epochs: 4,
      batchSize: 2,
      lr: 3e-4,
      logEvery: 1,
      tune: "off", // Timing the kernels would take longer than so short a run.
      signal,
    });
    try {
      for await (const event of run) {
        if (event.type === "end" && event.model) this.#adapter = await readFolder(event.model);
        yield event;
      }
    } finally {
      // A run would outlast the page, and it holds the user's text. One that another tab is training stays.
      for (const name of await listFolder(RUNS)) await removeFolder(`${RUNS}/${name}`).catch(() => {});
    }
  }

  /** Together in a folder, these are what PEFT loads. */
  get adapterFiles(): File[] {
    return (this.#adapter ?? []).filter(({ name }) => name.startsWith("adapter_"));
  }
}
