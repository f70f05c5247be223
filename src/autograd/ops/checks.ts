// Checks of operations' arguments. A kernel that is given the wrong shape does not fail: it gives wrong numbers.

import { needsTensor } from "../../arguments.ts";
import { InputError } from "../../errors.ts";
import type { Around } from "../../kernels/axis.ts";
import { type Dtype, type Shape, sizeOf } from "../graph.ts";
import { Tensor } from "../tensor.ts";

export function checkDtype(operation: string, dtype: Dtype, ...tensors: Tensor[]): void {
  for (const tensor of tensors) {
    if (!(tensor instanceof Tensor)) throw new InputError(`${operation} ${needsTensor(tensor)}`);
    if (tensor.dtype === dtype) continue;
    const source = dtype === "u32" ? "a Uint32Array" : "a Float32Array";
    throw new InputError(`${operation} needs a tensor of ${dtype} here, not ${tensor.dtype}. Make it from ${source}.`);
  }
}

/** A matrix of weights may be stored in any type. */
export function checkWeight(operation: string, weight: Tensor): void {
  if (!(weight instanceof Tensor) || weight.dtype === "u32") checkDtype(operation, "f32", weight);
}

/** Fails unless `fits`. `rule` says what the shapes must be. */
export function checkShapes(fits: boolean, operation: string, rule: string, ...tensors: Tensor[]): void {
  if (fits) return;
  const shapes = tensors.map(({ shape }) => `[${shape.join(", ")}]`).join(" and ");
  throw new InputError(`${operation}: ${rule}, but got ${shapes}.`);
}

export function sameShape(a: Shape, b: Shape): boolean {
  return a.length === b.length && a.every((length, axis) => length === b[axis]);
}

/** Negative axes count from the end. */
export function axisOf(operation: string, { shape }: Tensor, axis: number): number {
  const { length } = shape;
  if (Number.isInteger(axis) && axis >= -length && axis < length) return (axis + length) % length;
  throw new InputError(`${operation}: the shape [${shape.join(", ")}] has no axis ${axis}.`);
}

/** One axis, several, or by default all. */
export type Axes = number | readonly number[];

export function axesOf(operation: string, x: Tensor, axes?: Axes): number[] {
  return [axes ?? [...x.shape.keys()]].flat().map((axis) => axisOf(operation, x, axis));
}

/** Any shape as three axes: those before `axis`, `axis` itself, and those after it. */
export function around(shape: Shape, axis: number): Around {
  return { outer: sizeOf(shape.slice(0, axis)), length: shape[axis], inner: sizeOf(shape.slice(axis + 1)) };
}

/** The length of the last axis. */
export function widthOf({ shape }: Tensor): number {
  return shape.at(-1) ?? 1;
}
