// Downloads a repository of the Hugging Face Hub, or a model at a URL, into a folder of the store.

import { InputError } from "../../errors.ts";
import { readConfig } from "../config-json.ts";
import { joinPath, type Store } from "../store.ts";
import {
  ADAPTER_CONFIG_FILE,
  ADAPTER_WEIGHTS_FILE,
  INDEX_FILE,
  shardNames,
  TEXT_FILES,
  WEIGHTS_FILE,
} from "../weight-files.ts";
import { type RepositoryCache, storeCache } from "./cache.ts";
import { download, Refused, type Remote, Unreachable } from "./http.ts";
import { isRemoteModel, splitHubId, WEB_ADDRESS } from "./model-names.ts";
import {
  hubSource,
  isSecondary,
  type Listing,
  NAMED_TEMPLATE,
  type RepositoryType,
  type Source,
  VERSION,
  webSource,
} from "./sources.ts";
import { refuseSpeech } from "./speech-models.ts";

export interface HubSettings {
  /** Default: https://huggingface.co. */
  endpoint?: string;
  /** Sent to the endpoint's origin, and nowhere else. */
  token?: string;
  /** Uses only what is in the cache. */
  offline?: boolean;
  /** A folder of the store. */
  cache: string;
  /** Caches that other programs use too. A repository goes to the first that can be written, and `cache` is the last. */
  sharedCaches?(type: RepositoryType, id: string): RepositoryCache[];
  /** Default: the global one. */
  fetch?: typeof fetch;
  /** Pins Hub ids, so that a run keeps its model when a branch moves. Each fetch obeys it, and adds what it found. */
  readonly commits?: Record<string, string>;
}

export interface FetchWatch {
  signal?: AbortSignal;
  /** In bytes of that file. */
  onProgress?(progress: { file: string; done: number; total: number }): void;
}

export interface FetchOptions extends FetchWatch {
  /** False leaves out the safetensors. */
  weights: boolean;
  /** Picks a file that holds the whole model, which is then the only one to download. */
  archiveOf?(files: string[]): string | undefined;
}

/** A repository at one commit. */
export interface Snapshot {
  readonly commit: string;
  /** The folder of the store that the files are fetched into. It may hold others of the same commit. */
  readonly folder: string;
  /** Every file of the repository, fetched or not, by its path there. */
  readonly files: readonly string[];
  /** `files` are only those that another program has cached, and the Hub cannot be asked for the rest. */
  readonly partial?: boolean;
}

/** Names the files to fetch. Each is in `folder` before the next is asked for. It may be called more than once. */
export type Choice = (snapshot: Snapshot) => AsyncIterable<string> | Iterable<string>;

export interface Repository {
  readonly type: RepositoryType;
  /** "owner/name" or "owner/name@revision". */
  readonly name: string;
}

/** Resolves a revision to its commit, and fetches the chosen files unless they are cached. */
export async function fetchRepository(
  store: Store,
  settings: HubSettings,
  { type, name }: Repository,
  choose: Choice,
  watch: FetchWatch = {},
): Promise<Snapshot> {
  const [{ id }, { commits = {}, endpoint, token }] = [splitHubId(name), settings];
  if (!id) throw new InputError(`${name} is not a Hub id (owner/name).`);
  const pin = type === "model" ? name : `${type}s/${name}`;
  const revision = commits[pin] ? `${id}@${commits[pin]}` : name;
  const source = hubSource(type, revision, endpoint || "https://huggingface.co", token?.trim());
  const shared = settings.sharedCaches?.(type, id);
  const snapshot = await fetchRevision(store, settings, revision, source, choose, watch, shared);
  commits[pin] = snapshot.commit;
  return snapshot;
}

/** Resolves to a folder of the store that holds the model's files, whole. */
export async function fetchModel(
  store: Store,
  settings: HubSettings,
  name: string,
  options: FetchOptions,
): Promise<string> {
  if (!isRemoteModel(name)) throw new InputError(`${name} is neither a Hub id (owner/name) nor a URL.`);
  const choose: Choice = (snapshot) => modelFiles(store, name, snapshot, options);
  const snapshot = WEB_ADDRESS.test(name)
    ? fetchRevision(store, settings, name, webSource(name), choose, options)
    : fetchRepository(store, settings, { type: "model", name }, choose, options);
  return (await snapshot).folder;
}

async function* modelFiles(
  store: Store,
  name: string,
  { folder, files, partial }: Snapshot,
  { weights, archiveOf }: FetchOptions,
): AsyncIterable<string> {
  const has = (file: string): boolean => files.includes(file);
  const archive = archiveOf?.([...files]);
  if (archive) return yield archive;
  if (!has("config.json")) refuseSpeech(name, files);
  // Weights that were not cached are missing from the cache, and not from the repository.
  if (partial && weights && ![WEIGHTS_FILE, INDEX_FILE, ADAPTER_WEIGHTS_FILE].some(has)) yield WEIGHTS_FILE;
  const main = weights ? weightsFileOf(name, has) : undefined;
  if (!TEXT_FILES.some(has)) throw new InputError(`${name} has no config.json or tokenizer.json: it is not a model.`);
  yield* TEXT_FILES.filter(has);
  yield* files.filter((file) => NAMED_TEMPLATE.test(file));
  if (main) yield main;
  if (main !== INDEX_FILE) return;
  const shards = shardNames(await readConfig(await store.open(joinPath(folder, main))), `${name}/${main}`);
  const missing = shards.find((shard) => !has(shard));
  if (missing) throw new InputError(`${name} lacks ${missing}, which its ${INDEX_FILE} names.`);
  yield* shards;
}

async function fetchRevision(
  store: Store,
  settings: HubSettings,
  name: string,
  source: Source,
  choose: Choice,
  { signal, onProgress }: FetchWatch,
  shared: RepositoryCache[] = [],
): Promise<Snapshot> {
  const { revision, token } = source;
  const own = storeCache(store, joinPath(settings.cache, source.key));
  const remote: Remote = {
    token,
    signal,
    fetch: settings.fetch,
    onRateLimit: (seconds) => onProgress?.({ file: `${name} in ${seconds} s (rate limit)`, done: 0, total: 1 }),
  };
  const snapshotOf = (cache: RepositoryCache, { version, files, partial }: Listing): Snapshot => ({
    commit: version,
    folder: cache.folderOf(version),
    files: Object.keys(files),
    partial,
  });

  /** The chosen files that a cache lacks, up to the first that cannot be done without. */
  async function lacking(snapshot: Snapshot): Promise<string[]> {
    const files: string[] = [];
    for await (const file of choose(snapshot)) {
      if (await store.kind(joinPath(snapshot.folder, file))) continue;
      files.push(file);
      if (!isSecondary(file)) break;
    }
    return files;
  }

  async function fetchInto(cache: RepositoryCache, listing: Listing): Promise<Snapshot> {
    const snapshot = snapshotOf(cache, listing);
    let isChanged = false;
    for await (const file of choose(snapshot)) {
      if (!listing.undated && (await store.kind(joinPath(snapshot.folder, file)))) continue;
      const [url, listed] = [source.urlOf(listing.version, file), listing.files[file]];
      const expected = listed.sha256 || listed.blobId ? listed : { ...listed, ...(await source.hashOf?.(url, remote)) };
      const report = (done: number, total: number): void => onProgress?.({ file, done, total });
      await cache.add(listing.version, file, {
        expected,
        bytes: (head) => download(url, remote, () => expected, report, head),
        signal,
        onProgress: report,
      });
      isChanged = true;
    }
    await cache.record(revision, listing).catch((error) => {
      if (isChanged) throw error; // A cache that has every file may be read-only or full.
    });
    return snapshot;
  }

  async function fetchListed(listing: Listing): Promise<Snapshot> {
    const holders: RepositoryCache[] = [];
    for (const cache of [...shared, own]) {
      const files = await lacking(snapshotOf(cache, listing)).catch(() => undefined);
      if (files?.every(isSecondary)) holders.push(cache);
    }
    let refusal: unknown;
    for (const cache of new Set([...holders, ...shared, own])) {
      try {
        const snapshot = await fetchInto(cache, listing);
        // Offline, `own` is asked first, and must not answer with a commit that the revision has left.
        if (cache !== own && (await own.find(revision))) await own.record(revision, listing).catch(() => {});
        return snapshot;
      } catch (error) {
        if (!isReadOnly(error)) throw error;
        refusal ??= error;
      }
    }
    throw refusal;
  }

  // `own` comes first, since a run of release 0.1 records no commit, and its model is there.
  let copy: Snapshot | undefined;
  let missing: string | undefined;
  for (const cache of [own, ...shared]) {
    // An error here is of a cache that cannot be read, or says what the repository lacked last time.
    const known = await cache.find(revision).catch(() => undefined);
    const snapshot = known && snapshotOf(cache, known);
    const files = snapshot && (await lacking(snapshot).catch(() => undefined));
    if (!snapshot || !files) continue;
    if (files.length === 0 && !snapshot.partial && VERSION.test(revision)) return snapshot;
    if (files.every(isSecondary)) copy ??= snapshot;
    else missing ??= files.at(-1);
  }
  if (settings.offline) {
    if (copy) return copy;
    const { root } = shared[0] ?? own;
    throw new InputError(
      `${name}: no such file or folder, nor is it all in ${root}${missing ? ` (${missing} is missing)` : ""}, ` +
        "and HF_HUB_OFFLINE is set.\nFetch it once with a connection and without that variable.",
    );
  }
  try {
    return await fetchListed(await source.list({ ...remote, failFast: copy !== undefined }));
  } catch (error) {
    // As in huggingface_hub, a private repository that is cached needs no token.
    if (copy && (error instanceof Unreachable || (error instanceof Refused && error.status !== 404))) return copy;
    if (error instanceof Refused && [401, 403, 404].includes(error.status)) {
      throw new InputError(source.explain(error.status), { cause: error });
    }
    throw error;
  }
}

/** Undefined for a repository that holds only a tokenizer. */
function weightsFileOf(name: string, has: (file: string) => boolean): string | undefined {
  const choices = has(ADAPTER_CONFIG_FILE) ? [ADAPTER_WEIGHTS_FILE] : [WEIGHTS_FILE, INDEX_FILE];
  const file = choices.find(has);
  if (file || !(has("config.json") || has(ADAPTER_CONFIG_FILE))) return file;
  throw new InputError(
    `${name} has a config, but no ${choices.join(" or ")}. Only safetensors weights are read.\n` +
      "Load the model in transformers and call save_pretrained, which writes them.",
  );
}

/** A file system's refusal, as the store reports it. */
function isReadOnly(error: unknown): boolean {
  const { cause } = error as { cause?: { code?: unknown } };
  return ["EACCES", "EPERM", "EROFS"].includes(String(cause?.code));
}
