// A speech model's source on a device, and its way to and from files.

import type { Device } from "../gpu/device.ts";
import { type SavedWeights, StoredModel } from "../hf/stored-model.ts";
import { checkTensors, loadTensors, tensorsToWrite } from "../hf/weights.ts";
import type { FolderContent } from "../io/folders.ts";
import type { FloatDtype } from "../io/safetensors.ts";
import { WEIGHTS_FILE } from "../io/weight-files.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";
import { isBatchCount, speechFolder } from "./files.ts";
import { Recognizer } from "./model/recognizer.ts";
import { runningStatistics, speechWeights } from "./model/weight-names.ts";
import type { SpeechSource } from "./source.ts";
import type { Vocabulary } from "./tokenizer/vocabulary.ts";

export interface FittedSource extends SpeechSource {
  readonly vocabulary: Vocabulary;
  /** The weights were trained with another vocabulary, so only the encoder's are loaded. */
  readonly hasNewHeads?: boolean;
}

export class AsrModel extends StoredModel<Recognizer> {
  readonly module: Recognizer;
  readonly weights: readonly NamedTensor[];
  readonly trained: readonly NamedTensor[];
  readonly #saved: readonly NamedTensor[];

  constructor(
    device: Device,
    private readonly source: FittedSource,
    seed?: number,
  ) {
    super(device);
    this.module = new Recognizer(device, source.config, seed);
    this.trained = this.weights = speechWeights(this.module);
    this.#saved = [...this.weights, ...runningStatistics(this.module)];
  }

  /** Refuses a file that does not fit the config. Gives what is loaded from it. */
  override async check(): Promise<readonly NamedTensor[]> {
    const { weights, hasNewHeads } = this.source;
    if (!weights) return [];
    const isNew = (name: string): boolean => Boolean(hasNewHeads) && !name.startsWith("encoder.");
    const loaded = this.#saved.filter(({ name }) => !isNew(name));
    checkTensors(loaded, weights, isNew);
    return loaded;
  }

  override async load(signal?: AbortSignal): Promise<void> {
    const { weights } = this.source;
    if (weights) await loadTensors(await this.check(), weights, signal);
  }

  protected override get saved(): SavedWeights {
    return { file: WEIGHTS_FILE, tensors: this.#saved, isSpare: isBatchCount };
  }

  files(dtype: FloatDtype): FolderContent {
    return speechFolder(this.source.config, this.source.vocabulary, tensorsToWrite(this.#saved, dtype));
  }
}
