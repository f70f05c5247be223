// Streams tensors between the GPU and safetensors files, a small piece at a time. A file holds whole tensors under
// their usual names, however the GPU has them fused or sharded.

import { sizeOf } from "../autograd/graph.ts";
import { loadValues } from "../autograd/parameters.ts";
import { read } from "../autograd/run.ts";
import type { Tensor } from "../autograd/tensor.ts";
import { InputError } from "../errors.ts";
import type { Persistent } from "../gpu/storage.ts";
import { TRANSFER_SIZE } from "../gpu/transfer.ts";
import type { Checksum } from "../io/checksum.ts";
import { SCALED_BLOCK } from "../io/floats.ts";
import { type FloatDtype, type SafetensorsFile, type TensorToWrite, writeSafetensors } from "../io/safetensors.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";

function* transfers({ pieces }: NamedTensor): Iterable<Tensor> {
  for (const piece of pieces) {
    for (let start = 0; start < piece.size; start += TRANSFER_SIZE) {
      yield piece.view([Math.min(TRANSFER_SIZE, piece.size - start)], start);
    }
  }
}

/** Like PyTorch's strict load_state_dict: the file must hold exactly these tensors, besides any that are `ignored`. */
export function checkTensors(
  tensors: readonly NamedTensor[],
  file: SafetensorsFile,
  ignored = (_name: string): boolean => false,
  owner = "its config",
): void {
  for (const { name, shape } of tensors) {
    const stored = file.tensors.get(name)?.shape;
    if (!stored) throw new InputError(`${file.name} has no tensor "${name}", which ${owner} calls for.`);
    if (`${stored}` !== `${shape}`)
      throw new InputError(`${file.name}: "${name}" is [${stored}], but ${owner} says [${shape}].`);
  }
  const wanted = new Set(tensors.map(({ name }) => name));
  const stray = [...file.tensors.keys()].find((name) => !wanted.has(name) && !ignored(name));
  if (stray) throw new InputError(`${file.name} has the tensor "${stray}", which ${owner} has no place for.`);
}

export async function loadTensors(
  tensors: readonly NamedTensor[],
  file: SafetensorsFile,
  signal?: AbortSignal,
): Promise<void> {
  for (const tensor of tensors) {
    let done = 0;
    for (const part of transfers(tensor)) {
      signal?.throwIfAborted();
      const isQuantized = file.tensors.get(tensor.name)?.dtype === part.dtype && done % SCALED_BLOCK === 0;
      const range = [tensor.name, done, part.size] as const;
      await loadValues(part, () => (isQuantized && file.readBlocks?.(...range)) || file.readFloats(...range));
      done += part.size;
    }
  }
}

/** A tensor of a file, some whole rows at a time. No block of a quantized type lies across two chunks. */
export async function* rowsOf(file: SafetensorsFile, { name, shape }: NamedTensor): AsyncIterable<Float32Array> {
  const [rows, width] = [shape[0], sizeOf(shape.slice(1))];
  const step = SCALED_BLOCK * Math.ceil(TRANSFER_SIZE / width / SCALED_BLOCK);
  for (let row = 0; row < rows; row += step) {
    yield await file.readFloats(name, row * width, Math.min(step, rows - row) * width);
  }
}

/** Adds the start of each weight to a checksum, which tells models apart without reading them whole. */
export async function markWeights(
  checksum: Checksum,
  files: readonly (SafetensorsFile | undefined)[],
): Promise<Checksum> {
  for (const file of files.flatMap((weights) => weights ?? [])) {
    for (const [name, { shape, dtype }] of [...file.tensors].sort(([a], [b]) => (a < b ? -1 : 1))) {
      if (/^(B?F(16|32)|int[48])$/.test(dtype))
        checksum.update(await file.readFloats(name, 0, Math.min(sizeOf(shape), 256)));
    }
  }
  return checksum;
}

/** The name of the first tensor that holds a NaN or an infinity. */
export async function firstNotFinite(tensors: readonly NamedTensor[]): Promise<string | undefined> {
  for (const tensor of tensors) {
    for (const part of transfers(tensor)) {
      const values = await read(part);
      for (let i = 0; i < values.length; i++) if (!Number.isFinite(values[i])) return tensor.name;
    }
  }
  return undefined;
}

export function tensorsToWrite(tensors: readonly NamedTensor[], dtype: FloatDtype): TensorToWrite[] {
  return tensors.map((tensor) => ({
    ...tensor,
    dtype,
    async *chunks() {
      for (const part of transfers(tensor)) yield (await read(part)) as Float32Array;
    },
  }));
}

/** The bytes of a safetensors file. */
export function saveTensors(
  tensors: readonly NamedTensor[],
  dtype: FloatDtype = "F32",
  metadata: Record<string, string> = {},
): AsyncIterable<Uint8Array> {
  return writeSafetensors(tensorsToWrite(tensors, dtype), { format: "pt", ...metadata });
}

/** The initial values of a `frozen` f32 weight that has not been used yet, or of a slice of one. It needs no GPU. */
export function initialValues({ region: { storage, offset, size } }: Tensor): Float32Array {
  const values = (storage as Persistent).initializers.get(0) as () => Float32Array;
  return values().subarray(offset, offset + size);
}
