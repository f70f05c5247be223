// Which files are copied when a model or a run's input travels, and under what names.

import { namedTemplateFiles } from "../../data/tokenizers/tokenizer.ts";
import { type ByteSource, joinPath, type Store } from "../../io/store.ts";
import { TEXT_FILES } from "../../io/weight-files.ts";
import { OPTIMIZER_FILE } from "./checkpoints.ts";

/** The files behind a setting, to be copied into one folder. */
export interface InputCopy {
  readonly key: "model" | "adapter" | "refModel" | "tokenizer" | "chatTemplate";
  /** Where they are now. Nothing is copied of what is built in, remote or already in the run. */
  readonly from: string;
  /** In the run folder. Default: inputs/KEY. */
  readonly folder?: string;
  files(): Promise<[name: string, file: ByteSource][]>;
  /** The file that the setting then names, unless it names the folder. */
  readonly entry?: string;
}

export function openFiles(store: Store, folder: string, names: readonly string[]): Promise<[string, ByteSource][]> {
  return Promise.all(names.map(async (name) => [name, await store.open(joinPath(folder, name))]));
}

/** What loading reads of a model's folder. A checkpoint has more. */
export async function modelFilesIn(store: Store, folder: string): Promise<string[]> {
  const isWeights = (name: string): boolean => /^[^.].*\.safetensors(\.index\.json)?$/.test(name);
  const names = (await store.list(folder)).filter(
    (name) => TEXT_FILES.includes(name) || (isWeights(name) && name !== OPTIMIZER_FILE),
  );
  return [...names, ...(await namedTemplateFiles(store, folder))];
}

/** The last part of a path, in letters that every file system, zip tool and shell takes as they are. */
export function portableName(path: string): string {
  const name = path.replace(/^.*[/\\]/s, "").replace(/[^\w.-]+|^[.-]|\.$/g, "_");
  return name.slice(-120).replace(/^[.-]/, "_") || "_";
}
