// Operations that move numbers without changing them. Tensors are always contiguous and row-major, so a reshape is a
// free view, and so is a slice of whole rows that starts at an aligned offset. The others copy.

import { checkArguments, checkShape } from "../../arguments.ts";
import { InputError } from "../../errors.ts";
import { wordsFor } from "../../gpu/number-types.ts";
import { ALIGNMENT, type Upload } from "../../gpu/storage.ts";
import { gatherBackward, gatherForward, padKernel } from "../../kernels/axis.ts";
import { denseStrides, mapKernel } from "../../kernels/map.ts";
import { type Shape, sizeOf } from "../graph.ts";
import { isRecording, launch, record, Tensor } from "../tensor.ts";
import { add } from "./arithmetic.ts";
import { toFloats, toIndices } from "./broadcast.ts";
import { type Axes, around, axesOf, axisOf, checkDtype, checkShapes, sameShape } from "./checks.ts";

/** One length may be -1, and is then worked out from the others. */
export function reshape(x: Tensor, shape: Shape): Tensor {
  const open = Array.isArray(shape) ? shape.indexOf(-1) : -1;
  const filled = open < 0 ? shape : shape.with(open, Math.ceil(x.size / -sizeOf(shape)));
  checkShape(filled);
  checkShapes(sizeOf(filled) === x.size, "reshape", `the shape [${shape.join(", ")}] needs the same size`, x);
  return record([x], x.view([...filled]), (dy) => [dy.view(x.shape)]);
}

/** Drops those of the axes that have a length of 1. */
export function squeeze(x: Tensor, axes?: Axes): Tensor {
  const chosen = axesOf("squeeze", x, axes);
  const shape = x.shape.filter((length, axis) => length > 1 || !chosen.includes(axis));
  return reshape(x, shape);
}

/** Adds an axis of length 1, which is `axis` in the result. */
export function unsqueeze(x: Tensor, axis: number): Tensor {
  const rank = x.shape.length + 1;
  checkShapes(
    Number.isInteger(axis) && axis >= -rank && axis < rank,
    "unsqueeze",
    `the result needs an axis ${axis}`,
    x,
  );
  return reshape(x, x.shape.toSpliced((axis + rank) % rank, 0, 1));
}

/** Axis i of the result is axis `order[i]` of `x`. */
export function permute(x: Tensor, order: readonly number[]): Tensor {
  checkDtype("permute", "f32", x);
  if (!Array.isArray(order)) throw new InputError("permute needs a list of axes, such as [1, 0].");
  const axes = order.map((axis) => axisOf("permute", x, axis));
  const fits = axes.length === x.shape.length && new Set(axes).size === axes.length;
  checkShapes(fits, "permute", `[${order.join(", ")}] must name each axis once`, x);
  const shape = axes.map((axis) => x.shape[axis]);
  const strides = axes.map((axis) => denseStrides(x.shape)[axis]);
  const y = launch(mapKernel("permute", "x", shape, { x: { offset: 0, strides } }), [x], shape);
  const inverse = axes.map((_, axis) => axes.indexOf(axis));
  return record([x], y, (dy) => [permute(dy, inverse)]);
}

/** Swaps two axes: by default the last two. */
export function transpose(x: Tensor, first = -2, second = -1): Tensor {
  const [a, b] = [axisOf("transpose", x, first), axisOf("transpose", x, second)];
  return permute(x, [...x.shape.keys()].with(a, b).with(b, a));
}

/** Positions `start` up to `end` of an axis. Negative ones count from the end. */
export function slice(x: Tensor, start: number, end?: number, alongAxis = 0): Tensor {
  const axis = axisOf("slice", x, alongAxis);
  const { outer, length, inner } = around(x.shape, axis);
  const [from, to] = [start, end ?? length].map((position) => (position < 0 ? position + length : position));
  if (!(Number.isInteger(from) && Number.isInteger(to) && from >= 0 && from < to && to <= length)) {
    throw new InputError(`slice: ${start} to ${end ?? length} is empty or outside an axis of length ${length}.`);
  }
  if (to - from === length) return x;
  const shape = x.shape.with(axis, to - from);
  const offset = from * inner;
  const isView = outer === 1 && wordsFor(offset, x.dtype) % ALIGNMENT === 0;
  if (isView && x.needsGradient && !x.origin && isRecording()) {
    // Part of a parameter is a leaf itself, so its gradient is never padded to the size of the whole.
    return Object.assign(x.view(shape, offset), { needsGradient: true });
  }
  if (!isView && x.dtype === "u32") return sliceIndices(x, axis, from, shape);
  if (!isView) checkDtype("slice", "f32", x);
  const layout = { offset, strides: denseStrides(x.shape) };
  const y = isView ? x.view(shape, offset) : launch(mapKernel("slice", "x", shape, { x: layout }), [x], shape);
  return record([x], y, (dy) => [pad(dy, axis, from, length)]);
}

/** Cuts an axis into parts of these lengths, or of one length, in which case the last part may be shorter. */
export function split(x: Tensor, lengths: number | readonly number[], alongAxis = 0): Tensor[] {
  const axis = axisOf("split", x, alongAxis);
  const total = x.shape[axis];
  const areWhole = [lengths].flat().every((length) => Number.isInteger(length) && length > 0);
  if (!areWhole) throw new InputError(`split needs lengths that are whole numbers above zero, not ${lengths}.`);
  const parts: readonly number[] =
    typeof lengths === "number" ? Array(Math.ceil(total / lengths)).fill(lengths) : lengths;
  const fits = typeof lengths === "number" || parts.reduce((sum, length) => sum + length, 0) === total;
  checkShapes(fits, "split", `the lengths [${parts.join(", ")}] must add up to that of axis ${axis}`, x);
  let end = 0;
  return parts.map((length) => {
    end += length;
    return slice(x, end - length, Math.min(end, total), axis);
  });
}

/** Indices from the host stay there, where they can be bounds-checked, so they are sliced there, again for each run. */
function sliceIndices(x: Tensor, axis: number, from: number, shape: Shape): Tensor {
  if (x.region.storage.kind !== "upload") return toIndices(slice(toFloats(x), from, from + shape[axis], axis));
  const { length, inner } = around(x.shape, axis);
  const [size, run] = [sizeOf(shape), shape[axis] * inner];
  const storage: Upload = {
    kind: "upload",
    get data() {
      const whole = (x.region.storage as Upload).data.subarray(x.region.offset);
      return new Uint32Array(size).map((_, i) => whole[(Math.floor(i / run) * length + from) * inner + (i % run)]);
    },
  };
  return new Tensor(x.device, shape, "u32", { storage, offset: 0, size });
}

/** Puts `x` at `start` on an axis of `total` zeros. */
export function pad(x: Tensor, axis: number, start: number, total: number): Tensor {
  const length = x.shape[axis];
  if (length === total) return x;
  const y = launch(padKernel(around(x.shape, axis), start, total), [x], x.shape.with(axis, total));
  return record([x], y, (dy) => [slice(dy, start, start + length, axis)]);
}

/** Joins tensors along an axis. */
export function concat(parts: readonly Tensor[], alongAxis = 0): Tensor {
  checkArguments("concat", arguments);
  if (!Array.isArray(parts) || parts.length === 0) throw new InputError("concat needs a list of at least one tensor.");
  checkDtype("concat", "f32", ...parts);
  const axis = axisOf("concat", parts[0], alongAxis);
  const fits = parts.every(({ shape }) => sameShape(shape, parts[0].shape.with(axis, shape[axis])));
  checkShapes(fits, "concat", `the shapes may differ only in axis ${axis}`, ...parts);
  if (parts.length === 1) return parts[0];
  // Each half is padded with zeros where the other goes. The addition is fused into the second.
  const [a, b] = [concat(parts.slice(0, parts.length >> 1), axis), concat(parts.slice(parts.length >> 1), axis)];
  const total = a.shape[axis] + b.shape[axis];
  return add(pad(a, axis, 0, total), pad(b, axis, a.shape[axis], total));
}

/** PyTorch's gather: along axis 1, result[i, j] = x[i, indices[i, j]]. The other axes have the same lengths in both. */
export function gather(x: Tensor, indices: Tensor, alongAxis = 0): Tensor {
  checkDtype("gather", "f32", x);
  checkDtype("gather", "u32", indices);
  const axis = axisOf("gather", x, alongAxis);
  const fits = sameShape(indices.shape, x.shape.with(axis, indices.shape[axis]));
  checkShapes(fits, "gather", `the shapes may differ only in axis ${axis}`, x, indices);
  return gatherExcept(x, indices, axis);
}

/** `gather` without its checks of shapes. The `ignored` index may be out of range, and gives 0. */
export function gatherExcept(x: Tensor, indices: Tensor, axis: number, ignored?: number): Tensor {
  const [lines, count] = [around(x.shape, axis), indices.shape[axis]];
  const y = launch(gatherForward(lines, count, ignored), [x, indices], indices.shape);
  return record([x], y, (dy) => [launch(gatherBackward(lines, count, ignored), [dy, indices], x.shape)]);
}
