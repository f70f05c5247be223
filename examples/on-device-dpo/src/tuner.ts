// All that the app asks of shadergrad: one loaded model that writes, learns from each verdict, and keeps what it learned.

import {
  type LanguageModel,
  type LearnEvent,
  listFolder,
  loadModel,
  type Message,
  type Progress,
  readFolder,
  removeFolder,
} from "shadergrad/browser";

const ADAPTERS = "on-device-dpo";

/** With both answers it is a pair, and with one a thumb up or down. */
export interface Feedback {
  prompt: string;
  liked?: string;
  disliked?: string;
}

export interface Watch {
  signal: AbortSignal;
  onProgress(progress: Progress): void;
}

const user = (content: string): Message[] => [{ role: "user", content }];
const assistant = (content = ""): Message[] => [{ role: "assistant", content }];

export class Tuner {
  private constructor(
    private readonly model: LanguageModel,
    private readonly folder: string,
    public tuned: boolean,
  ) {}

  /** With what an earlier visit has learned, if anything. */
  static async load(base: string, watch: Watch): Promise<Tuner> {
    const folder = `${ADAPTERS}/${encodeURIComponent(base)}`;
    const tuned = (await listFolder(folder)).length > 0;
    const model = await loadModel({ model: base, loraR: 8, adapter: tuned ? folder : undefined, ...watch });
    return new Tuner(model, folder, tuned);
  }

  /** Removes what was learned, for every model. */
  static forget(): Promise<void> {
    return removeFolder(ADAPTERS);
  }

  async unload(): Promise<void> {
    // If the worker has died, the model went with it.
    await this.model.dispose().catch(() => {});
  }

  answer(prompt: string, maxNewTokens: number, signal: AbortSignal): AsyncGenerator<string> {
    // The two answers must differ, and a model's own default may be greedy.
    return this.model.generate(user(prompt), { maxNewTokens, temperature: 0.8, signal });
  }

  /** A few steps on this feedback alone: DPO for a pair, and KTO for a thumb. Both continue the same adapter. */
  async *learn({ prompt, liked, disliked }: Feedback, signal: AbortSignal): AsyncGenerator<LearnEvent> {
    const isPair = liked !== undefined && disliked !== undefined;
    const row = isPair
      ? { chosen: assistant(liked), rejected: assistant(disliked) }
      : { completion: assistant(liked ?? disliked), label: liked !== undefined };
    const trainData = [{ prompt: user(prompt), ...row }];
    yield* this.model.train({ task: isPair ? "dpo" : "kto", trainData, maxSteps: 3, lr: 1e-4, signal });
    await this.model.save(this.folder);
    this.tuned = true;
  }

  /** Together in a folder, these are what PEFT loads. */
  async adapterFiles(): Promise<File[]> {
    return this.tuned ? (await readFolder(this.folder)).filter(({ name }) => name.startsWith("adapter_")) : [];
  }
}
