// The depthwise causal convolution of hybrid models, over packed tokens.

import * as kernels from "../../kernels/causal-conv.ts";
import { launch, record, type Tensor } from "../tensor.ts";
import { sumTo } from "./broadcast.ts";
import { writeRows } from "./effects.ts";

/**
 * `x` and the result are [tokens, channels], and `weight` is [channels, 1, taps], as in PyTorch's Conv1d. In generation
 * it reads and updates `state`, which is [sequences, taps - 1, channels], and has no derivative.
 */
export function causalConv(x: Tensor, weight: Tensor, segments: Tensor, segmentOf: Tensor, state?: Tensor): Tensor {
  const [[tokens, channels], [, , taps]] = [x.shape, weight.shape];
  const shape = { tokens, channels, taps, segments: segments.shape[0], cached: state !== undefined };
  const inputs = state ? [segments, x, state] : [segments, x];
  const y = launch(kernels.causalConvForward(shape), [...inputs, segmentOf, weight], x.shape);
  if (state) {
    const last = launch(kernels.causalConvState(shape), inputs, [shape.segments, taps - 1, channels]);
    writeRows(state, segments.slice(3, 4, 1), last);
    return y;
  }
  return record([x, weight], y, (dy) => {
    const dx = launch(kernels.causalConvBackward(shape), [...inputs, segmentOf, weight, dy], x.shape);
    const partsShape = [kernels.filterParts(tokens), ...weight.shape];
    const parts = launch(kernels.causalConvFilterBackward(shape), [...inputs, segmentOf, dy], partsShape);
    return [dx, sumTo(parts, weight.shape)];
  });
}
