// Saves and loads the weights of any module, as a safetensors file in memory. The code for the format is loaded on first
// use, so that "shadergrad" stays small.

import { checkArguments } from "../arguments.ts";
import { InputError } from "../errors.ts";
import { Module } from "../nn/module.ts";

/** A safetensors file with each weight in f32, under its path in the model, as in "layers.0.weight". */
export async function saveWeights(model: Module): Promise<Blob> {
  if (!(model instanceof Module) || arguments.length > 1) {
    throw new InputError("saveWeights takes only an nn.Module, and returns a Blob for you to store.");
  }
  const { writeWeights } = await import("../runs/custom/weights.ts");
  return writeWeights(model);
}

/** Like a strict `load_state_dict`: the safetensors file must hold exactly the model's weights, in their shapes. */
export async function loadWeights(model: Module, file: Blob | ArrayBuffer | Uint8Array): Promise<void> {
  checkArguments("loadWeights", arguments);
  const isFile = file instanceof Blob || file instanceof ArrayBuffer || ArrayBuffer.isView(file);
  if (!(model instanceof Module && isFile)) {
    throw new InputError('loadWeights needs an nn.Module, and a Blob or bytes. For a path, use "shadergrad/node".');
  }
  const { readWeights } = await import("../runs/custom/weights.ts");
  await readWeights(model, file instanceof Blob ? file : new Blob([file as BlobPart]));
}
