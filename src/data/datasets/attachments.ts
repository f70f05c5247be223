// Attachments are the files that rows name, such as audio clips and images. A path is tried relative to the data file's
// folder, and then as given. In a browser it is looked up among the files that were picked with the data file.
//
// A run that copies its inputs puts the attachments in a folder beside the data file's copy, each named by a hash of
// the path as the row wrote it. So the rows need no rewriting, and even absolute paths work on another machine.

import { InputError } from "../../errors.ts";
import { Checksum } from "../../io/checksum.ts";
import { inEncoding } from "../../io/encodings.ts";
import { REPOSITORY } from "../../io/hub/data-names.ts";
import { keyOf } from "../../io/memory-store.ts";
import { type ByteSource, blobSource, joinPath, type Store } from "../../io/store.ts";
import { UNPACKED_MARK } from "../../io/zip.ts";
import { isImageName } from "../../vision/rows/names.ts";
import { findSplits, pathOf, type SplitOptions } from "./files.ts";
import { mapSplits, NOT_DATA, ROW_FILE, type Splits } from "./splits.ts";

export interface Attachment {
  /** As the row wrote it. */
  readonly path: string;
  readonly source: ByteSource;
}

/** A file of rows, which keeps track of the attachments that they name. */
export interface DataFile {
  readonly path: string;
  readonly source: ByteSource;
  /** Throws an InputError if the file is missing. */
  attach(path: string): Promise<Attachment>;
  /** The attachments so far, by the paths that their copies get if this file is copied to `path`. */
  copies(path: string): Map<string, ByteSource>;
}

type Finder = (path: string) => Promise<ByteSource>;

/** The suffix of the folder that holds the copies. */
const COPIES = ".attached";

/** Picks the files of rows out of a folder's files. */
type Chooser = (paths: string[]) => string[];

const byExtension: Chooser = (paths) => paths.filter((path) => ROW_FILE.test(path) && !path.includes(`${COPIES}/`));

/**
 * For text data, whose files may have any name. If there are images, it goes by extension, to skip licences and
 * scripts.
 */
export const chooseTextFiles: Chooser = (paths) => {
  const others = paths.filter((path) => !isImageName(path) && !path.includes(`${COPIES}/`));
  const named = others.length < paths.length ? byExtension(others).filter((path) => !NOT_DATA.test(path)) : [];
  return named.length > 0 ? named : others;
};

/** Opens the files of rows among paths, globs and Blobs. Any other file is read only if a row names it. */
export async function openDataFiles(
  store: Store,
  inputs: readonly (string | Blob)[],
  encoding?: string,
  options: SplitOptions = {},
): Promise<Splits<DataFile>> {
  const findAmongBlobs = blobFinder(inputs.filter((input) => input instanceof Blob));
  const given: (string | Blob)[] = [];
  // A shell expands * to the images too.
  for (const input of inputs)
    if (input instanceof Blob || !isImageName(input) || (await store.kind(input)) !== "file") given.push(input);
  return mapSplits(await findSplits(store, given, { choose: byExtension, ...options }), async (file) => {
    if (typeof file === "string")
      return dataFile(file, inEncoding(await store.open(file), encoding), await storeFinder(store, file));
    const name = pathOf(file);
    return dataFile(name, inEncoding(blobSource(name || "data.jsonl", file), encoding), findAmongBlobs(folderOf(name)));
  });
}

function dataFile(dataPath: string, source: ByteSource, find: Finder): DataFile {
  const attached = new Map<string, ByteSource>();
  return {
    path: dataPath,
    source,
    async attach(path) {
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
  const ancestors = [...`/${folder}`.matchAll(/[/\\]/g)].map(({ index }) => folder.slice(0, index));
  const isFromZip = (await Promise.all(ancestors.map((each) => store.kind(each + UNPACKED_MARK)))).includes("file");
  const [root] = REPOSITORY.exec(dataPath) ?? [];
  const candidatesOf = (path: string): string[] => {
    if (isCopy) return [copyOf(dataPath, path)];
    // A manifest from Windows has backslashes, and macOS may store names in decomposed Unicode.
    const slashed = path.replaceAll("\\", "/");
    const spellings = [path, slashed, slashed.normalize("NFC"), slashed.normalize("NFD")];
    const isAbsolute = /^([a-z]:)?\//i.test(slashed);
    const beside = isAbsolute ? [] : spellings.map((each) => joinPath(folder, each));
    // Remote rows never name a file of this machine.
    if (root) return [...new Set([...beside, ...spellings.map((each) => joinPath(root, each))])];
    if (/^https?:\/\//.test(dataPath))
      throw new InputError(`${path} is not fetched for rows from a URL. Download the rows with their files.`);
    if (!isFromZip) return [...new Set([...beside, ...spellings])];
    // Rows that came from a zip may name only files inside their own folder.
    if (!isAbsolute && !slashed.split("/").includes("..")) return [...new Set(beside)];
    throw new InputError(
      `${path} is outside the folder of ${dataPath}, which came from a zip. Move that file out to use it.`,
    );
  };
  return async (path) => {
    const candidates = candidatesOf(path);
    for (const place of candidates) if (await store.kind(place)) return store.open(place);
    throw new InputError(`${path}: no such file${candidates[0] === path ? "" : `, nor is there ${candidates[0]}`}.`);
  };
}

/** Makes a finder for each data file's folder. It matches the whole path, else a suffix of it, else the base name. */
function blobFinder(blobs: readonly Blob[]): (folder: string) => Finder {
  const normalize = (path: string): string => keyOf(path.replaceAll("\\", "/").normalize());
  const baseOf = (path: string): string => path.slice(path.lastIndexOf("/") + 1);
  const byName = new Map<string, { key: string; blob: Blob }[]>();
  for (const blob of new Set(blobs)) {
    const key = normalize(pathOf(blob));
    const sameName = byName.get(baseOf(key)) ?? [];
    sameName.push({ key, blob });
    byName.set(baseOf(key), sameName);
  }
  return (folder) => {
    /** The path that each file was matched to, so that two paths never resolve to one file. */
    const claimedBy = new Map<Blob, string>();
    return async (path) => {
      const key = normalize(path);
      const sameName = byName.get(baseOf(key)) ?? [];
      if (sameName.length === 0) throw new InputError(`${path}: no such file among those given. Add it to them.`);
      const tests = [
        (each: string) => each === normalize(joinPath(folder, path)),
        (each: string) => key.endsWith(each),
      ];
      const fitting = tests.map((fits) => sameName.filter((file) => fits(file.key))).find(({ length }) => length > 0);
      const [{ blob }, ambiguous] = fitting ?? sameName;
      if (ambiguous || (claimedBy.get(blob) ?? key) !== key)
        throw new InputError(`${path}: several files have that name. Give their whole folder, or rename them.`);
      claimedBy.set(blob, key);
      return blobSource(pathOf(blob), blob);
    };
  };
}

/** Includes the trailing slash. */
function folderOf(path: string): string {
  return path.slice(0, Math.max(path.lastIndexOf("/"), path.lastIndexOf("\\")) + 1);
}

/** Prefixes an InputError from `work` with `where`, the file and line of the row. */
export async function located<T>(where: string, work: Promise<T>): Promise<T> {
  try {
    return await work;
  } catch (cause) {
    throw cause instanceof InputError ? new InputError(`${where}: ${cause.message}`, { cause }) : cause;
  }
}
