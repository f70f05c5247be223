// The encoder's input: clips of log-mel features, padded to one length.

import { uploaded } from "../../autograd/create.ts";
import type { Tensor } from "../../autograd/tensor.ts";
import type { Device } from "../../gpu/device.ts";
import { bucketOf } from "../../models/buckets.ts";
import { column } from "../../models/packing.ts";
import type { SpeechConfig } from "./config.ts";

export type Sound = {
  /** [clips, frames, mels] */
  readonly features: Tensor;
  /** Each clip's real frames, as u32: before each stage of subsampling, and after the last. */
  readonly lengths: readonly Tensor[];
};

export function afterStages(length: number, stages: number): number {
  return Math.ceil(length / 2 ** stages);
}

/** Each clip is [frames, mels]. `change` may alter its copy. */
export function packSound(
  { device, config }: { device: Device; config: SpeechConfig },
  clips: readonly Float32Array[],
  change?: (copy: Float32Array, clip: number) => void,
): Sound {
  const { stages, mel } = config;
  const counts = Uint32Array.from(clips, ({ length }) => length / mel.mels);
  const frames = bucketOf(afterStages(Math.max(...counts), stages), 2) * 2 ** stages;
  const padded = new Float32Array(clips.length * frames * mel.mels);
  for (const [index, clip] of clips.entries()) {
    const start = index * frames * mel.mels;
    padded.set(clip, start);
    change?.(padded.subarray(start, start + clip.length), index);
  }
  const lengthsAfter = (stage: number): Uint32Array => counts.map((count) => afterStages(count, stage));
  return {
    features: uploaded(device, padded, [clips.length, frames, mel.mels]),
    lengths: Array.from({ length: stages + 1 }, (_, stage) => column(device, lengthsAfter(stage))),
  };
}
