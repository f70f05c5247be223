// Reductions, and the softmax that is made of them.

import { checkArguments } from "../../arguments.ts";
import type { Shape } from "../graph.ts";
import { record, type Tensor } from "../tensor.ts";
import { div, equal, exp, log, mul, neg, sub } from "./arithmetic.ts";
import { reduce, sumTo } from "./broadcast.ts";
import { axisOf, checkDtype, checkShapes, sameShape } from "./checks.ts";
import { gather, reshape } from "./shape.ts";

/** One axis, several, or by default all. */
export type Axes = number | readonly number[];

export interface ReduceOptions {
  /** Keeps each reduced axis, with a length of 1. */
  keepDims?: boolean;
}

/** `apply` reduces to the shape that has a 1 at each of the axes. */
function reduction(name: string, apply: (x: Tensor, kept: Shape) => Tensor) {
  return (x: Tensor, axes?: Axes, { keepDims = false }: ReduceOptions = {}): Tensor => {
    checkDtype(name, "f32", x);
    const chosen = [axes ?? [...x.shape.keys()]].flat().map((axis) => axisOf(name, x, axis));
    const kept = x.shape.map((length, axis) => (chosen.includes(axis) ? 1 : length));
    const squeezed = x.shape.filter((_, axis) => !chosen.includes(axis));
    return keepDims ? apply(x, kept) : reshape(apply(x, kept), squeezed);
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

/** Softmax is invariant to a shift, so the maximum is subtracted, as a constant, to keep exp from overflowing. */
function shifted(x: Tensor, axis: number): Tensor {
  return sub(x, max(x.view(x.shape), axis, { keepDims: true }));
}

export function softmax(x: Tensor, axis = -1): Tensor {
  const weights = exp(shifted(x, axis));
  return div(weights, sum(weights, axis, { keepDims: true }));
}

export function logSoftmax(x: Tensor, axis = -1): Tensor {
  const z = shifted(x, axis);
  return sub(z, log(sum(exp(z), axis, { keepDims: true })));
}

/** The mean of -log softmax(logits)[target]. `logits` is [..., classes], and `targets` is [...] of u32. */
export function crossEntropy(logits: Tensor, targets: Tensor): Tensor {
  checkArguments("crossEntropy", arguments);
  checkDtype("crossEntropy", "f32", logits);
  checkDtype("crossEntropy", "u32", targets);
  const fits = sameShape(logits.shape.slice(0, -1), targets.shape);
  checkShapes(fits, "crossEntropy", "logits are [..., classes] and targets are [...]", logits, targets);
  return neg(mean(gather(logSoftmax(logits), reshape(targets, [...targets.shape, 1]), -1)));
}
