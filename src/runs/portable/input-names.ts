// The inputs that a run's settings name: where each one is, and how run.json records it.

import { isFetched } from "../../hf/model-source.ts";
import { presetConfig } from "../../hf/presets.ts";
import type { Host } from "../../host.ts";
import { remoteName } from "../../io/hub/data-names.ts";
import { joinPath, type Store } from "../../io/store.ts";
import { BUILT_IN_TEXT, type Settings } from "../config/config.ts";
import { BASE_FOLDER, INPUTS_FOLDER } from "../folder/run-folder.ts";

/** The settings that name files. */
export const INPUT_KEYS = [
  "model",
  "adapter",
  "refModel",
  "tokenizer",
  "chatTemplate",
  "trainData",
  "valData",
] as const;
export type InputKey = (typeof INPUT_KEYS)[number];

export function namesOf(config: Partial<Settings>, key: InputKey): string[] {
  return [config[key] ?? []].flat().filter((name) => typeof name === "string");
}

export function isData(key: InputKey): boolean {
  return key === "trainData" || key === "valData";
}

/** A URL's data may change or expire, so it is copied as a file is. The Hub keeps every commit. */
export async function isWebData(host: Host, key: InputKey, name: string): Promise<boolean> {
  return isData(key) && /^http/.test((await remoteName(host, name)) ?? "");
}

/** "built in" needs no file. "remote" is a Hub id or a URL. */
export async function placeOf(host: Host, key: InputKey, name: string): Promise<"built in" | "remote" | "store"> {
  if (isData(key)) return name === BUILT_IN_TEXT ? "built in" : (await remoteName(host, name)) ? "remote" : "store";
  // A bare word that is no file names one of the model's templates.
  if (key === "chatTemplate") return /^[\w-]+$/.test(name) && !(await host.store.kind(name)) ? "built in" : "store";
  if (key === "tokenizer" ? name === "bytes" : presetConfig(name)) return "built in";
  if (
    key === "model" &&
    name.startsWith("conformer-") &&
    (await import("../../speech/model/presets.ts")).speechPreset(name)
  )
    return "built in";
  return (await isFetched(host, name)) ? "remote" : "store";
}

/** Whether a path of run.json stays inside the run folder. */
export function isCarried(path: string): boolean {
  return path.startsWith("./") && !path.split(/[/\\]/).some((part) => /^\.[. ]+$/.test(part));
}

/** Whether it leads to one of the run's own copies. The user's files beside them are no part of the run. */
export function isCopy(path: string): boolean {
  return isCarried(path) && [INPUTS_FOLDER, BASE_FOLDER].includes(path.split("/")[1]);
}

/** A path as run.json holds it: from the run folder if it lies inside, and otherwise absolute. */
export function recordedPath(
  { absolute = (path) => path.replace(/^(\.\/)+/, "") }: Host,
  run: string,
  path: string,
): string {
  const [root, whole] = [absolute(run).replace(/[/\\]+$/, ""), absolute(path)];
  const inside = whole.startsWith(root) && /[/\\]/.test(whole.charAt(root.length));
  return inside ? `.${whole.slice(root.length).replaceAll("\\", "/")}` : whole;
}

/** The files below a folder, by their paths within it. Hidden ones are being written or removed, and are left out. */
export async function filesUnder(store: Store, root: string, folder = ""): Promise<string[]> {
  const files: string[][] = [];
  for (const entry of await store.list(joinPath(root, folder))) {
    if (entry.startsWith(".")) continue;
    const name = joinPath(folder, entry);
    files.push((await store.kind(joinPath(root, name))) === "folder" ? await filesUnder(store, root, name) : [name]);
  }
  return files.flat();
}
