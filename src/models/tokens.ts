// The decoder's input: tokens, each with its position and the keys that it sees.

import { uploaded } from "../autograd/create.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { ModelConfig, ShownImage, VisionConfig } from "../formats/vision-config.ts";
import type { Device } from "../gpu/device.ts";
import type { HostArray } from "../gpu/storage.ts";
import { encodeMask, type KeyRanges } from "../kernels/attention-mask.ts";
import { patchesOf } from "./patches.ts";

/** All but the patches are u32. `localMask` is for layers with a sliding window, where the model has some. */
export type Tokens = {
  readonly ids: Tensor;
  readonly positions: Tensor;
  readonly mask: Tensor;
  readonly localMask?: Tensor;
  /** `picks` says where each token's first vector is, among the embeddings followed by the tower's vectors. */
  readonly images?: { readonly patches: Tensor; readonly picks: Tensor };
};

export function column(device: Device, data: HostArray): Tensor {
  return uploaded(device, data, [data.length]);
}

/**
 * `rangesOf` gives a token's keys in the order of their positions, ending with itself. Filler has none. An image's
 * placeholders also see the rest of that image. An image that lies outside the tokens is computed, and not used.
 */
export function packTokens(
  { device, config }: { device: Device; config: ModelConfig },
  ids: Uint32Array,
  positions: Uint32Array,
  rangesOf: (token: number) => KeyRanges,
  { keys = ids.length, images = [] }: { keys?: number; images?: readonly ShownImage[] } = {},
): Tokens {
  const vision = config.vision as VisionConfig;
  const [known, picks, ahead] = [ids.slice(), ids.map((_, token) => token), new Uint32Array(ids.length)];
  for (const [image, { at }] of images.entries()) {
    if (at + vision.tokens > ids.length) continue;
    for (let i = 0; i < vision.tokens; i++) {
      // A placeholder's id may be past the end of the embedding.
      [known[at + i], picks[at + i], ahead[at + i]] = [
        0,
        ids.length + image * vision.tokens + i,
        vision.tokens - 1 - i,
      ];
    }
  }
  const mask = (window: number): Tensor =>
    column(
      device,
      encodeMask(ids.length, keys, (token) => extended(latest(rangesOf(token), window), ahead[token])),
    );
  const patches = (): Tensor => {
    const [values, width] = [
      patchesOf(
        vision,
        images.map(({ pixels }) => pixels),
      ),
      3 * vision.patchSize ** 2,
    ];
    return uploaded(device, values, [values.length / width, width]);
  };
  return {
    ids: column(device, known),
    positions: column(device, positions),
    mask: mask(Infinity),
    localMask: config.local && mask(config.local.window),
    ...(images.length > 0 && { images: { patches: patches(), picks: column(device, picks) } }),
  };
}

/** With the `count` keys that follow. */
function extended(ranges: KeyRanges, count: number): KeyRanges {
  if (ranges.length === 0 || count === 0) return ranges;
  return ranges.length === 2 ? [ranges[0], ranges[1] + count] : [ranges[0], ranges[1], ranges[2], ranges[3] + count];
}

/** The last `count` keys of the ranges. So a window counts positions, whatever lies between the two ranges. */
function latest(ranges: KeyRanges, count: number): KeyRanges {
  if (ranges.length === 0) return ranges;
  if (ranges.length === 2) return [Math.max(ranges[0], ranges[1] - count), ranges[1]];
  const [start, end, nextStart, nextEnd] = ranges;
  const left = Math.max(0, count - (nextEnd - nextStart));
  return [Math.max(start, end - left), end, Math.max(nextStart, nextEnd - count), nextEnd];
}
