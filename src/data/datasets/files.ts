// Expands paths, folders and globs into data files. Their order is the order of the training data, so it is the same on
// every machine.

import { InputError } from "../../errors.ts";
import { REPOSITORY } from "../../io/hub/data-names.ts";
import { joinPath, type Store } from "../../io/store.ts";
import { readText } from "../../io/text.ts";
import { loadGlobMatcher } from "../../lazy/index.ts";
import { type DatasetChoice, type Split, type Splits, splitFolder, splitsInList } from "./splits.ts";

/** Deeper than this, a symbolic link almost surely leads back to its own folder. */
const MAX_FOLDER_DEPTH = 32;

/** The name of a repository or a host says nothing of splits. */
const REMOTE_ROOT = new RegExp(`${REPOSITORY.source}|^https?://[^/]+`);

export interface SplitOptions extends DatasetChoice {
  /** With "validation", all files are for that, except a folder's other splits. Default: "train". */
  readonly split?: "train" | "validation";
  /** Then a validation file that is named among the training files is meant for training, as in train + dev. */
  readonly hasValData?: boolean;
  /** Release 0.1 divided only a folder with a training split, and read no README. */
  readonly asInRelease1?: boolean;
  /** Filters the files of a folder, a glob or a picked list. */
  choose?(files: string[]): string[];
  /** Downloads the remote files among those that were found, and gives those that are to be opened. */
  fetch?<T>(found: Splits<T>): Promise<Splits<T>>;
}

/** A file or a folder among the inputs. */
interface Item<T> {
  readonly name: string;
  /** Whether the user spelt out its path. */
  readonly isNamed?: boolean;
  readonly files: Partial<Splits<T>>;
}

/**
 * Each input is a file, a folder (read recursively), a glob or a Blob. Inputs keep their order, the files of each are
 * sorted, and a file named twice counts once. Hidden files are left out unless named.
 *
 * Names divide a folder's files into splits, and then the inputs themselves. A test split serves for validation if there
 * is no other, and is otherwise left in `test`.
 */
export async function findSplits<T extends string | Blob>(
  store: Store,
  inputs: readonly T[],
  options: SplitOptions = {},
): Promise<Splits<T | string>> {
  const { split: wanted = "train", hasValData, asInRelease1, choose = (files) => files } = options;
  const picked = new Set(choose(inputs.flatMap((input) => (input instanceof Blob ? pathOf(input) : []))));
  const lists: Item<T | string>[][] = [];
  for (const input of inputs) {
    if (typeof input === "string") lists.push(await itemsAt(store, input, options));
    else if (!pathOf(input) || picked.has(pathOf(input)))
      lists.push([{ name: pathOf(input), files: { train: [input] } }]);
  }
  const items = lists.flat();
  const named = splitsInList(items.map(({ name }) => name.replace(REMOTE_ROOT, "")));
  // Files that are all held out, such as test-*.csv, were chosen on purpose.
  const isDivided = wanted === "train" && !asInRelease1 && named.some((split) => !split || split === "train");
  const splits = named.map((split, index) =>
    !isDivided || (split === "validation" && hasValData && items[index].isNamed) ? undefined : split,
  );
  const testsServeAs = splits.includes("validation") ? "test" : "validation";

  const found: Splits<(T | string)[]> = { train: [], validation: [], test: [] };
  for (const [index, { files }] of items.entries()) {
    const { train = [], validation = [], test = [] } = files;
    const own = splits[index] ?? (validation.length + test.length > 0 ? "train" : wanted);
    found[own === "test" ? testsServeAs : own].push(train);
    found.validation.push(validation);
    found[validation.length > 0 ? "test" : "validation"].push(test);
  }
  const distinct = (split: Split): (T | string)[] => [
    ...new Set(found[split].flat().map((file) => (typeof file === "string" ? file.replace(/^(\.\/)+/, "") : file))),
  ];
  const [train, validation, test] = [distinct("train"), distinct("validation"), distinct("test")];
  if (wanted === "train" && train.length === 0 && validation.length > 0)
    throw new InputError(`${items[0].name} has only held-out splits. To train on ${validation[0]}, name that file.`);
  return options.fetch?.({ train, validation, test }) ?? { train, validation, test };
}

async function itemsAt(store: Store, path: string, options: SplitOptions): Promise<Item<string>[]> {
  const { choose, asInRelease1, datasetConfig, datasetTrainSplit, datasetTestSplit } = options;
  const [kind, all] = [await store.kind(path), await expand(store, path)];
  const isOnHub = REPOSITORY.test(path);
  const chosen = kind === "file" || !choose ? all : choose(all);
  // A repository without rows has a message of its own.
  const files = chosen.length === 0 && isOnHub && kind ? all : chosen;
  if (files.length === 0) throw new InputError(`${path} has no file of rows, such as a .jsonl.`);
  if (kind !== "folder") return files.map((name) => ({ name, isNamed: kind === "file", files: { train: [name] } }));

  const readme = joinPath(path, "README.md");
  const text = all.includes(readme) ? await readText(await store.open(readme)).catch(() => "") : "";
  const yaml = /^---\r?\n(.*?)\n---/s.exec(text)?.[0].slice(0, -3) ?? "";
  const card = /^configs:\s*$/m.test(yaml) ? yaml : undefined;
  const splits =
    (card || isOnHub || datasetConfig || datasetTrainSplit || datasetTestSplit) && !asInRelease1
      ? await (await import("./dataset-card.ts")).splitDataset(path, card, files, options)
      : splitFolder(path, files, asInRelease1);
  return [{ name: path.replace(/[/\\]*$/, "/"), isNamed: true, files: splits }];
}

/** A file from a picked folder has a relative path. A bare Blob has none. */
export function pathOf(blob: Blob & { name?: string; webkitRelativePath?: string }): string {
  return blob.webkitRelativePath || blob.name || "";
}

/** The file at `path`, or the files of a folder or a glob that pass `isWanted`. */
export async function findFiles(store: Store, path: string, isWanted: (file: string) => boolean): Promise<string[]> {
  return (await expand(store, path)).filter((file) => file === path || isWanted(file));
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
  const { picomatch } = await loadGlobMatcher();
  const [root] = REPOSITORY.exec(glob) ?? [glob.startsWith("/") ? "/" : ""];
  const levels = glob.slice(root.length).split(/[/\\]/).filter(Boolean);
  let paths = [root];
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
