// The cache of tokenized rows: a file for each key, which ends with its own checksum. It holds the user's text, so only
// the user can read it. One process writes a file while others wait, and it gets its name only when it is whole. A run
// keeps its file open, so removing that from the cache takes nothing from the run.

import { createHash, randomUUID } from "node:crypto";
import { chmod, type FileHandle, mkdir, open, readdir, rename, rm, stat } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { RowCache } from "../../src/data/index.ts";
import { type ByteSource, readChunks } from "../../src/io/index.ts";
import { noteProgress } from "../distributed/progress.ts";
import { claim } from "./pid-file.ts";

/** Past either limit, the files that were used longest ago go. The newest stays, whatever its size. */
const MAX_BYTES = 20e9;
const MAX_AGE_MS = 30 * 24 * 3600_000;
const CHECKSUM_BYTES = 32;

/** A ByteSource has no `close`, so its file is closed once nothing can read it. */
const openFiles = new FinalizationRegistry<FileHandle>((file) => void file.close());

export function rowFiles(folder: string, maxBytes = MAX_BYTES): RowCache["open"] {
  return async (key, make, signal) => {
    const path = join(folder, `${key}.rows`);
    for (; ; await sleep(200)) {
      signal?.throwIfAborted();
      noteProgress();
      const found = await openIntact(path, signal);
      if (found) return found;
      const turn = await mkdir(folder, { recursive: true })
        .then(() => chmod(folder, 0o700))
        .then(() => claim(join(folder, `${key}.pid`)))
        .catch(() => undefined);
      // Another process is writing the file.
      if (typeof turn === "object") continue;
      try {
        const partial = join(folder, `${key}.${randomUUID()}.partial`);
        const written = turn && ((await openIntact(path, signal)) ?? (await write(partial, make, path)));
        if (written) await prune(folder, key, maxBytes);
        // Where the cache is read-only or full, the rows last only as long as this process.
        return written ?? (await write(join(tmpdir(), `shadergrad-${randomUUID()}.rows`), make));
      } finally {
        await turn?.();
      }
    }
  };
}

/** Undefined if the file is gone, damaged or another user's. */
async function openIntact(path: string, signal?: AbortSignal): Promise<ByteSource | undefined> {
  const file = await open(path).catch(() => undefined);
  if (!file) return undefined;
  const { size, uid } = await file.stat();
  const whole = sourceOf(file, path, size);
  if (size < CHECKSUM_BYTES || uid !== (process.getuid?.() ?? uid)) return undefined;
  const rows = { ...whole, size: size - CHECKSUM_BYTES };
  const hash = createHash("sha256");
  for await (const chunk of readChunks(rows, 2 ** 20)) {
    signal?.throwIfAborted();
    hash.update(chunk);
  }
  if (!hash.digest().equals(await whole.read(rows.size, CHECKSUM_BYTES))) return undefined;
  await file.utimes(new Date(), new Date()).catch(() => {});
  return rows;
}

/** Undefined if the disk refuses. Without `keepAs`, the file loses its name at once, so not even a kill leaves it behind. */
async function write(
  path: string,
  make: () => AsyncIterable<Uint8Array>,
  keepAs?: string,
): Promise<ByteSource | undefined> {
  let file: FileHandle | undefined;
  try {
    file = await open(path, "wx+", 0o600);
    if (!keepAs) await rm(path);
    const hash = createHash("sha256");
    let size = 0;
    for await (const chunk of make()) {
      await file.appendFile(chunk);
      hash.update(chunk);
      size += chunk.length;
      noteProgress();
    }
    await file.appendFile(hash.digest());
    if (keepAs) await rename(path, keepAs);
    return sourceOf(file, keepAs ?? path, size);
  } catch (error) {
    await file?.close();
    if (file) await rm(path, { force: true });
    if (error instanceof Error && "syscall" in error) return undefined;
    throw error;
  }
}

function sourceOf(file: FileHandle, name: string, size: number): ByteSource {
  async function read(offset: number, length: number): Promise<Uint8Array> {
    const { buffer, bytesRead } = await file.read(new Uint8Array(length), 0, length, offset);
    if (bytesRead < length) throw new Error(`${name} became shorter while it was in use.`);
    noteProgress();
    return buffer;
  }
  openFiles.register(read, file);
  return { name, size, read };
}

/** Also removes what a killed attempt at `key` has left. */
async function prune(folder: string, key: string, maxBytes: number): Promise<void> {
  const files = [];
  for (const name of await readdir(folder)) {
    const stats = await stat(join(folder, name)).catch(() => undefined);
    if (stats && /\.(rows|partial)$/.test(name)) files.push({ name, size: stats.size, used: stats.mtimeMs });
  }
  let bytes = 0;
  for (const { name, size, used } of files.sort((a, b) => b.used - a.used)) {
    const isUnwanted = name.startsWith(key) || bytes + size > maxBytes || Date.now() - used > MAX_AGE_MS;
    if (isUnwanted && name !== `${key}.rows`) await rm(join(folder, name), { force: true });
    else bytes += size;
  }
}
