// The fused operations of a transformer block, besides attention: norms, gated activations and dropout.

import { checkArguments } from "../../arguments.ts";
import { InputError } from "../../errors.ts";
import { dropoutKernel } from "../../kernels/dropout.ts";
import { type GatedShape, gatedBackward, gatedForward } from "../../kernels/gated.ts";
import { gainParts, normBackward, normForward, normGainBackward } from "../../kernels/norm.ts";
import type { Activation } from "../../kernels/wgsl/math.ts";
import { launch, launchMany, record, type Tensor } from "../tensor.ts";
import { sumTo } from "./broadcast.ts";
import { checkDtype, checkShapes, sameShape, widthOf } from "./checks.ts";

function norm(name: string, x: Tensor, gain: Tensor, epsilon: number, centre: boolean): Tensor {
  checkDtype(name, "f32", x, gain);
  const width = widthOf(x);
  checkShapes(sameShape(gain.shape, [width]), name, "the input is [..., width] and the gain is [width]", x, gain);
  const shape = { rows: x.size / width, width, epsilon, centre };
  return record([x, gain], launch(normForward(shape), [x, gain], x.shape), (dy) => {
    const [dx, statistics] = launchMany(normBackward(shape), [x, gain, dy], [x.shape, [shape.rows, 2]]);
    const parts = launch(normGainBackward(shape), [x, dy, statistics], [gainParts(shape.rows), width]);
    return [dx, sumTo(parts, gain.shape)];
  });
}

/**
 * RMSNorm: scales each row of [..., width] to a root mean square of 1, and multiplies it by `gain`, which is [width].
 */
export function rmsNorm(x: Tensor, gain: Tensor, epsilon = 1e-5): Tensor {
  return norm("rmsNorm", x, gain, epsilon, false);
}

/** LayerNorm: RMSNorm after subtracting each row's mean. The bias is a separate addition. */
export function layerNorm(x: Tensor, gain: Tensor, epsilon = 1e-5): Tensor {
  return norm("layerNorm", x, gain, epsilon, true);
}

function gate(name: string, x: Tensor, activation: GatedShape["activation"]): Tensor {
  checkDtype(name, "f32", x);
  checkShapes(widthOf(x) % 2 === 0, name, "the last axis holds two equal halves", x);
  const shape = { rows: x.size / widthOf(x), width: widthOf(x) / 2, activation };
  const y = launch(gatedForward(shape), [x], x.shape.with(-1, shape.width));
  return record([x], y, (dy) => [launch(gatedBackward(shape), [x, dy], x.shape)]);
}

/**
 * activation(gate) * up, where `x` is [..., 2 * width]: gate, then up. With SiLU this is SwiGLU, with GELU it is GeGLU.
 */
export function gated(x: Tensor, activation: Activation = "silu"): Tensor {
  return gate("gated", x, activation);
}

/** A gated linear unit (GLU): the first half of the last axis, times the sigmoid of the second. */
export function glu(x: Tensor): Tensor {
  return gate("glu", x, "glu");
}

/**
 * Zeroes each element with probability `rate`, and scales the others to keep the mean. `keys` is u32: one number, or
 * one for each row. The same keys and `site` give the same mask, so pass new keys at each step.
 */
export function dropout(x: Tensor, rate: number, keys: Tensor, site = 0): Tensor {
  checkArguments("dropout", arguments);
  if (!(rate >= 0 && rate < 1)) throw new InputError(`dropout: the rate must be at least 0 and below 1, not ${rate}.`);
  checkDtype("dropout", "f32", x);
  checkDtype("dropout", "u32", keys);
  checkShapes(x.size % keys.size === 0, "dropout", "the keys must divide the input equally", x, keys);
  if (rate === 0) return x;
  const y = launch(dropoutKernel(x.size, keys.size, rate, site), [x, keys], x.shape);
  return record([x], y, (dy) => [dropout(dy, rate, keys, site)]);
}
