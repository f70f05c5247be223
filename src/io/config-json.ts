// The small JSON files of a model's folder: its configs, and the index of its shards.

import { InputError } from "../errors.ts";
import { MAX_CONFIG_BYTES } from "../limits.ts";
import type { ByteSource } from "./store.ts";
import { isJsonObject, parseJson, readText } from "./text.ts";

export async function readConfig(source: ByteSource): Promise<Record<string, unknown>> {
  checkConfigSize(source.name, source.size);
  const text = await readText(source);
  checkConfigSize(source.name, text.length); // It may have been gzip.
  const json = parseJson(source.name, text);
  if (isJsonObject(json)) return json;
  throw new InputError(`${source.name} must hold a JSON object.`);
}

export function checkConfigSize(name: string, size: number): void {
  if (size <= MAX_CONFIG_BYTES) return;
  throw new InputError(`${name} is over the limit of ${MAX_CONFIG_BYTES} bytes for a config or a list of files.`);
}
