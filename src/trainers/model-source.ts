// From what the user gave as `--model` to a config, a tokenizer and, unless they are fresh, weights. Nothing here
// touches the GPU.

import { byteTokenizer, loadTokenizer, type Tokenizer } from "../data/tokenizer.ts";
import { InputError } from "../errors.ts";
import { Checksum } from "../formats/checksum.ts";
import { type DecoderConfig, parseModelConfig } from "../formats/model-config.ts";
import type { FloatDtype, SafetensorsFile } from "../formats/safetensors.ts";
import { joinPath, type Store } from "../formats/store.ts";
import { isJsonObject, jsonText, readJson } from "../formats/text.ts";
import { openWeightFiles } from "../formats/weight-files.ts";
import { PRESETS, presetConfig } from "../models/presets.ts";
import { modelFolderOf } from "./run-folder.ts";

type Json = Record<string, unknown>;

export interface ModelSource {
  /** What errors call the config. */
  readonly name: string;
  /** config.json. A preset's lacks the vocabulary and the context. */
  readonly json: Json;
  readonly generation: Json;
  readonly weights: SafetensorsFile | undefined;
  readonly tokenizer: Tokenizer | undefined;
}

export async function openModelSource(store: Store, model: string, tokenizerPath?: string): Promise<ModelSource> {
  const chosen = tokenizerPath === undefined ? undefined : await openTokenizer(store, tokenizerPath);
  const kind = await store.kind(model);
  const preset = presetConfig(model);
  // A preset's name wins over a folder of that name, which can be written as ./tiny.
  if (preset) return { name: model, json: preset, generation: {}, weights: undefined, tokenizer: chosen };
  if (!kind) {
    throw new InputError(`${model}: no such file or folder, and no such preset (${Object.keys(PRESETS).join(", ")}).`);
  }
  if (kind === "file") {
    if (!/\.json$/i.test(model))
      throw new InputError(`${model} is a file. As --model, give its folder, or a config.json.`);
    return { name: model, json: await readObject(store, model), generation: {}, weights: undefined, tokenizer: chosen };
  }

  const folder = await modelFolderOf(store, model);
  const names = await store.list(folder);
  if (!names.includes("config.json"))
    throw new InputError(`${model} has no config.json, so it is not a model's folder.`);
  const name = joinPath(folder, "config.json");
  const weights = await openWeightFiles(store, folder);
  if (!weights && names.includes("generation_config.json")) {
    throw new InputError(`${folder} is a saved model without its model.safetensors. For fresh weights, give ${name}.`);
  }
  return {
    name,
    json: await readObject(store, name),
    generation: names.includes("generation_config.json")
      ? await readObject(store, joinPath(folder, "generation_config.json"))
      : {},
    weights,
    tokenizer: chosen ?? (names.includes("tokenizer.json") ? await loadTokenizer(store, folder) : undefined),
  };
}

export function openTokenizer(store: Store, path: string): Promise<Tokenizer> {
  return path === "bytes" ? Promise.resolve(byteTokenizer()) : loadTokenizer(store, path);
}

async function readObject(store: Store, path: string): Promise<Json> {
  const json = await readJson(await store.open(path));
  if (isJsonObject(json)) return json;
  throw new InputError(`${path} must hold a JSON object.`);
}

export function configOf({ json, name }: ModelSource): DecoderConfig {
  return parseModelConfig(json, name);
}

/** The tokens at which generation ends. */
export function stopIdsOf({ json, generation, tokenizer }: ModelSource): number[] {
  const ids = [generation.eos_token_id ?? json.eos_token_id, tokenizer?.eosId].flat();
  return [...new Set(ids.filter((id) => typeof id === "number"))];
}

/** Everything but the weights that a model's folder holds, by name. */
export function folderFiles(source: ModelSource, dtype: FloatDtype): Record<string, string> {
  const { torch_dtype: _, ...json } = source.json;
  const type = { F32: "float32", F16: "float16", BF16: "bfloat16" }[dtype];
  const stopIds = stopIdsOf(source);
  // Without this key transformers would take the model's defaults for its end and start tokens.
  const { _from_model_config: __, ...generation } = source.generation;
  return {
    ...source.tokenizer?.files,
    "config.json": jsonText({ ...json, dtype: type, torch_dtype: type }),
    "generation_config.json": jsonText({
      bos_token_id: json.bos_token_id ?? undefined,
      ...generation,
      eos_token_id: stopIds.length > 1 ? stopIds : stopIds[0],
    }),
  };
}

/** Covers the architecture, the tokenizer and the start of each weight. */
export async function fingerprintOf(source: ModelSource): Promise<string> {
  const checksum = new Checksum().update(JSON.stringify(configOf(source)));
  checksum.update(source.tokenizer?.files["tokenizer.json"] ?? "");
  for (const [name, { shape, dtype }] of [...(source.weights?.tensors ?? [])].sort(([a], [b]) => (a < b ? -1 : 1))) {
    const size = shape.reduce((product, length) => product * length, 1);
    if (/^B?F(16|32)$/.test(dtype))
      checksum.update((await source.weights?.readFloats(name, 0, Math.min(size, 256))) ?? "");
  }
  return checksum.hex();
}
