// Where downloads are kept. Any store can hold the layout below. A browser keeps everything in it, and Node keeps what
// comes from a URL and what release 0.1 fetched. Node keeps the rest in huggingface_hub's cache.
//
//   CACHE/owner/name/COMMIT/           the files
//   CACHE/owner/name/refs/main.json    the listing that a revision had when it was last fetched
//   CACHE/owner/name/refs/COMMIT.json  the listing of a commit that was asked for, or that a revision has left behind
//
// A store writes a file atomically, and a commit's files never change. So there is no lock: two processes
// that fetch at once write the same bytes.

import { type ByteSource, joinPath, type Store } from "../store.ts";
import { isJsonObject, jsonText, readJson } from "../text.ts";
import { type ListedFile, type Listing, VERSION } from "./sources.ts";

/** The download of one file, which a cache starts if it needs to. */
export interface Transfer {
  readonly expected: ListedFile;
  /** The bytes that follow `head`, the start of the file as an earlier process left it. */
  bytes(head?: ByteSource): AsyncIterable<Uint8Array>;
  readonly signal?: AbortSignal;
  /** For a cache that waits while another process downloads the file. */
  onProgress(done: number, total: number): void;
}

/** One repository's part of a cache. */
export interface RepositoryCache {
  /** What messages call it. */
  readonly root: string;
  /** The folder of the store for a commit's files. */
  folderOf(commit: string): string;
  /** What is known of a branch, tag or commit. Its files may be missing. */
  find(revision: string): Promise<Listing | undefined>;
  /** Puts a file in its commit's folder, whole or not at all. */
  add(commit: string, file: string, transfer: Transfer): Promise<void>;
  /** Makes `find` give this listing. It writes nothing if that is so already. */
  record(revision: string, listing: Listing): Promise<void>;
}

export function storeCache(store: Store, root: string): RepositoryCache {
  const refs = joinPath(root, "refs");
  const refOf = (revision: string): string => joinPath(refs, `${encodeURIComponent(revision)}.json`);

  async function find(revision: string): Promise<Listing | undefined> {
    if (!VERSION.test(revision)) return readListing(store, refOf(revision));
    const listings = await Promise.all((await store.list(refs)).map((ref) => readListing(store, joinPath(refs, ref))));
    return listings.find((listing) => listing?.version === revision);
  }

  return {
    root,
    folderOf: (commit) => joinPath(root, commit),
    find,
    add: (commit, file, transfer) => store.write(joinPath(root, commit, file), transfer.bytes()),
    async record(revision, listing) {
      const known = await find(revision);
      if (known && known.version !== listing.version) await store.write(refOf(known.version), jsonText(known));
      if (jsonText(listing) !== jsonText(known)) await store.write(refOf(revision), jsonText(listing));
    },
  };
}

/** A damaged listing is ignored, and fetched again. */
export async function readListing(store: Store, path: string): Promise<Listing | undefined> {
  const json = (await store.kind(path)) && (await readJson(await store.open(path)).catch(() => undefined));
  const valid = isJsonObject(json) && VERSION.test(String(json.version)) && isJsonObject(json.files);
  return valid ? (json as unknown as Listing) : undefined;
}
