// Tensors that stay on the GPU: parameters, frozen weights and optimizer state. Parameters are packed into a few flat
// buffers, so that the optimizer updates thousands in one dispatch, and gradients and moments can mirror their layout.

import { checkArguments, checkShape } from "../arguments.ts";
import { InputError } from "../errors.ts";
import { checkDevice, type Device, perDevice } from "../gpu/device.ts";
import { encode, type NumberType, wordsFor } from "../gpu/number-types.ts";
import { checkBindable } from "../gpu/plan.ts";
import { ALIGNMENT, ELEMENT_BYTES, overlap, Persistent, type Region } from "../gpu/storage.ts";
import { writePersistent } from "../gpu/transfer.ts";
import { floatsOf, type TensorData } from "./create.ts";
import { type Dtype, type Shape, sizeOf } from "./graph.ts";
import { Tensor } from "./tensor.ts";

/**
 * The flat buffers that are being filled. Weight decay applies to matrices but not vectors, so each kind has its own.
 */
const openBuffers = perDevice(() => new Map<string, Persistent>());
const liveRegions = new WeakMap<Persistent, Set<Region>>();

export function alignedSize(size: number): number {
  return Math.ceil(size / ALIGNMENT) * ALIGNMENT;
}

/** A tensor that is trained. It lives until it is disposed. `data` may be a function, called when it is first used. */
export function parameter(device: Device, data: TensorData | (() => Float32Array), shape?: Shape): Tensor {
  checkArguments("parameter", arguments);
  checkDevice("parameter", device);
  checkShape(shape ?? [data?.length]);
  const dimensions = [...(shape ?? [data.length])];
  const given = typeof data === "function" ? data : floatsOf(data, dimensions);
  const result = zeroParameter(device, dimensions);
  const { storage, offset } = result.region;
  (storage as Persistent).initializers.set(offset, () =>
    typeof given === "function" ? floatsOf(given(), dimensions) : given,
  );
  return result;
}

export function zeroParameter(device: Device, shape: Shape): Tensor {
  const size = alignedSize(sizeOf(shape));
  checkBindable(`A parameter of shape [${shape}]`, size, device.capabilities);
  const kind = shape.length > 1 ? "matrices" : "vectors";
  let buffer = openBuffers(device).get(kind);
  if (!buffer?.canGrow || (buffer.size + size) * ELEMENT_BYTES > device.capabilities.bindingBytes) {
    buffer = new Persistent(device, "a parameter", 0);
    openBuffers(device).set(kind, buffer);
  }
  const result = allocate(buffer, buffer.size, shape);
  buffer.size += size;
  result.needsGradient = true;
  return result;
}

/** A weight that is not trained, in a buffer of its own. In 16 bits its rows must have an even length. */
export function frozen(device: Device, shape: Shape, type: NumberType, values: () => Float32Array): Tensor {
  const storage = new Persistent(device, "a weight", wordsFor(sizeOf(shape), type));
  checkBindable(`A weight of shape [${shape}]`, storage.size, device.capabilities);
  storage.initializers.set(0, () => encode(values(), type));
  return allocate(storage, 0, shape, type);
}

/** Zeros in a buffer of their own, for state that is not trained. */
export function persistentZeros(device: Device, label: string, shape: Shape): Tensor {
  return allocate(new Persistent(device, label, sizeOf(shape)), 0, shape);
}

function allocate(storage: Persistent, offset: number, shape: Shape, dtype: Dtype = "f32"): Tensor {
  const region = { storage, offset, size: wordsFor(sizeOf(shape), dtype) };
  liveRegions.set(storage, (liveRegions.get(storage) ?? new Set<Region>()).add(region));
  return new Tensor(storage.device, shape, dtype, region);
}

/** A flat buffer is freed with its last parameter. Tensors that are not persistent own no memory, and are ignored. */
export function dispose(x: Tensor): void {
  const { region } = x;
  if (!(region.storage instanceof Persistent)) return;
  const remaining = liveRegions.get(region.storage);
  if (!remaining?.delete(region)) return;
  if (remaining.size === 0) region.storage.dispose();
  else region.storage.disposePart(region);
}

/** Replaces the values of a parameter, or of a slice of one, whose other values then stay. */
export async function write(x: Tensor, data: TensorData): Promise<void> {
  const values = floatsOf(data, x.shape);
  const { storage } = x.region;
  const isSlice = storage instanceof Persistent && !liveRegions.get(storage)?.has(x.region);
  // Both start before any await, so the write is queued ahead of a step that is called next.
  await Promise.all([
    isSlice && x.device.guard(`while writing ${storage.label}`, () => storage.initialize()),
    writeValues(x, values),
  ]);
}

/** Overwrites a persistent tensor or a slice. It cancels the initializer, so the caller must write every slice. */
export async function writeValues({ region, dtype }: Tensor, values: Float32Array | Uint32Array): Promise<void> {
  const { storage, offset } = region;
  if (!(storage instanceof Persistent)) throw new InputError("Only a parameter can be written to.");
  storage.initializers.delete(offset);
  return writePersistent(storage, offset, encode(values, dtype));
}

/** `writeValues` for loading a checkpoint. `values` is not called if the whole tensor lies in other ranks' shards. */
export async function loadValues(x: Tensor, values: () => Promise<Float32Array | Uint32Array>): Promise<void> {
  const storage = x.region.storage as Persistent;
  const own = storage.shardAt(x.region.offset)?.own ?? x.region;
  if (overlap(own, x.region)) await writeValues(x, await values());
  else storage.initializers.delete(x.region.offset);
}
