// Which files are copied when a model or a run's input travels, and under what names.

import { TEXT_FILES } from "../../io/hub/sources.ts";
import type { Store } from "../../io/store.ts";
import { OPTIMIZER_FILE } from "./checkpoints.ts";

/** The files that stand for a setting, to be copied into one folder. */
export interface InputCopy {
  readonly key: "model" | "tokenizer";
  readonly from: string;
  readonly files: [name: string, path: string][];
  /** The file that the setting then names, unless it names the folder. */
  readonly entry?: string;
}

/** What loading reads of a model's folder. A checkpoint has more. */
export async function modelFilesIn(store: Store, folder: string): Promise<string[]> {
  const isWeights = (name: string): boolean => /^[^.].*\.safetensors(\.index\.json)?$/.test(name);
  return (await store.list(folder)).filter(
    (name) => TEXT_FILES.includes(name) || (isWeights(name) && name !== OPTIMIZER_FILE),
  );
}

/** The last part of a path, in letters that every file system, zip tool and shell takes as they are. */
export function portableName(path: string): string {
  const name = path.replace(/^.*[/\\]/s, "").replace(/[^\w.-]+|^[.-]|\.$/g, "_");
  return name.slice(-120).replace(/^[.-]/, "_") || "_";
}
