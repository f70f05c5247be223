// A speech model's source on a device, and its way to and from files.

import type { Vocabulary } from "../../data/speech/vocabulary.ts";
import { type FloatDtype, openSafetensors, type SafetensorsFile } from "../../formats/safetensors.ts";
import { joinPath, type Store } from "../../formats/store.ts";
import { WEIGHTS_FILE } from "../../formats/weight-files.ts";
import type { Device } from "../../gpu/device.ts";
import { Recognizer } from "../../models/speech/recognizer.ts";
import { runningStatistics, speechWeights } from "../../models/speech/weight-names.ts";
import { checkTensors, loadTensors, type NamedTensor, tensorsToWrite } from "../../models/weights.ts";
import type { FolderContent } from "../checkpoints.ts";
import type { Trainee } from "../trainee.ts";
import { isBatchCount, speechFolder } from "./files.ts";
import type { SpeechSource } from "./source.ts";

export interface FittedSource extends SpeechSource {
  readonly vocabulary: Vocabulary;
  /** The weights were trained with another vocabulary, so only the encoder's are loaded. */
  readonly hasNewHeads?: boolean;
}

export class SpeechTrainee implements Trainee {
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
