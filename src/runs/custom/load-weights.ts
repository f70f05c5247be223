// Gives a module the weights that a run saved.

import { InputError } from "../../errors.ts";
import { joinPath, type Store } from "../../io/store.ts";
import { WEIGHTS_FILE } from "../../io/weight-files.ts";
import { Module } from "../../nn/module.ts";
import { modelFolderOf } from "../folder/run-folder.ts";
import { readWeights } from "./weights.ts";

/** `path` is a safetensors file, its folder, or a run folder. */
export async function loadWeightsOn(store: Store, module: Module, path: string, signal?: AbortSignal): Promise<void> {
  if (!(module instanceof Module)) throw new InputError("loadWeights needs an nn.Module, and then a path.");
  const isFolder = (await store.kind(path)) === "folder";
  const source = await store.open(isFolder ? joinPath(await modelFolderOf(store, path), WEIGHTS_FILE) : path);
  await readWeights(module, source, signal);
}
