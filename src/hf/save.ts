// Saving a loaded model, like save_pretrained: as a folder that transformers loads, or with a LoRA adapter as one that
// PEFT loads. Merging adds the adapter's update, scale * B A, to the base's weights, which stream from their file.

import { z } from "zod";
import { read } from "../autograd/run.ts";
import { InputError } from "../errors.ts";
import type { Host } from "../host.ts";
import { type FolderContent, writeFolder } from "../io/folders.ts";
import type { Watch } from "../io/progress.ts";
import { type FloatDtype, type SafetensorsFile, type TensorToWrite, writeSafetensors } from "../io/safetensors.ts";
import { joinPath } from "../io/store.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";
import { givenOptions, optionsOf, TYPES } from "../runs/config/options.ts";
import { type CausalLM, floatDtype } from "./causal-lm.ts";
import { matchWeights } from "./match-weights.ts";
import { loraScale } from "./peft.ts";
import { namedWeights } from "./weight-names.ts";
import { rowsOf } from "./weights.ts";

export interface SaveOptions {
  /** The type of the weights. Default: f32. */
  dtype?: "f32" | "f16" | "bf16";
  /** Merges the LoRA adapter into the base's weights, which gives a model that transformers loads alone. */
  merged?: boolean;
}

const SAVE_SCHEMA = z.object({
  dtype: optionsOf("Saving")(TYPES.floatType, undefined, "The type of the weights"),
  merged: optionsOf("Saving")(TYPES.flag, undefined, "Merges the LoRA adapter into the base's weights"),
});

/** The weights are read from the GPU as the content is read. The model must have come from weight files. */
export async function savedContent(model: CausalLM, options: SaveOptions = {}): Promise<FolderContent> {
  const { dtype = "f32", merged } = givenOptions(SAVE_SCHEMA, options);
  // Frozen weights may be quantized on the GPU, so they come from their file.
  const isFromFile = model.adapters ? merged : model.parameters().length === 0;
  if (!isFromFile) return model.files(floatDtype(dtype), model.source.origin ?? model.source.name);
  return mergedContent(model, floatDtype(dtype), ({ pieces }) => read(pieces[0]) as Promise<Float32Array>);
}

/** The same in memory. A file in a subfolder has its path as its name. */
export async function savedFiles(model: CausalLM, options?: SaveOptions): Promise<File[]> {
  return filesOf(await savedContent(model, options));
}

export async function filesOf(folder: FolderContent): Promise<File[]> {
  const files: File[] = [];
  for (const [name, content] of Object.entries(folder)) {
    const parts: Blob[] = [];
    for await (const part of typeof content === "string" ? [content] : content)
      parts.push(new Blob([part as BlobPart]));
    files.push(new File(parts, name));
  }
  return files;
}

/** The folder may hold an earlier save of the same files. Any other would be mixed up with them, so it is refused. */
export async function saveModel(
  { store, absolute = (path) => path, replaceFolder }: Pick<Host, "store" | "absolute" | "replaceFolder">,
  model: CausalLM,
  folder: string,
  options?: SaveOptions,
  extra: FolderContent = {},
): Promise<void> {
  if (typeof folder !== "string" || folder === "") throw new InputError("save needs the path of a folder.");
  const content = { ...(await savedContent(model, options)), ...extra };
  const kind = await store.kind(folder);
  if (!kind) return replaceFolder?.(folder, content) ?? writeFolder(store, folder.replace(/[/\\]+$/, ""), content);
  const refuse = (problem: string): never => {
    throw new InputError(`${folder} ${problem}. Save to another folder.`);
  };
  if (kind === "file") refuse("is a file");
  if (absolute(folder) === model.source.origin && (model.adapters || model.parameters().length === 0))
    refuse("holds the frozen weights that this model reads");
  const own = Object.keys(content).map((name) => name.split("/")[0]);
  const other = (await store.list(folder)).find((name) => !name.startsWith(".") && !own.includes(name));
  if (other) refuse(`holds ${other}, which is no file of this model`);
  if (replaceFolder) return replaceFolder(folder, content);
  // It may be someone's working directory or repository, so it is filled, not replaced.
  for (const [name, each] of Object.entries(content)) await store.write(joinPath(folder, name), each);
}

export type ReadFactor = (factor: NamedTensor) => Promise<Float32Array>;

/** A plain Hugging Face folder, from the base's file. `readFactor` gives the values of a LoRA matrix. */
export async function mergedContent(
  model: CausalLM,
  dtype: FloatDtype,
  readFactor: ReadFactor,
  watch: Watch = {},
): Promise<FolderContent> {
  return model.baseFiles(dtype, writeSafetensors(await mergedTensors(model, dtype, readFactor, watch)));
}

/** The weights in the order of `namedWeights`. */
export async function mergedTensors(
  model: CausalLM,
  dtype: FloatDtype,
  readFactor: ReadFactor,
  watch: Watch = {},
): Promise<TensorToWrite[]> {
  const file = model.source.weights as SafetensorsFile;
  const stored = await matchWeights(model.decoder, file);
  return namedWeights(model.decoder).map(({ name, shape }, index) => ({
    name,
    shape,
    dtype,
    async *chunks(): AsyncIterable<Float32Array> {
      watch.onProgress?.({ what: "Writing tensors", done: index, total: stored.length });
      const [, width = 1] = shape;
      const merge = await loraMerger(model, name, readFactor);
      let row = 0;
      for await (const values of rowsOf(file, stored[index])) {
        watch.signal?.throwIfAborted();
        merge?.(values, row, width);
        row += values.length / width;
        yield values;
      }
    },
  }));
}

/** A function that adds scale * B A to some rows of the weight, if it has a LoRA adapter. */
async function loraMerger({ adapters, decoder }: CausalLM, weight: string, readFactor: ReadFactor) {
  const pair = adapters?.adapted.indexOf(weight) ?? -1;
  if (!adapters || pair < 0) return undefined;
  const [a, b] = [await readFactor(adapters.tensors[2 * pair]), await readFactor(adapters.tensors[2 * pair + 1])];
  const [{ rank }, scale] = [adapters.config, loraScale(adapters.config)];
  const [inputs, outputs] = [a.length / rank, b.length / rank];
  // Both factors are laid out with the rank first. For a weight that is stored transposed, they swap.
  const bByRank = b.map((_, at) => b[(at % outputs) * rank + Math.floor(at / outputs)]);
  const [left, height, right] = decoder.config.names.transposed ? [a, inputs, bByRank] : [bByRank, outputs, a];
  return (values: Float32Array, firstRow: number, width: number): void => {
    const change = new Float64Array(width);
    for (let row = 0; row < values.length / width; row++) {
      change.fill(0);
      for (let r = 0; r < rank; r++) {
        const factor = scale * left[r * height + firstRow + row];
        for (let column = 0; column < width; column++) change[column] += factor * right[r * width + column];
      }
      for (let column = 0; column < width; column++) values[row * width + column] += change[column];
    }
  };
}
