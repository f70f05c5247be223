// Files that rows name, such as clips and images. A path is tried from the data file's folder, and then as given. A
// browser has no folders, so there it is looked up among the files that were given with the data file.
//
// A run that carries its inputs puts these into a folder beside the data file's copy, each named by a hash of the path
// as the row wrote it. So the rows stay as they are, and any path travels, even an absolute one.

import { InputError } from "../../errors.ts";
import { Checksum } from "../../io/checksum.ts";
import { inEncoding } from "../../io/encodings.ts";
import { keyOf } from "../../io/memory-store.ts";
import { type ByteSource, blobSource, joinPath, type Store } from "../../io/store.ts";
import { UNPACKED_MARK } from "../../io/zip.ts";
import { isImageName } from "../../vision/rows/names.ts";
import { findSplits } from "./files.ts";
import { divideFolder, NOT_DATA } from "./splits.ts";

export interface Attachment {
  /** As the row wrote it. */
  readonly path: string;
  readonly source: ByteSource;
}

/** A file of rows, which remembers what they have named. */
export interface DataFile {
  readonly path: string;
  readonly source: ByteSource;
  /** A missing file is an InputError. */
  attach(path: string): Promise<Attachment>;
  /** Where the copies of everything attached so far belong, if this file's own copy is at `path`. */
  copies(path: string): Map<string, ByteSource>;
}

type Finder = (path: string) => Promise<ByteSource>;

/** Among other files, these hold rows. */
const HOLDS_ROWS = /\.(jsonl?|ndjson|jsonlines|csv|tsv|parquet)(\.gz)?$/i;
const COPIES = ".attached";
const SPLITS = ["train", "validation"] as const;

/** Picks the files of rows among others. */
type Chooser = (paths: string[]) => string[];

const byExtension: Chooser = (paths) => paths.filter((path) => HOLDS_ROWS.test(path) && !path.includes(`${COPIES}/`));

/** Rows of text may be in a file of any name. But beside images, there are licences and scripts too. */
export const besideImages: Chooser = (paths) => {
  const others = paths.filter((path) => !isImageName(path) && !path.includes(`${COPIES}/`));
  const named = others.length < paths.length ? byExtension(others).filter((path) => !NOT_DATA.test(path)) : [];
  return named.length > 0 ? named : others;
};

/** The files of rows behind paths, globs and Blobs. What lies beside them is only read if a row names it. */
export async function openDataFiles(
  store: Store,
  inputs: readonly (string | Blob)[],
  encoding?: string,
  choose = byExtension,
): Promise<{ train: DataFile[]; validation: DataFile[] }> {
  const blobs = inputs.filter((input) => input instanceof Blob);
  const amongBlobs = blobFinder(blobs);
  const names = blobs.map(pathOf);
  const chosen = choose(names);
  // A picked folder of images may be in splits.
  const isFolder = names.some(isImageName) && chosen.every((name) => name.includes("/"));
  const picked = isFolder ? divideFolder(sharedFolder(chosen), chosen) : { train: chosen, validation: [] };
  const found = { train: new Map<unknown, DataFile>(), validation: new Map<unknown, DataFile>() };
  for (const input of inputs) {
    if (input instanceof Blob) {
      const name = pathOf(input);
      const split = name ? SPLITS.find((each) => picked[each].includes(name)) : "train";
      const source = inEncoding(blobSource(name || "data.jsonl", input), encoding);
      if (split) found[split].set(input, dataFile(name, source, amongBlobs(folderOf(name))));
      continue;
    }
    // A shell's * names the images too.
    if (isImageName(input) && (await store.kind(input)) === "file") continue;
    const splits = await findSplits(store, [input], choose);
    for (const split of SPLITS)
      for (const path of splits[split])
        found[split].set(
          path,
          dataFile(path, inEncoding(await store.open(path), encoding), await storeFinder(store, path)),
        );
  }
  return { train: [...found.train.values()], validation: [...found.validation.values()] };
}

/** The top folder of these paths, if they all have the same. */
function sharedFolder(paths: readonly string[]): string {
  const tops = new Set(paths.map((path) => path.slice(0, path.indexOf("/"))));
  return tops.size === 1 ? [...tops][0] : "";
}

function dataFile(place: string, source: ByteSource, find: Finder): DataFile {
  const attached = new Map<string, ByteSource>();
  return {
    path: place,
    source,
    async attach(path) {
      if (path.includes("\0")) throw new InputError(`${JSON.stringify(path)} is no file's name.`);
      const file = attached.get(path) ?? (await find(path));
      attached.set(path, file);
      return { path, source: file };
    },
    copies: (copy) => new Map([...attached].map(([path, file]) => [copyOf(copy, path), file])),
  };
}

function copyOf(dataPath: string, path: string): string {
  const extension = /\.[a-z\d]{1,5}$/i.exec(path)?.[0] ?? "";
  return `${dataPath}${COPIES}/${new Checksum().update(path).hex().slice(0, 24)}${extension}`;
}

async function storeFinder(store: Store, dataPath: string): Promise<Finder> {
  // A copy never falls back on the originals: it may have come from another machine.
  const isCopy = (await store.kind(dataPath + COPIES)) === "folder";
  const folder = folderOf(dataPath);
  const above = [...`/${folder}`.matchAll(/[/\\]/g)].map(({ index }) => folder.slice(0, index));
  const isForeign = (await Promise.all(above.map((each) => store.kind(each + UNPACKED_MARK)))).includes("file");
  const placesOf = (path: string): string[] => {
    if (isCopy) return [copyOf(dataPath, path)];
    // A manifest from Windows has backslashes, and macOS may store an accent apart from its letter.
    const slashed = path.replaceAll("\\", "/");
    const spellings = [path, slashed, slashed.normalize("NFC"), slashed.normalize("NFD")];
    const isAbsolute = /^([a-z]:)?\//i.test(slashed);
    const beside = isAbsolute ? [] : spellings.map((each) => joinPath(folder, each));
    if (!isForeign) return [...new Set([...beside, ...spellings])];
    if (!isAbsolute && !slashed.split("/").includes("..")) return [...new Set(beside)];
    throw new InputError(
      `${path} is outside the folder of ${dataPath}, which came from a zip. Move that file out to use it.`,
    );
  };
  return async (path) => {
    const places = placesOf(path);
    for (const place of places) if (await store.kind(place)) return store.open(place);
    throw new InputError(`${path}: no such file${places[0] === path ? "" : `, nor is there ${places[0]}`}.`);
  };
}

/** For a data file's folder, finds by the whole path, and then by the base name. */
function blobFinder(blobs: readonly Blob[]): (folder: string) => Finder {
  const plain = (path: string): string => keyOf(path.replaceAll("\\", "/").normalize());
  const baseOf = (path: string): string => path.slice(path.lastIndexOf("/") + 1);
  const byName = new Map<string, { key: string; blob: Blob }[]>();
  for (const blob of new Set(blobs)) {
    const key = plain(pathOf(blob));
    const alike = byName.get(baseOf(key)) ?? [];
    alike.push({ key, blob });
    byName.set(baseOf(key), alike);
  }
  return (folder) => {
    /** Which path each file was taken for, by its base name alone. */
    const guessed = new Map<Blob, string>();
    return async (path) => {
      const key = plain(path);
      const alike = byName.get(baseOf(key)) ?? [];
      if (alike.length === 0) throw new InputError(`${path}: no such file among those given. Add it to them.`);
      const tests = [(each: string) => each === plain(joinPath(folder, path)), (each: string) => key.endsWith(each)];
      const fitting = tests.map((fits) => alike.filter((file) => fits(file.key))).find(({ length }) => length > 0);
      const [{ blob }, rival] = fitting ?? alike;
      if (rival || (guessed.get(blob) ?? key) !== key)
        throw new InputError(`${path}: several files have that name. Give their whole folder, or rename them.`);
      guessed.set(blob, key);
      return blobSource(pathOf(blob), blob);
    };
  };
}

/** A file from a picked folder knows its path there. A plain Blob has none. */
function pathOf(blob: Blob & { name?: string; webkitRelativePath?: string }): string {
  return blob.webkitRelativePath || blob.name || "";
}

/** With its last slash. */
function folderOf(path: string): string {
  return path.slice(0, Math.max(path.lastIndexOf("/"), path.lastIndexOf("\\")) + 1);
}

/** A fault in a file that a row names also says where the row is. */
export async function located<T>(where: string, work: Promise<T>): Promise<T> {
  try {
    return await work;
  } catch (cause) {
    throw cause instanceof InputError ? new InputError(`${where}: ${cause.message}`, { cause }) : cause;
  }
}
