// The server's side of a run: the file system, Dawn, a lock on the run folder, and the Hub's settings.

import { stat } from "node:fs/promises";
import { freemem } from "node:os";
import { join, resolve } from "node:path";
import type { Host } from "../../src/host.ts";
import { freeGpuMemory, freeSystemMemory } from "../devices/free-memory.ts";
import { openDevice } from "../library.ts";
import { openTensorBoard } from "../reporters/tensorboard.ts";
import { cacheFolder } from "./cache-folder.ts";
import { FileStore } from "./file-store.ts";
import { hubSettings } from "./hub-settings.ts";
import { importModule } from "./import-module.ts";
import { rowFiles } from "./row-cache.ts";
import { packOnThreads } from "./row-threads.ts";
import { lockRun } from "./run-lock.ts";

export function nodeHost(): Host {
  const cache = cacheFolder();
  return {
    store: new FileStore(),
    openDevice: () => openDevice(),
    gpuMemory: async ({ capabilities }) => (capabilities.software ? freeSystemMemory() : freeGpuMemory()),
    // Under Slurm or Docker, all ranks share the cgroup's limit.
    spareMemory: () => Math.min(freemem() / 2, (process.constrainedMemory() || Infinity) / 4),
    lock: (folder) => lockRun(folder),
    reporters: [openTensorBoard],
    importModule,
    absolute: (path) => resolve(path),
    // A file that is moved into place keeps its mtime, but not its ctime.
    modified: (path) => stat(path).then(({ mtimeMs, ctimeMs }) => Math.max(mtimeMs, ctimeMs)),
    tuningCache: join(cache, "tuning.json"),
    rowCache: { open: rowFiles(join(cache, "rows")), pack: packOnThreads },
    hub: hubSettings(),
  };
}
