// The browser's side of a run: files in IndexedDB, navigator.gpu, and a lock on the run folder.

import { InputError } from "../errors.ts";
import { type Device, openDevice } from "../gpu/device.ts";
import type { Host } from "../host.ts";
import { commitFolder, type FolderContent } from "../io/folders.ts";
import { keyOf, overlap } from "../io/memory-store.ts";
import { joinPath } from "../io/store.ts";
import { heldLocks, tryLock } from "./locks.ts";
import { BrowserStore } from "./store.ts";

const RUN_LOCK = "run:";
/** After a reload, the last page's worker may hold its lock for a moment more. */
const LOCK_PATIENCE_MS = 3000;

export class BrowserHost implements Host {
  readonly store = new BrowserStore();
  readonly hub = { cache: ".cache/hub" };
  readonly tuningCache = ".cache/tuning.json";
  readonly keepsInputs = true;
  readonly showsPreparation = true;

  #device: Promise<Device> | undefined;

  /** Every run and model borrows one device, so each shader is compiled once. A lost device is replaced. */
  readonly openDevice = async (): Promise<Device> => {
    const usable = (device: Device): Device | Promise<Device> => (device.failure ? openDevice() : device);
    this.#device = this.#device?.then(usable, () => openDevice()) ?? openDevice();
    return (await this.#device).lend();
  };

  readonly absolute = (path: string): string => keyOf(path) || "/";

  /** Keeps out the runs of this tab and of every other. */
  readonly lock = async (folder: string): Promise<() => Promise<void>> => {
    const unlock = await tryLock(RUN_LOCK + keyOf(folder), LOCK_PATIENCE_MS);
    if (!unlock) {
      throw new InputError(`Another run is training in ${folder}, in this tab or another. Stop it first.`);
    }
    const release = this.store.claim(folder);
    return () => release().finally(unlock);
  };

  /** If the browser will not keep the new files, the old ones stay. */
  readonly replaceFolder = async (folder: string, files: FolderContent): Promise<void> => {
    const { store } = this;
    if (keyOf(folder) === "") throw new InputError("Name the folder to save to.");
    const unlock = await this.lock(folder);
    await commitFolder(store, keyOf(folder), async (partial) => {
      for (const [name, content] of Object.entries(files)) await store.write(joinPath(partial, name), content);
      if (await store.isKept(partial)) return;
      throw new InputError(`The browser's storage is full or forbidden, so nothing was saved to ${folder}. Make room.`);
    }).finally(unlock);
  };

  /** Whether any tab trains in this folder, in one inside it, or in one around it. */
  async isLocked(folder: string): Promise<boolean> {
    return (await lockedFolders()).some((locked) => overlap(locked, keyOf(folder)));
  }

  /** Removes a folder that no run is using. */
  async removeFolder(folder: string): Promise<void> {
    const key = keyOf(folder);
    if (key === "") throw new InputError("Name the folder to remove.");
    const unlock = await this.lock(folder);
    try {
      const busy = (await lockedFolders()).find((locked) => locked !== key && overlap(locked, key));
      if (busy) throw new InputError(`A run is training in ${busy.slice(1)}, in this tab or another. Stop it first.`);
      await this.store.remove(folder);
    } finally {
      await unlock();
    }
  }
}

async function lockedFolders(): Promise<string[]> {
  return (await heldLocks()).flatMap((name) => (name.startsWith(RUN_LOCK) ? [name.slice(RUN_LOCK.length)] : []));
}
