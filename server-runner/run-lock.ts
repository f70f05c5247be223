// Keeps two runs out of one folder. `train.pid` holds one integer, the process to signal, for as long as a run is
// alive. A run that was killed leaves the file behind, and the next one takes it over.

import { mkdir, readFile, realpath, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { InputError } from "../src/internal.ts";
import { explained, FileStore, hasCode, unlessMissing } from "./file-store.ts";

/** A turn takes milliseconds. One that has lasted this long belongs to a process that was killed during it. */
const ABANDONED_TURN_MS = 10_000;

/** A restarted container reuses process ids, so our own id in the file does not prove that we wrote it. */
const heldHere = new Set<string>();

/** Makes the folder and locks it. Resolves to the function that unlocks it. A live owner is an InputError. */
export function lockRun(folder: string): Promise<() => Promise<void>> {
  return explained(folder, "use it as a run folder", async () => {
    await mkdir(folder, { recursive: true });
    const path = join(await realpath(folder), "train.pid");
    await inTurn(`${path}.turn`, async () => {
      const owner = await readOwner(path);
      if (owner !== undefined && (owner === process.pid ? heldHere.has(path) : await isAlive(owner))) {
        throw new InputError(
          `${folder} is in use by a run with process id ${owner}.\n` +
            `Stop that run, or choose another folder with --out. If that process is no run, delete ${path}.`,
        );
      }
      await new FileStore().write(path, `${process.pid}\n`);
      heldHere.add(path);
    });

    let held = true;
    return async () => {
      if (!held) return;
      held = false;
      if ((await readOwner(path)) === process.pid) await rm(path, { force: true });
      heldHere.delete(path);
    };
  });
}

/** Lets one launch at a time read and replace the file. Otherwise two could both find the owner dead, and both run. */
async function inTurn(marker: string, action: () => Promise<void>): Promise<void> {
  while (!(await tryToMake(marker))) {
    const stats = await unlessMissing(stat(marker));
    if (stats && Math.abs(Date.now() - stats.mtimeMs) > ABANDONED_TURN_MS) {
      await rm(marker, { recursive: true, force: true });
    } else {
      await sleep(20);
    }
  }
  try {
    await action();
  } finally {
    await rm(marker, { recursive: true, force: true });
  }
}

/** Making a folder is atomic on every file system, network ones included. */
async function tryToMake(folder: string): Promise<boolean> {
  try {
    await mkdir(folder);
    return true;
  } catch (error) {
    if (hasCode(error, "EEXIST")) return false;
    throw error;
  }
}

async function readOwner(path: string): Promise<number | undefined> {
  const pid = Number(await unlessMissing(readFile(path, "utf8")));
  return Number.isInteger(pid) && pid > 0 ? pid : undefined;
}

async function isAlive(pid: number): Promise<boolean> {
  try {
    process.kill(pid, 0); // Signal 0 sends nothing.
  } catch (error) {
    return hasCode(error, "EPERM"); // It exists, and is another user's.
  }
  // A killed process that its parent never waits for, as is common in containers, keeps its id.
  const status = await readFile(`/proc/${pid}/status`, "utf8").catch(() => "");
  return !/^State:\s+Z/m.test(status);
}
