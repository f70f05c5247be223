// A file that names the one process which may do something. It holds one integer, the process id. An id means nothing
// on another machine, and is reused on this one, so a hidden file beside it says where and when that process started.
// The owner touches that file every few seconds, which is all that another machine can see of it.

import { readFileSync, readlinkSync } from "node:fs";
import { mkdir, open, readFile, rm, stat, utimes } from "node:fs/promises";
import { hostname } from "node:os";
import { basename, dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { FileStore, hasCode, unlessMissing } from "./file-store.ts";

const BEAT_MS = 2000;
/** An owner elsewhere counts as dead after this long without a heartbeat. It allows for load and for clock skew. */
export const LAPSE_MS = 120_000;
/** Replacing the file takes milliseconds. A process that has been at it this long was killed meanwhile. */
const ABANDONED_TURN_MS = 10_000;

/** Containers on one machine may share its name, but each has its own `namespace` of ids. */
const DETAILS = z.object({ pid: z.int(), host: z.string(), namespace: z.string(), started: z.string() });

export interface Owner {
  readonly pid: number;
  readonly alive: boolean;
  /** Set if the id is not one of ours, and so must not be signalled. `beat` is the time of its last sign of life. */
  readonly elsewhere?: { readonly host: string; readonly beat: number };
}

export type Release = () => Promise<void>;

/** A lock is lost when its file is deleted, or when another machine takes over from a process that was suspended. */
export type Lock = Release & { isHeld(): boolean };

/** A restarted container reuses process ids, so our own id in a file does not prove that we wrote it. */
const heldHere = new Set<string>();

export async function readOwner(path: string): Promise<Owner | undefined> {
  const pid = Number(await unlessMissing(readFile(path, "utf8")));
  if (!Number.isInteger(pid) || pid <= 0) return undefined;
  const read = await readDetails(path);
  const details = read?.pid === pid ? read : undefined;
  if (details && (details.host !== hostname() || details.namespace !== namespace())) {
    const { host, beat } = details;
    return { pid, alive: Date.now() - beat < LAPSE_MS, elsewhere: { host, beat } };
  }
  return { pid, alive: pid === process.pid ? heldHere.has(path) : isAlive(pid, details?.started) };
}

/** Writes this process's id, unless the file has a live owner, which is then the result. */
export function claim(path: string): Promise<Lock | Owner> {
  return inTurn(`${path}.turn`, async () => {
    const owner = await readOwner(path);
    if (owner?.alive) return owner;
    const { pid } = process;
    const [store, details] = [new FileStore(), detailsPath(path)];
    // A dead owner's id must never be seen without its own details.
    await store.remove(path);
    const own = JSON.stringify({
      pid,
      host: hostname(),
      namespace: namespace(),
      started: statusOf(pid)?.started ?? "",
    });
    try {
      await store.write(details, own);
      await store.write(path, `${pid}\n`);
    } catch (error) {
      await store.remove(details);
      throw error;
    }
    heldHere.add(path);
    const isHeld = (): boolean => stillHolds(path, `${pid}\n`) && stillHolds(details, own);
    const beating = setInterval(() => {
      if (isHeld()) utimes(details, new Date(), new Date()).catch(() => {});
    }, BEAT_MS).unref();

    let held = true;
    const release = async (): Promise<void> => {
      if (!held) return;
      held = false;
      clearInterval(beating);
      const last = await readOwner(path);
      if (last?.pid === pid && !last.elsewhere) await store.remove(path);
      if (!(await store.kind(path))) await store.remove(details);
      heldHere.delete(path);
    };
    return Object.assign(release, { isHeld });
  });
}

/** A passing fault of the disk is no loss of the lock. */
function stillHolds(path: string, text: string): boolean {
  try {
    return readFileSync(path, "utf8") === text;
  } catch (error) {
    return !hasCode(error, "ENOENT", "ENOTDIR", "ESTALE");
  }
}

function detailsPath(path: string): string {
  return join(dirname(path), `${basename(path).replace(/^\.?/, ".")}.json`);
}

/** NFS caches a file's times, and refreshes them when the file is opened. */
async function readDetails(path: string): Promise<(z.infer<typeof DETAILS> & { beat: number }) | undefined> {
  const file = await unlessMissing(open(detailsPath(path)));
  try {
    return file && { ...DETAILS.parse(JSON.parse(await file.readFile("utf8"))), beat: (await file.stat()).mtimeMs };
  } catch {
    return undefined;
  } finally {
    await file?.close();
  }
}

/** Lets one launch at a time read and replace the file. Otherwise two could both find the owner dead, and both run. */
async function inTurn<T>(marker: string, action: () => Promise<T>): Promise<T> {
  while (!(await tryToMake(marker))) {
    const stats = await unlessMissing(stat(marker));
    if (stats && Math.abs(Date.now() - stats.mtimeMs) > ABANDONED_TURN_MS) {
      await rm(marker, { recursive: true, force: true });
    } else {
      await sleep(20);
    }
  }
  try {
    return await action();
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

export function isAlive(pid: number, started?: string): boolean {
  try {
    process.kill(pid, 0); // Signal 0 sends nothing.
  } catch (error) {
    if (!hasCode(error, "EPERM")) return false; // With EPERM it exists, and is another user's.
  }
  const status = statusOf(pid);
  // A killed process that its parent never waits for, as is common in containers, keeps its id as a zombie.
  return !status || (status.state !== "Z" && (!started || started === status.started));
}

/** Fields 3, 7 and 22 of Linux's /proc/PID/stat. Field 2 is a name in brackets, which may hold anything. */
export function statusOf(pid: number): { state: string; hasTerminal: boolean; started: string } | undefined {
  try {
    const line = readFileSync(`/proc/${pid}/stat`, "utf8");
    const fields = line.slice(line.lastIndexOf(")") + 2).split(" ");
    return { state: fields[0], hasTerminal: fields[4] !== "0", started: fields[19] };
  } catch {
    return undefined;
  }
}

function namespace(): string {
  try {
    return readlinkSync("/proc/self/ns/pid");
  } catch {
    return "";
  }
}
