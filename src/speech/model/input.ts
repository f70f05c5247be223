// The encoder's input: a batch of log-mel spectrograms, padded to one length.

import { uploaded } from "../../autograd/create.ts";
import type { Tensor } from "../../autograd/tensor.ts";
import type { Device } from "../../gpu/device.ts";
import { bucketOf } from "../../models/buckets.ts";
import { column } from "../../models/packing.ts";
import type { SpeechConfig } from "./config.ts";

export type EncoderInput = {
  /** [batch, frames, mels] */
  readonly features: Tensor;
  /** Each utterance's length without padding, as u32: before each stage of subsampling, and after the last. */
  readonly lengths: readonly Tensor[];
};

export function subsampledLength(length: number, stages: number): number {
  return Math.ceil(length / 2 ** stages);
}

/** Each utterance is [frames, mels]. `augment` may change its copy in place. */
export function padFeatures(
  { device, config }: { device: Device; config: SpeechConfig },
  utterances: readonly Float32Array[],
  augment?: (copy: Float32Array, index: number) => void,
): EncoderInput {
  const { stages, mel } = config;
  const counts = Uint32Array.from(utterances, ({ length }) => length / mel.mels);
  const frames = bucketOf(subsampledLength(Math.max(...counts), stages), 2) * 2 ** stages;
  const padded = new Float32Array(utterances.length * frames * mel.mels);
  for (const [index, features] of utterances.entries()) {
    const start = index * frames * mel.mels;
    padded.set(features, start);
    augment?.(padded.subarray(start, start + features.length), index);
  }
  const lengthsAfter = (stage: number): Uint32Array => counts.map((count) => subsampledLength(count, stage));
  return {
    features: uploaded(device, padded, [utterances.length, frames, mel.mels]),
    lengths: Array.from({ length: stages + 1 }, (_, stage) => column(device, lengthsAfter(stage))),
  };
}
