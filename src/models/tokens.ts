// The decoder's input: tokens, each with its position and the keys that it sees.

import { uploaded } from "../autograd/create.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { DecoderConfig } from "../formats/model-config.ts";
import type { Device } from "../gpu/device.ts";
import type { HostArray } from "../gpu/storage.ts";
import { encodeMask, type KeyRanges } from "../kernels/attention-mask.ts";

/** All are u32. `localMask` is for layers with a sliding window, where the model has some. */
export type Tokens = {
  readonly ids: Tensor;
  readonly positions: Tensor;
  readonly mask: Tensor;
  readonly localMask?: Tensor;
};

export function column(device: Device, data: HostArray): Tensor {
  return uploaded(device, data, [data.length]);
}

/** `rangesOf` gives a token's keys in the order of their positions, ending with itself. Filler has none. */
export function packTokens(
  { device, config }: { device: Device; config: DecoderConfig },
  ids: Uint32Array,
  positions: Uint32Array,
  rangesOf: (token: number) => KeyRanges,
  keys = ids.length,
): Tokens {
  const mask = (window: number): Tensor =>
    column(
      device,
      encodeMask(ids.length, keys, (token) => latest(rangesOf(token), window)),
    );
  return {
    ids: column(device, ids),
    positions: column(device, positions),
    mask: mask(Infinity),
    localMask: config.local && mask(config.local.window),
  };
}

/** The last `count` keys of the ranges. So a window counts positions, whatever lies between the two ranges. */
function latest(ranges: KeyRanges, count: number): KeyRanges {
  if (ranges.length === 0) return ranges;
  if (ranges.length === 2) return [Math.max(ranges[0], ranges[1] - count), ranges[1]];
  const [start, end, nextStart, nextEnd] = ranges;
  const left = Math.max(0, count - (nextEnd - nextStart));
  return [Math.max(start, end - left), end, Math.max(nextStart, nextEnd - count), nextEnd];
}
