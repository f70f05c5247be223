// What the decoder knows of images. An image is a run of placeholder tokens in the text, and a vision tower gives the
// vectors that replace their embeddings. src/vision implements the tower.

import type { Tensor } from "../autograd/tensor.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";
import type { Stack } from "./block.ts";
import type { StackConfig } from "./stack-config.ts";

export interface VisionConfig {
  /** Every image is resized to a square of this side, and split into square patches of `patchSize`. */
  readonly imageSize: number;
  readonly patchSize: number;
  readonly resample: "nearest" | "lanczos" | "bilinear" | "bicubic";
  /** The tower's input is (byte * rescale - mean) / std, for red, green and blue. */
  readonly rescale: number;
  readonly mean: readonly number[];
  readonly std: readonly number[];
  readonly tower: StackConfig;
  /** The number of placeholder tokens for one image. */
  readonly tokens: number;
  readonly ids: { readonly start: number; readonly end: number; readonly placeholder: number };
}

/** An image in a sequence of tokens. */
export interface ShownImage {
  /** The index of its first placeholder. */
  readonly at: number;
  /** [imageSize, imageSize, 3] */
  readonly pixels: Uint8Array;
}

/** Turns images into vectors that take the place of token embeddings. */
export interface VisionTower extends Stack {
  /** Whether its weights, or LoRA adapters on them, are trained. */
  readonly isTrained: boolean;
  /** The input of `forward`, from the pixels of some images. */
  patchesOf(images: readonly Uint8Array[]): Tensor;
  /** A vector for each placeholder of those images: [images * tokens, the decoder's width]. */
  forward(patches: Tensor, checkpoint?: boolean): Tensor;
  namedWeights(): NamedTensor[];
}
