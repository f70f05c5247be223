// A convolution or a recurrence has no attention mask to keep packed sequences apart. It has segments: runs of
// consecutive tokens that continue one another, like FlashAttention's `cu_seqlens`. Here a prompt has two answers:
//
//   ids       p0 p1 p2   a0 a1   b0 b1 b2   padding
//   segment   0          1       2          none
//   from      none       0       0

import { uploaded } from "../autograd/create.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import type { KeyRanges } from "../kernels/attention/mask.ts";

export const NONE = 0xffffffff;

/**
 * The tokens from `start` up to `end`. They begin with the state that `from` names, or with zeros if it is NONE.
 * - In training, `from` is a prompt's segment. Its answers follow it directly, and nothing continues them.
 * - With a cache, `from` is a row of the layer's state, and row `to` gets the final state once all rows have been read.
 *   Each sequence has a segment. An empty one ends with the state that it began with.
 */
export type Segment = readonly [start: number, end: number, from: number, to: number];

export type Segments = {
  /** u32 [segments, 4] */
  readonly segments: Tensor;
  /** u32 [tokens]: the index of each token's segment, or NONE for padding. */
  readonly segmentOf: Tensor;
};

/** The segments that match an attention mask, padded with empty ones to a power of two. */
export function findSegments(tokens: number, rangesOf: (token: number) => KeyRanges): Segment[] {
  const segments: [number, number, number, number][] = [];
  let prompt = NONE;
  for (let token = 0; token < tokens; token++) {
    const ranges = rangesOf(token);
    if (ranges.length === 0) continue;
    const continuesPrompt = ranges.length === 4 && ranges[0] < ranges[1];
    if (ranges.at(-2) === token) {
      if (!continuesPrompt) prompt = segments.length;
      segments.push([token, token, continuesPrompt ? prompt : NONE, 0]);
    }
    segments[segments.length - 1][1]++;
  }
  const length = 2 ** Math.ceil(Math.log2(Math.max(4, segments.length)));
  return Array.from({ length }, (_, index) => segments[index] ?? [tokens, tokens, NONE, 0]);
}

export function uploadSegments(device: Device, tokens: number, segments: readonly Segment[]): Segments {
  const segmentOf = new Uint32Array(tokens).fill(NONE);
  for (const [index, [start, end]] of segments.entries()) segmentOf.fill(index, start, end);
  return {
    segments: uploaded(device, Uint32Array.from(segments.flat()), [segments.length, 4]),
    segmentOf: uploaded(device, segmentOf, [tokens]),
  };
}
