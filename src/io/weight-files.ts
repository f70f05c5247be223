// The weights of a Hugging Face folder: one safetensors file, or several and an index.

import { InputError } from "../errors.ts";
import { readConfig } from "./config-json.ts";
import { openSafetensors, type SafetensorsFile } from "./safetensors.ts";
import { joinPath, type Store } from "./store.ts";
import { isJsonObject } from "./text.ts";

export const ADAPTER_CONFIG_FILE = "adapter_config.json";
export const ADAPTER_WEIGHTS_FILE = "adapter_model.safetensors";
export const WEIGHTS_FILE = "model.safetensors";
/** Where transformers 5 and 4 keep the settings of an audio or image processor. */
export const PROCESSOR_FILES = ["processor_config.json", "preprocessor_config.json"];
export const TEMPLATE_FILE = "chat_template.jinja";
export const INDEX_FILE = "model.safetensors.index.json";
const SHARD_NAME = /^[^/\\:\p{Cc}]{1,200}\.safetensors$/u;

/** Undefined if the folder has no weights at all. */
export async function openWeightFiles(store: Store, folder: string): Promise<SafetensorsFile | undefined> {
  const names = await store.list(folder);
  if (names.includes(WEIGHTS_FILE)) return openSafetensors(await store.open(joinPath(folder, WEIGHTS_FILE)));
  if (names.includes(INDEX_FILE)) return openShards(store, folder);
  // Starting from random weights here would look like success.
  const other = names.find((name) =>
    /\.(safetensors|gguf|onnx|h5|msgpack|pth?|ckpt)$|^pytorch_model.*\.bin$/.test(name),
  );
  if (!other) return undefined;
  throw new InputError(
    `${folder} has ${other}, but no ${WEIGHTS_FILE} or ${INDEX_FILE}.\n` +
      "Load the model in transformers and call save_pretrained, which writes them.",
  );
}

async function openShards(store: Store, folder: string): Promise<SafetensorsFile> {
  const index = await store.open(joinPath(folder, INDEX_FILE));
  const fileOf = new Map<string, SafetensorsFile>();
  for (const name of shardNames(await readConfig(index), index.name)) {
    const shard = await openSafetensors(await store.open(joinPath(folder, name)));
    for (const tensor of shard.tensors.keys()) {
      if (fileOf.has(tensor)) throw new InputError(`${folder}: the tensor "${tensor}" is in two shards.`);
      fileOf.set(tensor, shard);
    }
  }
  return {
    name: folder,
    metadata: {},
    tensors: new Map([...new Set(fileOf.values())].flatMap((shard) => [...shard.tensors])),
    readFloats(name, start, count) {
      const shard = fileOf.get(name);
      if (!shard) throw new InputError(`${folder} has no tensor "${name}".`);
      return shard.readFloats(name, start, count);
    },
  };
}

/** The files that an index names. Each must be a plain name, so that none lies outside the folder. */
export function shardNames(index: unknown, where: string): string[] {
  const map = isJsonObject(index) ? index.weight_map : undefined;
  const names = [...new Set(isJsonObject(map) ? Object.values(map) : [])];
  if (names.length > 0 && names.every((name) => typeof name === "string" && SHARD_NAME.test(name))) {
    return names as string[];
  }
  throw new InputError(`${where}: "weight_map" must map tensors to safetensors files in the same folder.`);
}

/** Every file that is read besides the weights. */
export const TEXT_FILES = [
  "config.json",
  "generation_config.json",
  "tokenizer.json",
  "tokenizer_config.json",
  "special_tokens_map.json",
  "added_tokens.json",
  "chat_template.jinja",
  "chat_template.json",
  ADAPTER_CONFIG_FILE,
  ...PROCESSOR_FILES,
];
