// All that the app asks of shadergrad: load a model, let it write, and tune an adapter on pairs of its answers.

import { type LanguageModel, loadModel, type Progress, readFolder, type TrainEvent, train } from "shadergrad/browser";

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
  /** The folder of the newest adapter, in the worker's memory. */
  #adapter: string | undefined;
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
    yield* model.generate([{ role: "user", content: prompt }], { maxNewTokens, topP: 0.95, signal: watch.signal });
  }

  /** A run that is stopped leaves the earlier adapter in place. */
  async *tune(choices: readonly Choice[], signal: AbortSignal): AsyncGenerator<TrainEvent> {
    await this.unload(); // The run loads its own copy, and the GPU may not have room for two.
    const run = train({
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
    for await (const event of run) {
      if (event.type === "end" && event.model) this.#adapter = event.model;
      yield event;
    }
  }

  /** Together in a folder, these are what PEFT loads. */
  async adapterFiles(): Promise<File[]> {
    const files = this.#adapter ? await readFolder(this.#adapter) : [];
    return files.filter(({ name }) => name.startsWith("adapter_"));
  }
}
