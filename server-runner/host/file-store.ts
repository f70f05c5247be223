// The Store port on the file system. A run may be killed or lose power at any moment, so a file is written under a
// temporary name, flushed to the disk, and only then renamed into place. Nothing is read of a file that has changed since
// it was opened, and nothing is written to a run folder whose lock was lost.

import { randomUUID } from "node:crypto";
import type { BigIntStats } from "node:fs";
import { appendFile, mkdir, open, readdir, rename, rm, stat, writeFile } from "node:fs/promises";
import { dirname, join, resolve, sep } from "node:path";
import { getSystemErrorMap } from "node:util";
import { InputError } from "../../src/errors.ts";
import { type ByteSource, type Content, checkRange, FileChanged, type Store } from "../../src/io/index.ts";
import { noteProgress } from "../distributed/progress.ts";
import { cacheFolder } from "./cache-folder.ts";

/** Failures that mean the user named the wrong path, where a full or failing disk is nobody's mistake. */
const PATH_MISTAKES = ["ENOENT", "ENOTDIR", "EISDIR", "EEXIST", "EACCES", "EPERM", "EROFS", "ELOOP", "ENAMETOOLONG"];

/** Node refuses to read 2 GiB in one call. */
const LARGEST_READ = 2 ** 30;

/** A run's logs, which are read while they grow. */
const LOGS = /(^|[/\\])(metrics\.jsonl|train\.log|events\.out\.tfevents\.[^/\\]*)$/;

/** The files of a repository in huggingface_hub's cache. */
const HUB_FILES = /(^|[/\\])(model|dataset)s--[^/\\]+[/\\](snapshots|blobs)[/\\]/;

/** The run folders that this process has locked, by absolute path, and whether each lock still holds. */
export const lockedFolders = new Map<string, () => boolean>();

/** Relative paths start at the working directory. */
export class FileStore implements Store {
  kind(path: string): Promise<"file" | "folder" | undefined> {
    return explained(path, "read", async () => {
      const stats = await unlessMissing(stat(path));
      return stats && (stats.isDirectory() ? "folder" : "file");
    });
  }

  list(folder: string): Promise<string[]> {
    return explained(folder, "list", async () => (await unlessMissing(readdir(folder)))?.sort() ?? []);
  }

  async open(path: string): Promise<ByteSource> {
    const stats = await explained(path, "read", () => stat(path, { bigint: true }));
    if (stats.isDirectory()) throw new InputError(`${path} is a folder, where a file is needed.`);
    if (!stats.isFile()) throw new InputError(`${path} is a pipe or a device. Save its content to a file first.`);
    const size = Number(stats.size);
    // In a cache, two processes may each put the same download in place.
    const version =
      LOGS.test(path) || HUB_FILES.test(path) || isInside(path, cacheFolder()) ? undefined : versionOf(stats);
    return {
      name: path,
      size,
      async read(offset: number, length: number): Promise<Uint8Array> {
        checkRange(path, offset, length, size);
        return explained(path, "read", () => readRange(path, offset, length, version));
      },
    };
  }

  write(path: string, content: Content): Promise<void> {
    return explained(path, "write", async () => {
      const folder = dirname(path);
      checkLock(path);
      await mkdir(folder, { recursive: true });
      const temporary = join(folder, `.${randomUUID()}.tmp`);
      try {
        await writeAndFlush(temporary, content);
        checkLock(path);
        await rename(temporary, path);
      } catch (error) {
        await rm(temporary, { force: true });
        throw error;
      }
      await flushFolder(folder);
    });
  }

  append(path: string, content: string | Uint8Array): Promise<void> {
    return explained(path, "write", async () => {
      checkLock(path);
      await mkdir(dirname(path), { recursive: true });
      await appendFile(path, content);
    });
  }

  async rename(from: string, to: string): Promise<void> {
    // The system call would replace a file or an empty folder without a word.
    if (await this.kind(to)) throw new InputError(`Cannot move ${from} to ${to}: it already exists.`);
    await explained(from, `move it to ${to}`, async () => {
      checkLock(to);
      await mkdir(dirname(to), { recursive: true });
      await rename(from, to);
      await flushFolder(dirname(to));
    });
  }

  async remove(path: string): Promise<void> {
    checkLock(path);
    await explained(path, "remove", () => rm(path, { recursive: true, force: true }));
  }
}

/** Removes what killed writes have left in a folder. Nobody may be writing there. */
export async function removeHalfWritten(folder: string): Promise<void> {
  for (const name of await readdir(folder)) {
    if (/^\.[\da-f-]{36}\.tmp$/.test(name)) await rm(join(folder, name), { force: true });
  }
}

function checkLock(path: string): void {
  for (const [folder, isHeld] of lockedFolders) {
    if (!isInside(path, folder) || isHeld()) continue;
    const message = `This run has lost its lock on ${folder}, so it writes nothing more there. Another run may have taken over.`;
    throw new Error(message, { cause: path });
  }
}

function isInside(path: string, folder: string): boolean {
  return resolve(path).startsWith(folder + sep);
}

/** A file that is replaced has another inode, and one that is rewritten has another time. */
function versionOf({ ino, size, mtimeNs }: BigIntStats): string {
  return `${ino} ${size} ${mtimeNs}`;
}

async function readRange(path: string, offset: number, length: number, version?: string): Promise<Uint8Array> {
  const changed = (how: string): Error =>
    new FileChanged(`${path} ${how} while it was in use. Put it back as it was, and give the same command again.`);
  const bytes = new Uint8Array(length);
  const file = await unlessMissing(open(path));
  if (!file) throw changed("was removed");
  try {
    for (let done = 0; done < length; ) {
      const { bytesRead } = await file.read(bytes, done, Math.min(length - done, LARGEST_READ), offset + done);
      if (bytesRead === 0) throw changed("became shorter");
      done += bytesRead;
      noteProgress();
    }
    // After the read, so that a write in the middle of it is seen too.
    if (version && version !== versionOf(await file.stat({ bigint: true }))) throw changed("was changed");
    return bytes;
  } finally {
    await file.close();
  }
}

async function writeAndFlush(path: string, content: Content): Promise<void> {
  const file = await open(path, "wx");
  try {
    for await (const piece of typeof content === "string" || content instanceof Uint8Array ? [content] : content) {
      await writeFile(file, piece);
      noteProgress();
    }
    await file.sync();
  } finally {
    await file.close();
  }
}

/** A rename is a change to the folder, and is only safe from a power cut once the folder is flushed too. */
async function flushFolder(path: string): Promise<void> {
  if (process.platform === "win32") return;
  const folder = await open(path);
  try {
    await folder.sync();
  } catch (error) {
    // Some network file systems cannot flush a folder.
    if (!hasCode(error, "EINVAL", "ENOTSUP")) throw error;
  } finally {
    await folder.close();
  }
}

/** Whether a system call failed with one of these codes. */
export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && "code" in error && codes.includes(String(error.code));
}

/** Resolves to undefined where the path does not exist. */
export async function unlessMissing<T>(result: Promise<T>): Promise<T | undefined> {
  try {
    return await result;
  } catch (error) {
    if (hasCode(error, "ENOENT", "ENOTDIR")) return undefined;
    throw error;
  }
}

/** Rewords a failed system call, whose own message names a temporary file or no file. Other errors pass unchanged. */
export async function explained<T>(path: string, verb: string, action: () => Promise<T>): Promise<T> {
  try {
    return await action();
  } catch (cause) {
    const known = cause instanceof Error && "errno" in cause && getSystemErrorMap().get(Number(cause.errno));
    if (!known) throw cause;
    const [code, reason] = known;
    const message = `${path}: cannot ${verb}: ${reason} (${code}).`;
    if (PATH_MISTAKES.includes(code)) throw new InputError(message, { cause });
    throw new Error(code === "ENOSPC" ? `${message} Free some space on that disk.` : message, { cause });
  }
}
