// Creates tensors from numbers on the host.

import { InputError } from "../errors.ts";
import { checkDevice, type Device } from "../gpu/device.ts";
import type { HostArray } from "../gpu/storage.ts";
import { fillKernel } from "../kernels/map.ts";
import { type Shape, sizeOf } from "./graph.ts";
import { launchMany, Tensor } from "./tensor.ts";

/** Arrays of numbers and of floats become f32. Arrays of integers, such as `Uint32Array`, become u32 indices. */
export type TensorData =
  readonly number[] | Float32Array | Float64Array | Uint32Array | Int32Array | Uint16Array | Uint8Array;

export function checkShape(shape: Shape): void {
  if (Array.isArray(shape) && shape.every((length) => Number.isInteger(length) && length > 0)) return;
  throw new InputError(`A shape is a list of whole numbers above zero, not ${JSON.stringify(shape)}.`);
}

/** A copy of `data`, checked against `shape`. */
export function hostArray(data: TensorData, shape: Shape): HostArray {
  if (typeof data?.[0] !== "number" || (Array.isArray(data) && data.some((value) => typeof value !== "number"))) {
    throw new InputError("A tensor's data is a flat list of numbers, with at least one. Give its shape beside it.");
  }
  checkShape(shape);
  if (data.length !== sizeOf(shape)) {
    throw new InputError(`The shape [${shape}] holds ${sizeOf(shape)} numbers, but the data has ${data.length}.`);
  }
  if (Array.isArray(data) || data.constructor.name.startsWith("Float")) return new Float32Array(data);
  if (data.constructor.name.startsWith("Int") && data.some((value) => value < 0)) {
    throw new InputError("An array of integers holds indices, which cannot be negative.");
  }
  return new Uint32Array(data);
}

/** A constant, in row-major order. The data is copied. */
export function tensor(device: Device, data: TensorData, shape: Shape = [data?.length]): Tensor {
  checkDevice("tensor", device);
  return uploaded(device, hostArray(data, shape), shape);
}

/** Like `tensor`, but without the copy: each run uploads what `data` holds at that time. */
export function uploaded(device: Device, data: HostArray, shape: Shape): Tensor {
  const region = { storage: { kind: "upload", data } as const, offset: 0, size: data.length };
  return new Tensor(device, [...shape], data instanceof Float32Array ? "f32" : "u32", region);
}

export function full(device: Device, shape: Shape, value: number): Tensor {
  return launchMany(fillKernel(shape, value), [], [shape], device)[0];
}
