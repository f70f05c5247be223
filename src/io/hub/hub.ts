// Downloads a model from the Hugging Face Hub, or from a URL, into a folder of the store.
//
//   CACHE/owner/name/COMMIT/           the files
//   CACHE/owner/name/refs/main.json    the listing that a revision had when it was last fetched
//   CACHE/owner/name/refs/COMMIT.json  the listing of a commit that was asked for, or that a revision has left behind
//
// A store writes a file atomically, and a commit's files never change. So there is no lock: two processes
// that fetch at once write the same bytes.

import { InputError } from "../../errors.ts";
import { readConfig } from "../config-json.ts";
import { joinPath, type Store } from "../store.ts";
import { isJsonObject, jsonText, readJson } from "../text.ts";
import { ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILE, INDEX_FILE, shardNames, WEIGHTS_FILE } from "../weight-files.ts";
import { download, Refused, Unreachable } from "./http.ts";
import {
  HUB_ID,
  hubSource,
  type Listing,
  NAMED_TEMPLATE,
  type RepositoryType,
  type Source,
  TEXT_FILES,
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

const WEB_ADDRESS = /^https?:\/\//i;

/** "owner/name", "owner/name@revision", or the URL of a folder. A path such as "configs/small.json" is none. */
export function isRemoteModel(name: string): boolean {
  return WEB_ADDRESS.test(name) || (HUB_ID.test(name) && !/\.(json|ya?ml|nemo)$/i.test(name));
}

/** The parts of "owner/name@revision". Anything else, such as a URL, has neither. */
export function splitHubId(name: string): { id?: string; revision?: string } {
  const [, id, revision] = HUB_ID.exec(name) ?? [];
  return { id, revision };
}

/** The commit whose files are in a folder that `fetchModel` gave. */
export function commitIn(folder: string): string {
  return folder.slice(-40);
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
  const snapshot = await fetchRevision(store, settings, revision, source, choose, watch);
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
  { folder, files }: Snapshot,
  { weights, archiveOf }: FetchOptions,
): AsyncIterable<string> {
  const has = (file: string): boolean => files.includes(file);
  const archive = archiveOf?.([...files]);
  if (archive) return yield archive;
  if (!has("config.json")) refuseSpeech(name, files);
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
): Promise<Snapshot> {
  const remote = { token: source.token, signal };
  const folderOf = ({ version }: Listing): string => joinPath(settings.cache, source.key, version);
  const refs = joinPath(settings.cache, source.key, "refs");
  const refOf = (revision: string): string => joinPath(refs, `${encodeURIComponent(revision)}.json`);
  const snapshotOf = (listing: Listing): Snapshot => ({
    commit: listing.version,
    folder: folderOf(listing),
    files: Object.keys(listing.files),
  });
  const wanted = (listing: Listing): ReturnType<Choice> => choose(snapshotOf(listing));

  async function isCached(listing: Listing): Promise<boolean> {
    for await (const file of wanted(listing)) if (!(await store.kind(joinPath(folderOf(listing), file)))) return false;
    return true;
  }

  async function fetchFiles(listing: Listing): Promise<Snapshot> {
    for await (const file of wanted(listing)) {
      const path = joinPath(folderOf(listing), file);
      if (!listing.undated && (await store.kind(path))) continue;
      const { size, sha256 } = listing.files[file];
      const bytes = download(
        source.urlOf(listing.version, file),
        remote,
        (response) => ({ size, sha256: sha256 ?? source.sha256Of?.(response) }),
        (done, total) => onProgress?.({ file, done, total }),
      );
      await store.write(path, bytes);
    }
    if (known && known.version !== listing.version) await store.write(refOf(known.version), jsonText(known));
    // A cache that is up to date may be read-only.
    if (jsonText(listing) !== jsonText(known)) await store.write(refOf(source.revision), jsonText(listing));
    return snapshotOf(listing);
  }

  const isCommit = VERSION.test(source.revision);
  const known = isCommit
    ? await findCommit(store, refs, source.revision)
    : await readListing(store, refOf(source.revision));
  // An error here says what the model lacked last time, which may have been fixed since.
  const copy = known && (await isCached(known).catch(() => false)) ? snapshotOf(known) : undefined;
  if (copy && (settings.offline || isCommit)) return copy;
  if (settings.offline) {
    throw new InputError(
      `${name}: no such file or folder, nor is it all in ${settings.cache}, and HF_HUB_OFFLINE is set.`,
    );
  }
  try {
    return await fetchFiles(await source.list({ ...remote, failFast: copy !== undefined }));
  } catch (error) {
    if (error instanceof Unreachable && copy) return copy;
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

/** A commit's listing, under whichever revision it was fetched. */
async function findCommit(store: Store, refs: string, commit: string): Promise<Listing | undefined> {
  const listings = await Promise.all((await store.list(refs)).map((file) => readListing(store, joinPath(refs, file))));
  return listings.find((listing) => listing?.version === commit);
}

/** A damaged listing is ignored, and fetched again. */
async function readListing(store: Store, path: string): Promise<Listing | undefined> {
  const json = (await store.kind(path)) && (await readJson(await store.open(path)).catch(() => undefined));
  const valid = isJsonObject(json) && VERSION.test(String(json.version)) && isJsonObject(json.files);
  return valid ? (json as unknown as Listing) : undefined;
}
