import { joinPath, type Store } from "../formats/store.ts";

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
