// Creates tensors from numbers on the host.

import { checkArguments, checkData } from "../arguments.ts";
import { checkDevice, type Device } from "../gpu/device.ts";
import type { HostArray } from "../gpu/storage.ts";
import { fillKernel } from "../kernels/map.ts";
import type { Shape } from "./graph.ts";
import { launchMany, Tensor } from "./tensor.ts";

/**
 * Arrays of numbers and of floats become f32. Arrays of integers, such as `Uint32Array`, become u32 indices. A negative
 * one, such as an ignored target, keeps its bits.
 */
export type TensorData =
  readonly number[] | Float32Array | Float64Array | Uint32Array | Int32Array | Uint16Array | Uint8Array;

/** A copy of `data`, checked against `shape`. */
export function floatsOf(data: TensorData, shape: Shape): Float32Array {
  checkData(data, shape);
  return new Float32Array(data);
}

/** A constant, in row-major order. The data is copied. */
export function tensor(device: Device, data: TensorData, shape: Shape = [data?.length]): Tensor {
  checkArguments("tensor", arguments);
  checkDevice("tensor", device);
  checkData(data, shape);
  const isFloat = Array.isArray(data) || data.constructor.name.startsWith("Float");
  return uploaded(device, isFloat ? new Float32Array(data) : new Uint32Array(data), shape);
}

/** Like `tensor`, but without the copy: each run uploads what `data` holds at that time. */
export function uploaded(device: Device, data: HostArray, shape: Shape): Tensor {
  const region = { storage: { kind: "upload", data } as const, offset: 0, size: data.length };
  return new Tensor(device, [...shape], data instanceof Float32Array ? "f32" : "u32", region);
}

export function full(device: Device, shape: Shape, value: number): Tensor {
  return launchMany(fillKernel(shape, value), [], [shape], device)[0];
}
