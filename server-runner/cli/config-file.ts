// Reads a config file of settings, in YAML or JSON.

import type { z } from "zod";
import { InputError } from "../../src/errors.ts";
import { BACKSLASHES, isJsonObject, loadYamlReader } from "../../src/io/index.ts";
import { MAX_CONFIG_BYTES } from "../../src/limits.ts";
import { describeOptions, flagOf, givenOptions } from "../../src/runs/index.ts";
import { FileStore } from "../host/file-store.ts";

/** The settings that a file gives, under the schema's keys and with checked values. */
export async function readConfig<S extends z.ZodObject>(schema: S, path: string): Promise<Partial<z.output<S>>> {
  const settings = givenOptions(schema, await readConfigFile(path), path);
  checkPaths(schema, settings, path);
  return settings;
}

export function checkPaths(schema: z.ZodObject, settings: Record<string, unknown>, path: string): void {
  for (const { key, placeholder } of describeOptions(schema)) {
    if (!placeholder.includes("PATH")) continue;
    // "runs\new" would be a folder with a line break in its name. YAML's \L and \P are line breaks too.
    const broken = [settings[key]].flat().find((value) => /[\p{Cc}\p{Zl}\p{Zp}]/u.test(String(value)));
    if (broken === undefined) continue;
    throw new InputError(`${path}: ${flagOf(key)} has a control character: ${JSON.stringify(broken)}. ${BACKSLASHES}.`);
  }
}

/** Values stay text, as those of flags do, so YAML never takes the folder `007` for the number 7. */
export async function readConfigFile(path: string): Promise<Record<string, unknown>> {
  const { readYaml } = await loadYamlReader();
  const settings = await readYaml(await new FileStore().open(path), MAX_CONFIG_BYTES, "text");
  if (isJsonObject(settings)) return settings;
  throw new InputError(`${path} holds no settings. Write one on each line, as in "max_steps: 100".`);
}
