// The small JSON files of a model's folder: its configs, and the index of its shards.

import { InputError } from "../errors.ts";
import { MAX_CONFIG_BYTES } from "../limits.ts";
import { Float, jsonDumps } from "./records/values.ts";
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

/**
 * A config's text. JSON.stringify would turn 1.0 into 1, which transformers refuses where it wants a float. So a number
 * keeps the form that it has in `written`, the config that `jsonLoads` read.
 */
export function configTextOf(config: Record<string, unknown>, written: unknown): string {
  function withFloats(value: unknown, old: unknown): unknown {
    if (old instanceof Float) return value === Number(old) ? old : value;
    if (Array.isArray(value)) return value.map((item, i) => withFloats(item, Object(old)[i]));
    if (!isJsonObject(value)) return value;
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, withFloats(item, Object(old)[key])]));
  }
  return `${jsonDumps(withFloats(config, written), { indent: "  " })}\n`;
}

export function checkConfigSize(name: string, size: number): void {
  if (size <= MAX_CONFIG_BYTES) return;
  throw new InputError(`${name} is over the limit of ${MAX_CONFIG_BYTES} bytes for a config or a list of files.`);
}
