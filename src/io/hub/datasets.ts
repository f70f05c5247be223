// Remote data as a part of the store. A data set's repository is a folder whose listing is known, and a URL is a file.
// So the rules for local folders and globs choose among them, and only what is chosen is downloaded.

import { InputError } from "../../errors.ts";
import { keyOf } from "../memory-store.ts";
import type { Watch } from "../progress.ts";
import { type ByteSource, joinPath, type Store } from "../store.ts";
import { HUB_DATASETS, REPOSITORY } from "./data-names.ts";
import { type Choice, fetchRepository, type HubSettings, type Snapshot } from "./hub.ts";
import { fetchWebFile } from "./web-file.ts";

export interface RemoteData {
  /** Reads the remote names too. A file that was not fetched is downloaded when it is opened. */
  readonly store: Store;
  readonly notes: readonly string[];
  /** Downloads the files of each repository together, which asks the Hub once for all of them. */
  fetch(paths: readonly string[]): Promise<void>;
}

interface Repository {
  readonly snapshot: Snapshot;
  /** By path, with a slash before it: the names in each folder, and none for a file. */
  readonly tree: Map<string, Set<string>>;
  /** Each download that has begun, by the same paths. They need not all go to one cache. */
  readonly fetched: Map<string, Promise<Snapshot>>;
}

const CARD = "README.md";
const SHARD = /^(.*-)\d{5}(-of-(\d{5}))/;

/** `addresses` has each name that `remoteName` gave, with the input as it was written. */
export async function openRemoteData(
  local: Store,
  settings: HubSettings,
  addresses: ReadonlyMap<string, string>,
  watch: Watch,
): Promise<RemoteData> {
  // With pins, the listing and the files come from one commit.
  const hub = { ...settings, commits: settings.commits ?? {} };
  const repositories = new Map<string, Repository>();
  const notes: string[] = [];

  function fetchFrom(root: string, choose: Choice): Promise<Snapshot> {
    const name = decodeURIComponent(root.slice(HUB_DATASETS.length));
    return fetchRepository(local, hub, { type: "dataset", name }, choose, {
      signal: watch.signal,
      onProgress: ({ file, done, total }) => watch.onProgress?.({ what: `Downloading ${file}`, done, total }),
    });
  }

  for (const root of new Set([...addresses.keys()].flatMap((name) => REPOSITORY.exec(name) ?? []))) {
    const snapshot = await fetchFrom(root, ({ files }) => files.filter((file) => file === CARD));
    const fetched = new Map([[`/${CARD}`, Promise.resolve(snapshot)]]);
    repositories.set(root, { snapshot, tree: treeOf(snapshot.files), fetched });
    if (snapshot.partial)
      notes.push(`${root} cannot be listed offline, so it has only the files in ${snapshot.folder}.`);
  }

  /** `key` cannot lead out of the repository. */
  function locate(path: string): (Repository & { root: string; key: string }) | undefined {
    const [root = ""] = REPOSITORY.exec(path) ?? [];
    const repository = repositories.get(root);
    return repository && { ...repository, root, key: keyOf(path.slice(root.length)) };
  }

  async function fetch(paths: readonly string[]): Promise<void> {
    const places = paths.flatMap((path) => locate(path) ?? []);
    for (const [root, { snapshot, fetched }] of repositories) {
      const keys = places.filter((place) => place.root === root && !fetched.has(place.key)).map(({ key }) => key);
      if (keys.length === 0) continue;
      if (snapshot.partial) checkShards(root, keys, snapshot.files);
      const fetching = fetchFrom(root, () => keys.map((key) => key.slice(1)));
      for (const key of keys) fetched.set(key, fetching);
      await fetching;
    }
  }

  async function kind(path: string): Promise<"file" | "folder" | undefined> {
    const place = locate(path);
    if (!place) return addresses.has(path) ? "file" : local.kind(path);
    const names = place.tree.get(place.key);
    return names && (names.size > 0 ? "folder" : "file");
  }

  async function list(folder: string): Promise<string[]> {
    const place = locate(folder);
    return place ? [...(place.tree.get(place.key) ?? [])].sort() : local.list(folder);
  }

  async function cachedPath(path: string): Promise<string> {
    const place = locate(path);
    if (!place) return fetchWebFile(local, hub, { name: path, address: addresses.get(path) as string }, watch);
    const { root, key, tree, fetched } = place;
    if ((await kind(path)) !== "file") throw new InputError(`${path}: no such file.`);
    if (!fetched.has(key)) {
      // A row names this image or clip. Other rows will name those beside it.
      const [folder, extension] = [key.replace(/\/[^/]*$/, ""), /\.[^./]*$/.exec(key)?.[0] ?? key];
      const beside = [...(tree.get(folder) ?? [])].map((name) => `${folder}/${name}`);
      await fetch(
        beside.filter((each) => each.endsWith(extension) && !tree.get(each)?.size).map((each) => root + each),
      );
    }
    return joinPath((await (fetched.get(key) as Promise<Snapshot>)).folder, key.slice(1));
  }

  async function open(path: string): Promise<ByteSource> {
    if (!addresses.has(path) && !locate(path)) return local.open(path);
    const file = await local.open(await cachedPath(path));
    return { ...file, name: path, size: file.size, read: (offset, length) => file.read(offset, length) };
  }

  const readOnly = (path: string): Promise<never> => Promise.reject(new Error(`${path}: data is only read.`));
  const store = { kind, list, open, write: readOnly, append: readOnly, rename: readOnly, remove: readOnly };
  return { store, notes, fetch };
}

function treeOf(files: readonly string[]): Repository["tree"] {
  const tree: Repository["tree"] = new Map([["", new Set()]]);
  for (const file of files) {
    let path = "";
    for (const name of file.split("/")) {
      tree.get(path)?.add(name);
      path += `/${name}`;
      if (!tree.has(path)) tree.set(path, new Set());
    }
  }
  return tree;
}

/** Another program may have cached only some of a split's shards. */
function checkShards(root: string, keys: readonly string[], files: readonly string[]): void {
  const splitOf = (path: string): string | undefined => SHARD.exec(path)?.slice(1, 3).join("*");
  const cached = files.map((file) => splitOf(`/${file}`));
  for (const split of new Set(keys.flatMap((key) => splitOf(key) ?? []))) {
    const [count, total] = [cached.filter((each) => each === split).length, Number(split.slice(-5))];
    if (count < total)
      throw new InputError(`Only ${count} of the shards ${root}${split} are in the cache. Run once with the network.`);
  }
}
