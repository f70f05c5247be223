// Keeps two runs out of one folder, with two locks. `train.pid` names the process to signal, and a second launch is
// refused. The other names the process that writes checkpoints. That one may outlive a supervisor that was killed, so
// the next run waits for it. A killed process leaves its file behind, and the next one takes it over.
// pid-file.ts implements one such lock.

import { mkdir, realpath, rm, rmdir } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { InputError } from "../../src/errors.ts";
import { explained, lockedFolders, removeHalfWritten } from "./file-store.ts";
import { claim, LAPSE_MS, type Lock, type Owner, type Release } from "./pid-file.ts";

export const PID_FILE = "train.pid";
const WRITER_FILE = ".writer.pid";
/** While this is in the folder, the run is asked to stop. Unlike a signal, it reaches another machine. */
export const STOP_FILE = ".stop";

const POLL_MS = 100;

export interface Waiting {
  readonly signal?: AbortSignal;
  /** Called once, if there is a wait. */
  onWait?(reason: string): void;
}

/** Both locks, for a run that has no supervisor. */
export async function lockRun(folder: string, waiting?: Waiting): Promise<Release> {
  const releaseLaunch = await lockLaunch(folder, waiting);
  try {
    const releaseWriting = await lockWriting(folder, waiting);
    return () => releaseWriting().finally(releaseLaunch);
  } catch (error) {
    await releaseLaunch();
    throw error;
  }
}

/** Makes the folder and writes train.pid. A live owner is an InputError. Folders that stay empty go with the lock. */
export function lockLaunch(folder: string, waiting?: Waiting): Promise<Lock> {
  return explained(folder, "use it as a run folder", async () => {
    const made = await mkdir(resolve(folder), { recursive: true });
    // An owner elsewhere may be dead, as when Slurm has moved the job. It is alive for sure once it beats again.
    const isBrief = ({ elsewhere }: Owner, first: Owner): boolean =>
      elsewhere !== undefined && elsewhere.beat === first.elsewhere?.beat;
    const release = await take(folder, PID_FILE, isBrief, waiting).catch(async (error) => {
      await removeEmpty(resolve(folder), made);
      throw error;
    });
    await rm(join(folder, STOP_FILE), { force: true });
    let released: Promise<void> | undefined;
    async function releaseOnce(): Promise<void> {
      if (release.isHeld()) await rm(join(folder, STOP_FILE), { force: true });
      await release();
      await removeEmpty(resolve(folder), made);
    }
    return Object.assign(() => (released ??= releaseOnce()), { isHeld: release.isHeld });
  });
}

/** Once this lock is lost, every `FileStore` refuses to write in the folder. */
export function lockWriting(folder: string, waiting?: Waiting): Promise<Release> {
  return explained(folder, "use it as a run folder", async () => {
    const release = await take(folder, WRITER_FILE, () => true, waiting);
    await removeHalfWritten(folder);
    const key = resolve(folder);
    lockedFolders.set(key, release.isHeld);
    return () => {
      if (lockedFolders.get(key) === release.isHeld) lockedFolders.delete(key);
      return release();
    };
  });
}

export function describeOwner({ pid, elsewhere }: Owner): string {
  return `process id ${pid}${elsewhere ? ` on ${elsewhere.host}` : ""}`;
}

/** Waits while `isBrief` says that the owner may be about to go, but little longer than a lock takes to lapse. */
async function take(
  folder: string,
  name: string,
  isBrief: (owner: Owner, first: Owner) => boolean,
  { signal, onWait }: Waiting = {},
): Promise<Lock> {
  const path = join(await realpath(folder), name);
  const deadline = performance.now() + 1.25 * LAPSE_MS;
  let first: Owner | undefined;
  for (;;) {
    const owner = await claim(path);
    if (typeof owner === "function") return owner;
    if (!isBrief(owner, first ?? owner) || performance.now() > deadline) {
      throw new InputError(
        `${folder} is in use by a run with ${describeOwner(owner)}.\n` +
          `Stop that run, or choose another folder with --out. If that process is no run, delete ${path}.`,
      );
    }
    if (!first) onWait?.(`Waiting to see whether ${describeOwner(owner)} still uses ${folder}.`);
    first ??= owner;
    await sleep(POLL_MS);
    signal?.throwIfAborted();
  }
}

/** Removes the folder, and its parents up to `top`, as far as they are empty. */
async function removeEmpty(folder: string, top: string | undefined): Promise<void> {
  if (top === undefined) return;
  try {
    await rmdir(folder);
  } catch {
    return;
  }
  if (folder.length > top.length) await removeEmpty(dirname(folder), top);
}
