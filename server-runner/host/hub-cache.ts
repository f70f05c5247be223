// The cache that Hugging Face's own tools use, in huggingface_hub's layout. A repository is a folder such as
// models--owner--name, which holds:
//
//   blobs/HASH                     a file's content, named by its sha256 (Git LFS) or its Git object id
//   snapshots/COMMIT/FILE          a relative symlink to the blob
//   refs/main                      the commit that a revision was last seen at
//   trees/COMMIT.json              every file of a commit, if snapshot_download has listed it
//   .shadergrad/COMMIT.json        the same, as listed here
//   blobs/HASH.resume.incomplete   a download under way or cut short, which `hf cache prune` can remove
//
// trees/ is only read: once it exists, snapshot_download refuses offline a snapshot that lacks any file, a README too.
// huggingface_hub's locks are flock calls, which Node lacks. Beside it, a file may be downloaded twice, but no partial
// file is shared and each blob is renamed into place whole.

import { createHash } from "node:crypto";
import { constants } from "node:fs";
import { mkdir, open, readFile, readlink, rename, rm, stat, symlink } from "node:fs/promises";
import { dirname, join, relative } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import {
  type ByteSource,
  Checksum,
  Damaged,
  isInnerPath,
  isJsonObject,
  type Listing,
  type RepositoryCache,
  readChunks,
  readListing,
  type Transfer,
  VERSION,
} from "../../src/io/index.ts";
import { noteProgress } from "../distributed/progress.ts";
import { explained, FileStore, hasCode, unlessMissing } from "./file-store.ts";
import { claim } from "./pid-file.ts";

const POLL_MS = 200;
const store = new FileStore();

export class HubCache implements RepositoryCache {
  readonly root: string;
  private readonly locks: string;

  /** `name` is the repository's folder. A file that `lender` has is linked to, and not downloaded. */
  constructor(
    cache: string,
    name: string,
    private readonly options: { symlinks: boolean; lender?: RepositoryCache },
  ) {
    this.root = join(cache, name);
    this.locks = join(cache, ".locks", name);
  }

  folderOf(commit: string): string {
    return join(this.root, "snapshots", commit);
  }

  async find(revision: string): Promise<Listing | undefined> {
    const version = VERSION.test(revision) ? revision : await this.readRef(revision);
    if (!version || !VERSION.test(version)) return undefined;
    const listing = (await readListing(store, this.listingPath(version))) ?? (await this.readTree(version));
    if (listing) return listing;
    const files = await filesUnder(this.folderOf(version));
    return files.length > 0 ? { version, partial: true, files: unsized(files) } : undefined;
  }

  async record(revision: string, listing: Listing): Promise<void> {
    const { version } = listing;
    // huggingface_hub calls a cache corrupted if a ref has no snapshot.
    await explained(this.root, "write", () => mkdir(this.folderOf(version), { recursive: true }));
    const path = this.listingPath(version);
    if (!(await readListing(store, path))) await store.write(path, JSON.stringify(listing));
    if (revision === version || (await this.readRef(revision)) === version) return;
    await store.write(join(this.root, "refs", revision), version);
  }

  add(version: string, file: string, transfer: Transfer): Promise<void> {
    const { sha256, blobId, size } = transfer.expected;
    const pointer = join(this.folderOf(version), file);
    // A mirror may state no hash.
    const key = sha256 ?? blobId ?? new Checksum().update(`${version}/${file}`).hex();
    const [known, partial] = [this.blob(key), this.blob(`${key}.resume.incomplete`)];

    return explained(this.root, "write", async () => {
      for (const folder of ["snapshots", "blobs"]) await mkdir(join(this.root, folder), { recursive: true });
      await mkdir(this.locks, { recursive: true });
      const release = await this.lock(key, transfer.signal, async () => {
        const done = (await unlessMissing(stat(partial)))?.size ?? 0;
        transfer.onProgress(done, Math.max(done, size ?? 0));
      });
      try {
        if (await store.kind(pointer)) return;
        const lent = this.options.lender && join(this.options.lender.folderOf(version), file);
        for (const source of [known, lent]) {
          if (source && (await store.kind(source))) return await this.link(pointer, source);
        }
        await continueDownload(partial, transfer);
        const blob = this.blob(sha256 ?? (await gitObjectId(await store.open(partial))));
        const isNew = !(await store.kind(blob));
        await (isNew ? rename(partial, blob) : rm(partial));
        await this.link(pointer, blob, isNew);
      } finally {
        await release();
      }
    });
  }

  /** Waits while another process downloads this file. */
  private async lock(
    key: string,
    signal: Transfer["signal"],
    onWait: () => Promise<void>,
  ): Promise<() => Promise<void>> {
    for (;;) {
      signal?.throwIfAborted();
      const lock = await claim(join(this.locks, `${key}.pid`));
      if (typeof lock === "function") return lock;
      await onWait();
      noteProgress();
      await sleep(POLL_MS);
    }
  }

  /** Without symlinks, as on Windows by default, the snapshot holds the file itself. */
  private async link(pointer: string, blob: string, isNew = false): Promise<void> {
    await mkdir(dirname(pointer), { recursive: true });
    if (await store.kind(pointer)) return;
    if (await readlink(pointer).catch(() => undefined)) await rm(pointer, { force: true }); // Its blob was deleted.
    try {
      const target = blob.startsWith(this.root) ? relative(dirname(pointer), blob) : blob;
      if (this.options.symlinks) return await symlink(target, pointer);
    } catch (error) {
      if (hasCode(error, "EEXIST")) return;
      if (!hasCode(error, "EPERM", "EACCES", "ENOTSUP", "ENOSYS")) throw error;
    }
    await (isNew ? rename(blob, pointer) : store.write(pointer, readChunks(await store.open(blob))));
  }

  private blob(name: string): string {
    return join(this.root, "blobs", name);
  }

  private listingPath(commit: string): string {
    return join(this.root, ".shadergrad", `${commit}.json`);
  }

  private async readRef(revision: string): Promise<string | undefined> {
    return (await readFile(join(this.root, "refs", revision), "utf8").catch(() => undefined))?.trim();
  }

  private async readTree(version: string): Promise<Listing | undefined> {
    const text = readFile(join(this.root, "trees", `${version}.json`), "utf8");
    const tree: unknown = await text.then(JSON.parse).catch(() => undefined);
    if (!isJsonObject(tree) || tree.format_version !== 1 || !isJsonObject(tree.files)) return undefined;
    return { version, files: unsized(Object.keys(tree.files).filter(isInnerPath)) };
  }
}

/** Completes the file at `path`. What has come stays there after a failure, unless it is wrong. */
async function continueDownload(path: string, transfer: Transfer): Promise<void> {
  const file = await open(path, constants.O_WRONLY | constants.O_CREAT);
  const kept = await store.open(path);
  // The last byte is asked for again, since a server refuses a range that starts at the end.
  const head = { ...kept, size: Math.max(0, kept.size - 1) };
  try {
    let position = head.size;
    for await (const chunk of transfer.bytes(head)) {
      // By position, so that a process which lost its lock while it was suspended only repeats the same bytes.
      for (let done = 0; done < chunk.length; ) {
        done += (await file.write(chunk, done, chunk.length - done, position + done)).bytesWritten;
      }
      position += chunk.length;
      noteProgress();
    }
    await file.truncate(position);
    return await file.sync();
  } catch (error) {
    if (error instanceof Damaged || (await file.stat()).size === 0) await rm(path, { force: true });
    if (!(error instanceof Damaged) || head.size === 0) throw error;
  } finally {
    await file.close();
  }
  // The fault may lie in the part that was kept, as after a power cut.
  return continueDownload(path, transfer);
}

/** What `git hash-object` prints. */
async function gitObjectId(file: ByteSource): Promise<string> {
  const hash = createHash("sha1").update(`blob ${file.size}\0`);
  for await (const chunk of readChunks(file, 2 ** 22)) hash.update(chunk);
  return hash.digest("hex");
}

/** A symlink whose blob is gone is no file. */
async function filesUnder(folder: string, prefix = ""): Promise<string[]> {
  const files: string[] = [];
  for (const name of await store.list(folder)) {
    const kind = await store.kind(join(folder, name));
    if (kind === "file") files.push(prefix + name);
    if (kind === "folder") files.push(...(await filesUnder(join(folder, name), `${prefix}${name}/`)));
  }
  return files;
}

function unsized(files: string[]): Listing["files"] {
  return Object.fromEntries(files.map((file) => [file, {}]));
}
