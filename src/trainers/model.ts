// What the one training loop needs to know about a model: its weights by name, and their way to and from files.

import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import type { FolderContent } from "../io/folders.ts";
import type { FloatDtype } from "../io/safetensors.ts";
import type { Store } from "../io/store.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";

/** What a task runs on its batches. */
export interface Network {
  readonly device: Device;
  parameters(): Tensor[];
  frozenMatrices(): Tensor[];
}

/** A model on a device. Making one takes no GPU memory, so it can also be planned. */
export interface Model {
  readonly network: Network;
  /** All of them, frozen ones too. */
  readonly weights: readonly NamedTensor[];
  /** What training changes. */
  readonly trained: readonly NamedTensor[];
  /** The frozen model that `files` leaves out. `origin` is where it stays; without one, the run keeps its `files`. */
  readonly base?: { readonly origin: string | undefined; files(): FolderContent };
  /** Refuses files that do not fit the model. */
  check?(): Promise<unknown>;
  /** What all ranks must do together before anything is loaded or written. It may use the GPU and collectives. */
  prepare?(): Promise<void>;
  /** Loads the weights that a run starts from. Those that it leaves are fresh. */
  load?(signal?: AbortSignal): Promise<void>;
  /** Loads a folder that `files` made. */
  restore(store: Store, folder: string, signal?: AbortSignal): Promise<void>;
  /** What final/ holds, and a checkpoint. `base` is where the base can be found. */
  files(dtype: FloatDtype, base: string): FolderContent;
}
