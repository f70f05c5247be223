// Broadcasting and summing, each of which is the other's derivative.

import { InputError } from "../../errors.ts";
import { lengthAfterRound, type Reduction, reduceKernel } from "../../kernels/axis.ts";
import { convertKernel, denseStrides, type Layout, mapKernel } from "../../kernels/map.ts";
import { type Shape, sizeOf } from "../graph.ts";
import { launch, record, Tensor } from "../tensor.ts";
import { around, checkDtype } from "./checks.ts";

/** NumPy's rule: shapes are aligned at their last axis, and an axis of length 1 is repeated. */
export function broadcastShape(operation: string, shapes: readonly Shape[]): number[] {
  const rank = Math.max(...shapes.map((shape) => shape.length));
  return Array.from({ length: rank }, (_, axis) => {
    const lengths = shapes.map((shape) => shape[axis - rank + shape.length] ?? 1);
    const longest = Math.max(...lengths);
    if (lengths.every((length) => length === 1 || length === longest)) return longest;
    const listed = shapes.map((shape) => `[${shape.join(", ")}]`).join(" and ");
    throw new InputError(`${operation}: the shapes ${listed} do not broadcast.`);
  });
}

/** A broadcast axis has a stride of 0. */
function broadcastLayout(from: Shape, to: Shape): Layout {
  const strides = denseStrides(from).map((stride, axis) => (from[axis] === 1 ? 0 : stride));
  return { offset: 0, strides: [...Array<number>(to.length - from.length).fill(0), ...strides] };
}

/** A WGSL formula of the named operands, broadcast together, or to `shape`. It has no derivative. */
export function map(name: string, formula: string, operands: Record<string, Tensor | number>, shape?: Shape): Tensor {
  const tensors = Object.values(operands).filter((operand) => typeof operand !== "number");
  checkDtype(name, "f32", ...tensors);
  const shapes = tensors.map((tensor) => tensor.shape);
  const result = shape ?? broadcastShape(name, shapes);
  const layouts = Object.entries(operands).map(([key, operand]) => [
    key,
    typeof operand === "number" ? operand : broadcastLayout(operand.shape, result),
  ]);
  return launch(mapKernel(name, formula, result, Object.fromEntries(layouts)), tensors, result);
}

/** Indices as floats. Any other operand is returned as it is. */
export function toFloats<T extends Tensor | number>(x: T): T | Tensor {
  return x instanceof Tensor && x.dtype === "u32" ? launch(convertKernel(x.size, "i32", "f32"), [x], x.shape) : x;
}

export function toIndices(x: Tensor): Tensor {
  return new Tensor(x.device, x.shape, "u32", launch(convertKernel(x.size, "f32", "i32"), [x], x.shape).region);
}

/** Reduces one axis to a length of 1, as a tree: each round shortens it. It has no derivative. */
export function reduce(reduction: Reduction, x: Tensor, axis: number): Tensor {
  const length = lengthAfterRound(x.shape[axis]);
  const round = launch(reduceKernel(reduction, around(x.shape, axis)), [x], x.shape.with(axis, length));
  return length === 1 ? round : reduce(reduction === "sumOfSquares" ? "sum" : reduction, round, axis);
}

/** Broadcasts `x` to `shape`. Unlike PyTorch's `expand`, it copies. */
export function expand(x: Tensor, shape: Shape): Tensor {
  const y = sizeOf(shape) === x.size ? x.view(shape) : map("expand", "x", { x }, shape);
  return record([x], y, (dy) => [sumTo(dy, x.shape)]);
}

/** Undoes a broadcast, like PyTorch's `sum_to_size`: sums `x` over the axes on which `shape` has a length of 1. */
export function sumTo(x: Tensor, shape: Shape): Tensor {
  let sums = x;
  const lengthAt = (axis: number): number => shape[axis - x.shape.length + shape.length] ?? 1;
  for (let axis = x.shape.length - 1; axis >= 0; axis--) {
    // Neighbouring axes are summed as one.
    const end = axis + 1;
    if (lengthAt(axis) !== 1) continue;
    while (axis > 0 && lengthAt(axis - 1) === 1) axis--;
    const merged = sums.shape.toSpliced(axis, end - axis, sizeOf(sums.shape.slice(axis, end)));
    // Sharded gradients are sent in the order in which they are computed. So that all ranks keep one order, a rank
    // whose batch has a single row runs the same sum as the others.
    if (merged[axis] > 1 || x.device.parallelism.zero >= 2) sums = reduce("sum", sums.view(merged), axis);
  }
  return record([x], sums.view(shape), (dy) => [expand(dy, x.shape)]);
}
