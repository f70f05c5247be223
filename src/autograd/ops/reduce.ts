// Reductions, and the softmax that is made of them.

import { uploaded } from "../create.ts";
import { type Shape, sizeOf } from "../graph.ts";
import { record, type Tensor } from "../tensor.ts";
import { div, equal, exp, log, mul, neg, sub } from "./arithmetic.ts";
import { map, reduce, sumTo, toIndices } from "./broadcast.ts";
import { type Axes, axesOf, axisOf, checkDtype, checkShapes } from "./checks.ts";
import { reshape } from "./shape.ts";

export interface ReduceOptions {
  /** Keeps each reduced axis, with a length of 1. */
  keepdim?: boolean;
  /** Another spelling of `keepdim`. */
  keepDims?: boolean;
}

/** `apply` reduces to the shape that has a 1 at each of the axes. */
function reduction(name: string, apply: (x: Tensor, kept: Shape) => Tensor) {
  return (x: Tensor, axes?: Axes, { keepDims, keepdim = keepDims }: ReduceOptions = {}): Tensor => {
    checkDtype(name, "f32", x);
    const chosen = axesOf(name, x, axes);
    const kept = x.shape.map((length, axis) => (chosen.includes(axis) ? 1 : length));
    const squeezed = x.shape.filter((_, axis) => !chosen.includes(axis));
    return keepdim ? apply(x, kept) : reshape(apply(x, kept), squeezed);
  };
}

function maxTo(x: Tensor, kept: Shape): Tensor {
  const y = kept.reduce((sofar, length, axis) => (length < x.shape[axis] ? reduce("max", sofar, axis) : sofar), x);
  return record([x], y.view(kept), (dy) => {
    // Ties share the gradient equally.
    const isMax = equal(x, y);
    return [mul(isMax, div(dy, sumTo(isMax, kept)))];
  });
}

export const sum = reduction("sum", sumTo);
export const max = reduction("max", maxTo);
export const min = reduction("min", (x, kept) => neg(maxTo(neg(x), kept)));
export const mean = reduction("mean", (x, kept) => {
  const sums = sumTo(x, kept);
  return div(sums, x.size / sums.size);
});

/** The u32 position of the first maximum along an axis, or by default in the flattened tensor. NaN is the greatest. */
export function argmax(x: Tensor, axis?: number, options?: ReduceOptions): Tensor {
  checkDtype("argmax", "f32", x);
  const shape = axis == null ? x.shape : x.shape.slice(axisOf("argmax", x, axis)).fill(1, 1);
  const length = sizeOf(shape);
  checkShapes(length <= 2 ** 24, "argmax", "it chooses among at most 2^24 numbers", x);
  const position = uploaded(
    x.device,
    new Float32Array(length).map((_, i) => i),
    shape,
  );
  const top = max(x.view(x.shape), axis, { keepdim: true });
  // Each maximum or NaN stands for its own position, and any other number for one past the end. The smallest wins.
  const formula = "select(end, position, x == top || (bitcast<u32>(x) << 1) > 0xff000000u)";
  return toIndices(min(map("argmax", formula, { x, top, position, end: length }), axis, options));
}

/** Softmax is invariant to a shift, so the maximum is subtracted, as a constant, to keep exp from overflowing. */
function shifted(x: Tensor, axis: number): Tensor {
  return sub(x, max(x.view(x.shape), axis, { keepdim: true }));
}

export function softmax(x: Tensor, axis = -1): Tensor {
  const weights = exp(shifted(x, axis));
  return div(weights, sum(weights, axis, { keepdim: true }));
}

export function logSoftmax(x: Tensor, axis = -1): Tensor {
  const z = shifted(x, axis);
  return sub(z, log(sum(exp(z), axis, { keepdim: true })));
}
