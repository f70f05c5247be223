// The trainer knows files by path. Those that the user picked are mounted in the store, without a copy, for as
// long as a call needs them.

import { pathOf } from "../data/datasets/files.ts";
import { InputError } from "../errors.ts";
import type { MemoryStore } from "../io/memory-store.ts";
import { blobSource, joinPath } from "../io/store.ts";
import { TYPES } from "../runs/config/options.ts";
import { nameOfBlob } from "../runs/data-files.ts";
import { isImageName } from "../vision/rows/names.ts";
import { PICKED } from "./store.ts";

/** One file, or the files of a folder. */
export type Picked = File | readonly File[] | FileList;

const SOUND = /\.(wav|flac|mp3|og[ga]|opus)$/i;

let mounts = 0;

/** The same options with paths in place of files, until `release`. What is not a file is left for the schema to judge. */
export function withPicked(
  store: Pick<MemoryStore, "mount" | "remove">,
  options: object,
): { options: object; release(): Promise<void> } {
  const root = `${PICKED}/${++mounts}`;
  const mounted: Record<string, unknown> = { ...options };
  const mount = (folder: string, name: string, file: Blob): string => {
    store.mount(joinPath(folder, name), blobSource(name, file));
    return joinPath(folder, name);
  };

  for (const key of ["model", "adapter", "refModel", "tokenizer", "chatTemplate"]) {
    const [value, folder] = [mounted[key], joinPath(root, key)];
    if (value instanceof File) mounted[key] = mount(folder, value.name, value);
    else if (Array.isArray(value)) {
      if (value.length === 0 || !value.every((file) => file instanceof File)) {
        throw new InputError(`As a list, "${key}" must hold the files of its folder, and at least one.`);
      }
      // A folder picker gives "folder/config.json", and a file picker only a name.
      for (const file of value) mount(folder, file.webkitRelativePath.replace(/^[^/]*\//, "") || file.name, file);
      mounted[key] = folder;
    }
  }

  for (const key of ["trainData", "valData"]) {
    const taken = new Set<string>();
    // The schema turns rows into a file, which is then mounted like the others.
    const inputs = TYPES.files.schema.safeParse(mounted[key]).data;
    if (!inputs) continue;
    // Rows find their clips and images among the files that came with them, so those stay as they are.
    const names = inputs.flatMap((input) => (input instanceof Blob ? nameOfBlob(input) : []));
    if (mounted.task === "asr" || names.some((name) => SOUND.test(name) || isImageName(name))) continue;
    mounted[key] = [...new Set(inputs)].map((input, index) => {
      if (!(input instanceof Blob)) return input;
      // A file keeps its folders, since one named "test" holds it out.
      const path = pathOf(input) || nameOfBlob(input);
      const name = taken.has(path) ? `${index + 1}/${path}` : path;
      taken.add(name);
      return mount(joinPath(root, key), name, input);
    });
  }
  return { options: mounted, release: () => store.remove(root) };
}
