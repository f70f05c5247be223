import { causalConv } from "../../src/autograd/ops/causal-conv.ts";
import { NONE, type Segment, uploadSegments } from "../../src/models/segments.ts";
import { checkOp } from "../support/check-op.ts";
import type { Array64 } from "../support/reference.ts";

/** A prompt shorter than the filter with three answers, one token alone, padding, and a row across two parts. */
const SEGMENTS: Segment[] = [
  [0, 2, NONE, 0],
  [2, 7, 0, 0],
  [7, 8, 0, 0],
  [8, 11, 0, 0],
  [11, 12, NONE, 0],
  [14, 66, NONE, 0],
  [66, 70, 5, 0],
  [73, 73, NONE, 0],
];
const TOKENS = 73;

const tokensOf = ([start, end]: Segment) => Array.from({ length: end - start }, (_, i) => start + i);

/** Convolves each sequence alone, with its prompt written out before it. */
function reference(x: Array64, weight: Array64): Array64 {
  const [channels, , taps] = weight.shape;
  const data = new Float64Array(x.data.length);
  for (const segment of SEGMENTS) {
    const sequence = [...(segment[2] === NONE ? [] : tokensOf(SEGMENTS[segment[2]])), ...tokensOf(segment)];
    for (const token of tokensOf(segment)) {
      const window = sequence.slice(0, sequence.indexOf(token) + 1).slice(-taps);
      for (let c = 0; c < channels; c++) {
        for (const [i, seen] of window.entries())
          data[token * channels + c] += weight.data[(c + 1) * taps - window.length + i] * x.data[seen * channels + c];
      }
    }
  }
  return { shape: x.shape, data };
}

for (const [channels, taps] of [
  [2, 4],
  [67, 3],
]) {
  checkOp(
    "causal convolution",
    (x, weight) => {
      const { segments, segmentOf } = uploadSegments(x.device, TOKENS, SEGMENTS);
      return causalConv(x, weight, segments, segmentOf);
    },
    reference,
    [
      [TOKENS, channels],
      [channels, 1, taps],
    ],
  );
}
