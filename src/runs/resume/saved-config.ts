// A run's settings to and from run.json.

import { InputError } from "../../errors.ts";
import { AS_IN_RELEASE_1 } from "../../io/encodings.ts";
import { joinPath } from "../../io/store.ts";
import type { Settings } from "../config/config.ts";
import { givenOptions, snakeCase } from "../config/options.ts";
import { RUN_SCHEMA } from "../config/schema.ts";
import { RELEASE } from "../folder/format.ts";
import { RUN_FILE, type RunRecord } from "../folder/run-folder.ts";
import { INPUT_KEYS, namesOf } from "../portable/input-names.ts";

/** A run reads its files as it always has. Before `encoding` was recorded, that was by a guess. */
export function encodingIn({ own_task, config }: RunRecord): { encoding?: string } {
  return own_task === undefined || config.encoding ? { encoding: String(config.encoding ?? AS_IN_RELEASE_1) } : {};
}

/** The settings as run.json spells them. One that it lacks is newer than the run, so its default must change nothing. */
export function recordedConfig(record: RunRecord, folder: string): Settings {
  const { release = RELEASE } = record;
  try {
    return RUN_SCHEMA.parse(
      givenOptions(RUN_SCHEMA, { ...record.config, ...encodingIn(record) }, joinPath(folder, RUN_FILE)),
    );
  } catch (error) {
    if (!(error instanceof InputError) || release === RELEASE) throw error;
    throw new InputError(
      `${error.message}\nThe run comes from shadergrad ${release}, and this is ${RELEASE}. Upgrade it.`,
    );
  }
}

/** The same, with paths that lead to where the folder is now. */
export function savedConfig(record: RunRecord, folder: string): Settings {
  const config = recordedConfig(record, folder);
  const resolved = INPUT_KEYS.filter((key) => config[key]).map((key) => {
    const paths = namesOf(config, key).map((path) => (path.startsWith("./") ? joinPath(folder, path.slice(2)) : path));
    return [key, Array.isArray(config[key]) ? paths : paths[0]];
  });
  return { ...config, ...Object.fromEntries(resolved) };
}

/** Without the settings that hold for one start only. */
export function configEntries({
  out,
  resume,
  profile,
  selfTest,
  gpuMemory,
  ...config
}: Partial<Settings>): RunRecord["config"] {
  return Object.fromEntries(Object.entries(config).map(([key, value]) => [snakeCase(key), value]));
}
