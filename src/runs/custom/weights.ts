// Any module's weights by name, and their way to and from a safetensors file.

import { Tensor } from "../../autograd/tensor.ts";
import { InputError } from "../../errors.ts";
import type { Region } from "../../gpu/storage.ts";
import { checkTensors, loadTensors, saveTensors } from "../../hf/weights.ts";
import { openSafetensors } from "../../io/safetensors.ts";
import { type ByteSource, blobSource } from "../../io/store.ts";
import { Embedding } from "../../nn/layers.ts";
import { Module } from "../../nn/module.ts";
import type { NamedTensor } from "../../nn/named-tensor.ts";

/** Each tensor that a module holds, under the path of properties that leads to it, as in "layers.0.weight". */
export function tensorsByPath(value: unknown, path: string[] = [], visited = new Set<unknown>()): NamedTensor[] {
  if (visited.has(value)) return [];
  visited.add(value);
  if (value instanceof Tensor) return [{ name: path.join("."), shape: value.shape, pieces: [value] }];
  const holds = value instanceof Module || Array.isArray(value) || value?.constructor === Object;
  if (!holds) return [];
  return Object.entries(value as object).flatMap(([key, child]) => {
    if (!(value instanceof Embedding && key === "shards")) return tensorsByPath(child, [...path, key], visited);
    // How a table is split depends on the GPU's limits, and a file must not.
    const shape = [value.shards.reduce((rows, { shape }) => rows + shape[0], 0), value.shards[0].shape[1]];
    return [{ name: [...path, "weight"].join("."), shape, pieces: value.shards }];
  });
}

export function holds({ pieces }: NamedTensor, { storage, offset, size }: Region): boolean {
  return pieces.some(
    ({ region }) =>
      region.storage === storage && region.offset <= offset && offset + size <= region.offset + region.size,
  );
}

/** Those that live on the GPU. One that is tied to another, or is a slice of another, is listed once. */
export function weightsOf(module: Module): NamedTensor[] {
  const all = tensorsByPath(module).filter(({ pieces }) => pieces[0].region.storage.kind === "persistent");
  const covers = (a: NamedTensor, b: NamedTensor): boolean => b.pieces.every(({ region }) => holds(a, region));
  return all.filter(
    (own, at) => !all.some((other, index) => index !== at && covers(other, own) && (index < at || !covers(own, other))),
  );
}

export async function writeWeights(module: Module): Promise<Blob> {
  const weights = weightsOf(module);
  const unnamed = module.parameters().find(({ region }) => !weights.some((weight) => holds(weight, region)));
  if (unnamed) {
    throw new InputError(
      `saveWeights: the parameter ${unnamed} is in none of the model's properties, so it has no name to be saved ` +
        "under. Private fields and Maps are not searched.",
    );
  }
  const quantized = weights.find(({ pieces }) => !["f32", "f16", "bf16"].includes(pieces[0].dtype));
  if (quantized) {
    throw new InputError(
      `saveWeights: "${quantized.name}" is quantized, so it would not load back exactly. ` +
        "Save a pretrained model with its own save() or files(), and your other modules by themselves.",
    );
  }
  const parts: Blob[] = [];
  for await (const chunk of saveTensors(weights)) parts.push(new Blob([chunk as BlobPart]));
  return new Blob(parts);
}

/** No weight changes unless the file's names and shapes all fit. */
export async function readWeights(module: Module, from: ByteSource | Blob, signal?: AbortSignal): Promise<void> {
  const source = from instanceof Blob ? blobSource((from as File).name || "The weights file", from) : from;
  const [file, weights] = [await openSafetensors(source), weightsOf(module)];
  checkTensors(weights, file, undefined, "the model");
  await loadTensors(weights, file, signal);
}
