// Tensors that stay on the GPU. Parameters are packed side by side into a few large blocks, so that the optimizer
// updates thousands of them in one dispatch, and gradients and moments can mirror their layout.

import { InputError } from "../errors.ts";
import { checkDevice, type Device, perDevice } from "../gpu/device.ts";
import { encode, type NumberType, wordsFor } from "../gpu/number-types.ts";
import { checkBindable } from "../gpu/plan.ts";
import { ALIGNMENT, ELEMENT_BYTES, overlap, Persistent, type Region } from "../gpu/storage.ts";
import { writePersistent } from "../gpu/transfer.ts";
import { checkShape, hostArray, type TensorData } from "./create.ts";
import { type Dtype, type Shape, sizeOf } from "./graph.ts";
import { Tensor } from "./tensor.ts";

/** Matrices decay and vectors do not, so they are kept apart. */
const openBlocks = perDevice(() => new Map<string, Persistent>());
const tenants = new WeakMap<Persistent, Set<Region>>();

export function alignedSize(size: number): number {
  return Math.ceil(size / ALIGNMENT) * ALIGNMENT;
}

/** A tensor that is trained. It lives until it is disposed. `data` may be a function, called when it is first used. */
export function parameter(device: Device, data: TensorData | (() => Float32Array), shape?: Shape): Tensor {
  checkDevice("parameter", device);
  checkShape(shape ?? [data?.length]);
  const dimensions = [...(shape ?? [data.length])];
  const given = typeof data === "function" ? data : new Float32Array(hostArray(data, dimensions));
  const result = zeroParameter(device, dimensions);
  const { storage, offset } = result.region;
  (storage as Persistent).initializers.set(offset, () =>
    typeof given === "function" ? hostArray(given(), dimensions) : given,
  );
  return result;
}

export function zeroParameter(device: Device, shape: Shape): Tensor {
  const size = alignedSize(sizeOf(shape));
  checkBindable(`A parameter of shape [${shape}]`, size, device.capabilities);
  const kind = shape.length > 1 ? "matrices" : "vectors";
  let block = openBlocks(device).get(kind);
  if (!block?.canGrow || (block.size + size) * ELEMENT_BYTES > device.capabilities.bindingBytes) {
    block = new Persistent(device, "a parameter", 0);
    openBlocks(device).set(kind, block);
  }
  const result = settle(block, block.size, shape);
  block.size += size;
  result.needsGradient = true;
  return result;
}

/** A weight that is not trained, in a buffer of its own. In 16 bits its rows must have an even length. */
export function frozen(device: Device, shape: Shape, type: NumberType, values: () => Float32Array): Tensor {
  const storage = new Persistent(device, "a weight", wordsFor(sizeOf(shape), type));
  checkBindable(`A weight of shape [${shape}]`, storage.size, device.capabilities);
  storage.initializers.set(0, () => encode(values(), type));
  return settle(storage, 0, shape, type);
}

/** The values with which an unused f32 weight from `frozen`, or a part of one, would start. It needs no GPU. */
export function firstValues({ region: { storage, offset, size } }: Tensor): Float32Array {
  const values = (storage as Persistent).initializers.get(0) as () => Float32Array;
  return values().subarray(offset, offset + size);
}

/** Zeros in a buffer of their own, for state that is not trained. */
export function persistentZeros(device: Device, label: string, shape: Shape): Tensor {
  return settle(new Persistent(device, label, sizeOf(shape)), 0, shape);
}

function settle(storage: Persistent, offset: number, shape: Shape, dtype: Dtype = "f32"): Tensor {
  const region = { storage, offset, size: wordsFor(sizeOf(shape), dtype) };
  tenants.set(storage, (tenants.get(storage) ?? new Set<Region>()).add(region));
  return new Tensor(storage.device, shape, dtype, region);
}

/** A block is freed with its last tenant. Other tensors own no memory, so for them this does nothing. */
export function dispose(x: Tensor): void {
  const { region } = x;
  if (!(region.storage instanceof Persistent)) return;
  const remaining = tenants.get(region.storage);
  if (!remaining?.delete(region)) return;
  if (remaining.size === 0) region.storage.dispose();
  else region.storage.disposePart(region);
}

/** Replaces the values of a parameter, or of a slice of one, whose other values then stay. */
export async function write(x: Tensor, data: TensorData): Promise<void> {
  const values = new Float32Array(hostArray(data, x.shape));
  const { storage } = x.region;
  const isPart = storage instanceof Persistent && !tenants.get(storage)?.has(x.region);
  // Both begin at once, so the write is in the queue before any step that is called after it.
  await Promise.all([
    isPart && x.device.guard(`while writing ${storage.label}`, () => storage.initialize()),
    writeValues(x, values),
  ]);
}

/** Overwrites part of a persistent tensor. Its parameter's first values are dropped, so the caller must write them all. */
export async function writeValues({ region, dtype }: Tensor, values: Float32Array): Promise<void> {
  const { storage, offset } = region;
  if (!(storage instanceof Persistent)) throw new InputError("Only a parameter can be written to.");
  storage.initializers.delete(offset);
  return writePersistent(storage, offset, encode(values, dtype));
}

/** The same, with values that are costly to get. They are not asked for if all of them are other ranks' to keep. */
export async function loadValues(x: Tensor, values: () => Promise<Float32Array>): Promise<void> {
  const storage = x.region.storage as Persistent;
  const own = storage.shardAt(x.region.offset)?.own ?? x.region;
  if (overlap(own, x.region)) await writeValues(x, await values());
  else storage.initializers.delete(x.region.offset);
}
