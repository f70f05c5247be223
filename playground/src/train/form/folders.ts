// The files of a picked or dropped folder, each named by its path. The page loads this when it is given one.

import { findFiles, findSplits } from "../../../../src/data/index.ts";
import { blobSource, MemoryStore } from "../../../../src/io/index.ts";
import { isImageName } from "../../../../src/vision/index.ts";

/** As the runner reads a folder: in the order of the names, without hidden files, and never a test split. */
export async function dataIn(given: readonly (File | FileSystemEntry)[]): Promise<File[]> {
  const files = new Map((await Promise.all(given.map(filesOf))).flat().map((file) => [file.name, file]));
  const store = new MemoryStore();
  for (const [name, file] of files) store.mount(name, blobSource(name, file));
  const found: string[][] = [];
  for (const top of await store.list("")) {
    const names = await findFiles(store, top, () => true);
    // Beside images, a run finds the splits itself.
    found.push(names.some(isImageName) || files.has(top) ? names : (await findSplits(store, [top])).train);
  }
  return found.flat().flatMap((name) => files.get(name) ?? []);
}

async function filesOf(entry: File | FileSystemEntry): Promise<File[]> {
  if (entry instanceof File) return [named(entry, entry.webkitRelativePath)];
  if (entry.isFile) {
    const file = await new Promise<File>((resolve, reject) => (entry as FileSystemFileEntry).file(resolve, reject));
    return [named(file, entry.fullPath.slice(1))];
  }
  const reader = (entry as FileSystemDirectoryEntry).createReader();
  const files: File[][] = [];
  // Each call gives only the next hundred or so.
  for (;;) {
    const some = await new Promise<FileSystemEntry[]>((resolve, reject) => reader.readEntries(resolve, reject));
    if (some.length === 0) return files.flat();
    files.push(...(await Promise.all(some.map(filesOf))));
  }
}

/** This copies no bytes. */
function named(file: File, path: string): File {
  return new File([file], path, { type: file.type });
}
