// A model with its files: where its initial weights come from, and how it is saved and restored.

import type { FolderContent } from "../io/folders.ts";
import { type FloatDtype, openSafetensors } from "../io/safetensors.ts";
import { joinPath, type Store } from "../io/store.ts";
import { WEIGHTS_FILE } from "../io/weight-files.ts";
import type { Module } from "../nn/module.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";
import { Model } from "../trainers/model.ts";
import { checkTensors, loadTensors } from "./weights.ts";

export interface SavedWeights {
  readonly file: string;
  readonly tensors: readonly NamedTensor[];
  /** Tensors that the file may also have. */
  isSpare?(name: string): boolean;
}

export abstract class StoredModel<M extends Module = Module> extends Model<M> {
  /** What final/ holds, and a checkpoint. `base` is where a LoRA adapter's base model can be found. */
  abstract files(dtype: FloatDtype, base: string): FolderContent;

  /** The frozen model that `files` leaves out. `origin` is where it stays. Without one, the run keeps its `files`. */
  get base(): { readonly origin: string | undefined; files(): FolderContent } | undefined {
    return undefined;
  }

  /** Where `files` puts the weights. */
  protected get saved(): SavedWeights {
    return { file: WEIGHTS_FILE, tensors: this.weights };
  }

  /** Refuses files that do not fit the model. */
  async check(): Promise<unknown> {
    return undefined;
  }

  /** What all ranks must do together before anything is loaded or written. It may use the GPU and collectives. */
  async prepare(): Promise<void> {}

  /** Loads the pretrained weights, if there are any. The others keep their random initialization. */
  async load(_signal?: AbortSignal): Promise<void> {}

  /** Loads a folder that `files` made. */
  async restore(store: Store, folder: string, signal?: AbortSignal): Promise<void> {
    const { file: name, tensors, isSpare } = this.saved;
    const file = await openSafetensors(await store.open(joinPath(folder, name)));
    checkTensors(tensors, file, isSpare);
    await loadTensors(tensors, file, signal);
  }
}
