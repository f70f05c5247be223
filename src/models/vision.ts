// What the decoder knows of images.

import type { StackConfig } from "./config.ts";

export interface VisionConfig {
  /** Every picture is stretched to a square of this side, and cut into squares of `patchSize`. */
  readonly imageSize: number;
  readonly patchSize: number;
  readonly resample: "nearest" | "lanczos" | "bilinear" | "bicubic";
  /** The tower sees (byte * rescale - mean) / std, for red, green and blue. */
  readonly rescale: number;
  readonly mean: readonly number[];
  readonly std: readonly number[];
  readonly tower: StackConfig;
  /** The patches are averaged down to this many vectors, each of which takes a placeholder's place. */
  readonly tokens: number;
  readonly ids: { readonly start: number; readonly end: number; readonly placeholder: number };
}

/** A picture in a row of tokens. */
export interface ShownImage {
  /** The index of its first placeholder. */
  readonly at: number;
  /** [imageSize, imageSize, 3] */
  readonly pixels: Uint8Array;
}
