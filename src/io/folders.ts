// Writes a folder atomically: under a hidden name, which is renamed once it is complete.

import { joinPath, type Store } from "./store.ts";

export type FolderContent = Record<string, string | AsyncIterable<Uint8Array>>;

/** Puts a folder in place in one step. One that is already there stays until the new one is whole. */
export async function commitFolder(store: Store, path: string, fill: (folder: string) => Promise<void>): Promise<void> {
  const hidden = (prefix: string): string => path.replace(/[^/\\]+$/, `.${prefix}-$&`);
  const [partial, replaced] = [hidden("partial"), hidden("replaced")];
  await store.remove(partial);
  try {
    await fill(partial);
  } catch (error) {
    await store.remove(partial);
    throw error;
  }
  await store.remove(replaced);
  if (await store.kind(path)) await store.rename(path, replaced);
  await store.rename(partial, path);
  await store.remove(replaced);
}

export function writeFolder(store: Store, path: string, files: FolderContent): Promise<void> {
  return commitFolder(store, path, async (partial) => {
    for (const [name, content] of Object.entries(files)) await store.write(joinPath(partial, name), content);
  });
}
