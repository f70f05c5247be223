// A speech model's source on a device, and its way to and from files.

import type { Device } from "../gpu/device.ts";
import { checkTensors, loadTensors, tensorsToWrite } from "../hf/weights.ts";
import type { FolderContent } from "../io/folders.ts";
import { type FloatDtype, openSafetensors, type SafetensorsFile } from "../io/safetensors.ts";
import { joinPath, type Store } from "../io/store.ts";
import { WEIGHTS_FILE } from "../io/weight-files.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";
import type { Model } from "../trainers/model.ts";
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

export class AsrModel implements Model {
  readonly network: Recognizer;
  readonly weights: readonly NamedTensor[];
  readonly trained: readonly NamedTensor[];
  readonly #saved: readonly NamedTensor[];

  constructor(
    device: Device,
    private readonly source: FittedSource,
    seed?: number,
  ) {
    this.network = new Recognizer(device, source.config, seed);
    this.trained = this.weights = speechWeights(this.network);
    this.#saved = [...this.weights, ...runningStatistics(this.network)];
  }

  /** Refuses a file that does not fit the config. Gives what is loaded from it. */
  async check(): Promise<readonly NamedTensor[]> {
    const { weights, hasNewHeads } = this.source;
    if (!weights) return [];
    const isFresh = (name: string): boolean => Boolean(hasNewHeads) && !name.startsWith("encoder.");
    const loaded = this.#saved.filter(({ name }) => !isFresh(name));
    checkTensors(loaded, weights, isFresh);
    return loaded;
  }

  async load(signal?: AbortSignal): Promise<void> {
    await loadTensors(await this.check(), this.source.weights as SafetensorsFile, signal);
  }

  async restore(store: Store, folder: string, signal?: AbortSignal): Promise<void> {
    const file = await openSafetensors(await store.open(joinPath(folder, WEIGHTS_FILE)));
    checkTensors(this.#saved, file, isBatchCount);
    await loadTensors(this.#saved, file, signal);
  }

  files(dtype: FloatDtype): FolderContent {
    return speechFolder(this.source.config, this.source.vocabulary, tensorsToWrite(this.#saved, dtype));
  }
}
