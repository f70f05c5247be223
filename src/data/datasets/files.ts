// Expands paths, folders and globs into data files. Their order is the order of the training data, so it is the same on
// every machine.

import { InputError } from "../../errors.ts";
import { type ByteSource, joinPath, type Store } from "../../io/store.ts";
import { splitFolder } from "./splits.ts";

/** Deeper than this, a symbolic link almost surely leads back to its own folder. */
const MAX_FOLDER_DEPTH = 32;

/** The extensions of files of rows. */
export const ROW_FILE = /\.(jsonl?|ndjson|jsonlines|csv|tsv|parquet)(\.gz)?$/i;

/**
 * Each path is a file, a folder (read recursively) or a glob. Paths keep their order, the files of each are sorted, and
 * a file named twice counts once. Hidden files are left out unless named.
 *
 * A folder with splits gives its training and validation files separately. A test split is never trained on, and serves
 * as the validation split if there is none. Any other path is all training data.
 */
export async function openSplits(
  store: Store,
  paths: readonly string[],
): Promise<{ train: ByteSource[]; validation: ByteSource[] }> {
  const { train, validation } = await findSplits(store, paths);
  return { train: await openEach(store, train), validation: await openEach(store, validation) };
}

/** Like `openSplits`, but gives paths. `choose` filters the files of a folder or a glob. */
export async function findSplits(
  store: Store,
  paths: readonly string[],
  choose = (files: string[]): string[] => files,
): Promise<{ train: string[]; validation: string[] }> {
  const train: string[][] = [];
  const validation: string[][] = [];
  for (const path of paths) {
    const files = await expand(store, path).then((all) => (all[0] === path ? all : choose(all)));
    if (files.length === 0) throw new InputError(`${path} has no file of rows, such as a .jsonl.`);
    const splits = (await store.kind(path)) === "folder" ? splitFolder(path, files) : { train: files, validation: [] };
    train.push(splits.train);
    validation.push(splits.validation);
  }
  const distinct = (files: string[][]): string[] => [
    ...new Set(files.flat().map((path) => path.replace(/^(\.\/)+/, ""))),
  ];
  return { train: distinct(train), validation: distinct(validation) };
}

/** The file at `path`, or the files of a folder or a glob that pass `isWanted`. */
export async function findFiles(store: Store, path: string, isWanted: (file: string) => boolean): Promise<string[]> {
  return (await expand(store, path)).filter((file) => file === path || isWanted(file));
}

async function openEach(store: Store, files: readonly string[]): Promise<ByteSource[]> {
  const sources: ByteSource[] = [];
  for (const file of files) sources.push(await store.open(file));
  return sources;
}

async function expand(store: Store, path: string): Promise<string[]> {
  const exists = (await store.kind(path)) !== undefined;
  if (!exists && !/[*?[{]/.test(path)) throw new InputError(`${path}: no such file or folder.`);
  const files: string[] = [];
  for (const match of exists ? [path] : await matchGlob(store, path))
    for (const file of await filesAt(store, match)) files.push(file);
  if (files.length > 0) return files;
  throw new InputError(exists ? `${path}: the folder has no files.` : `No file matches ${path}.`);
}

/** Matches one level at a time, so that only folders which can lead to a match are listed. */
async function matchGlob(store: Store, glob: string): Promise<string[]> {
  // Loaded only for a glob: it is CommonJS, which a bundler's dev server does not convert for a worker.
  const { default: picomatch } = await import("picomatch/posix.js");
  const levels = glob.split(/[/\\]/).filter(Boolean);
  let paths = [glob.startsWith("/") ? "/" : ""];
  for (const [index, level] of levels.entries()) {
    // "**" matches any depth, so the rest of the pattern is tried on every file below.
    const recursive = level === "**";
    // Parentheses are literal, as in "data (1)". macOS may store names in decomposed Unicode.
    const pattern = (recursive ? levels.slice(index).join("/") : level).replace(/[()|]/g, "[$&]").normalize();
    const matches = picomatch(pattern, { nonegate: true });
    const found: string[] = [];
    for (const path of paths) {
      const folder = path || ".";
      if ((await store.kind(folder)) !== "folder") continue;
      // A name that exists is not a pattern, since real names hold brackets too.
      if (!/[*?]/.test(level) && (await store.kind(joinPath(path, level)))) {
        found.push(joinPath(path, level));
        continue;
      }
      const names = recursive
        ? (await filesAt(store, folder)).map((file) => file.slice(folder.length).replace(/^\//, ""))
        : await store.list(folder);
      for (const name of names) if (!isHidden(name) && matches(name.normalize())) found.push(joinPath(path, name));
    }
    paths = found;
    if (recursive) break;
  }
  return paths;
}

async function filesAt(store: Store, path: string, depth = 0): Promise<string[]> {
  if ((await store.kind(path)) !== "folder") return [path];
  if (depth > MAX_FOLDER_DEPTH)
    throw new InputError(`${path} is over ${MAX_FOLDER_DEPTH} folders deep. Does a link form a loop?`);
  const files: string[][] = [];
  const names = await store.list(path);
  // A run may be written inside its own data's folder, and must not become data when it resumes.
  if (depth > 0 && names.includes("run.json") && names.includes("metrics.jsonl")) return [];
  for (const name of names) {
    if (!isHidden(name)) files.push(await filesAt(store, joinPath(path, name), depth + 1));
  }
  return files.flat();
}

/** Dot files, and what Windows, Office and macOS leave in folders unasked. */
function isHidden(name: string): boolean {
  return /^(\..*|~\$.*|thumbs\.db|desktop\.ini|__MACOSX)$/i.test(name);
}
