// Tells training files from held-out ones, by Hugging Face's naming of splits: train.jsonl,
// data/train-00000-of-00002.parquet, train/0000.parquet, test_prefs-00000-of-00001.parquet.

import { InputError } from "../../errors.ts";

export type Split = "train" | "validation" | "test";
export type Splits<T = string> = Record<Split, T[]>;

/** Which part of a data set to read, where the input is a folder or a Hub id. */
export interface DatasetChoice {
  readonly datasetConfig?: string;
  readonly datasetTrainSplit?: string;
  readonly datasetTestSplit?: string;
}

const SPLIT_WORDS: [Split, RegExp][] = [
  ["train", /^train(ing)?$/],
  ["validation", /^(validation|valid|val|dev|eval|evaluation)$/],
  ["test", /^test(ing)?$/],
];

/** The extensions of files of rows. */
export const ROW_FILE = /\.(jsonl?|ndjson|jsonlines|csv|tsv|parquet)(\.gz)?$/i;

/** Files that describe a dataset and are not part of it. */
export const NOT_DATA =
  /(^|\/)((readme|licen[cs]e|copying|notice|citation)(\.(md|txt|rst|cff))?|(dataset_(infos?|dict)|state)\.json)$/i;

export async function mapSplits<T, U>(splits: Splits<T>, open: (file: T) => Promise<U>): Promise<Splits<U>> {
  const opened: Splits<U> = { train: [], validation: [], test: [] };
  for (const split of ["train", "validation", "test"] as const)
    for (const file of splits[split]) opened[split].push(await open(file));
  return opened;
}

/** Rows, plain text or tokens. */
export function isDataFile(file: string): boolean {
  return ROW_FILE.test(file) || [".txt", ".bin"].includes(extensionOf(file));
}

/** `files` are all those under `folder`. If no name has a split, all are for training. */
export function splitFolder(folder: string, files: readonly string[], asInRelease1 = false): Splits {
  const data = files.filter((file) => !NOT_DATA.test(file));
  const names = data.map((file) => file.slice(folder.length).replace(/^\//, ""));
  const splits = splitsOf(asInRelease1 ? names : names.map(respell));
  const inSplit = (split?: Split): string[] => data.filter((_, index) => splits[index] === split);
  const [train, validation, test] = [inSplit("train"), inSplit("validation"), inSplit("test")];
  const hasHeldOut = validation.length + test.length > 0;

  // Scripts and pictures may lie beside the splits, so only data formats count.
  const formats = new Set(["", ".md", ...train.map(extensionOf)]);
  const isData = (file: string): boolean => isDataFile(file) || formats.has(extensionOf(file));
  const others = inSplit(undefined).filter(isData);
  if (train.length === 0) {
    // In a tree of source code or documentation, "test" is no split.
    const isDataset = hasHeldOut && !asInRelease1 && 2 * data.filter(isDataFile).length >= data.length;
    return isDataset ? { train: others, validation, test } : { train: [...files], validation: [], test: [] };
  }
  // With no validation or test split, "train" is just a word in a name, as in "training-log.txt".
  if (others.length > 0 && !hasHeldOut) return { train: data.filter(isData), validation, test };

  const advice = "Name the files with `trainData` and `valData`.";
  if (others.length > 0)
    throw new InputError(`${folder} has splits, such as ${train[0]}, but ${others[0]} is in none of them.\n${advice}`);
  if (!asInRelease1) checkOneSubset(folder, train);
  return { train, validation, test };
}

/** `train` are the files of a training split in `folder`. */
export function checkOneSubset(folder: string, train: readonly string[]): void {
  const subsets = train.map((file) => subsetOf(file.slice(folder.length).replace(/^\//, "")));
  const second = train.find((_, index) => subsets[index] !== subsets[0]);
  if (!second) return;
  throw new InputError(
    `${folder} has several subsets, such as ${train[0]} and ${second}.\n` +
      "Choose a folder with `datasetConfig` or a split with `datasetTrainSplit`, or name the files.",
  );
}

/**
 * The split of each path in a list, such as a glob's matches. A folder's path ends with "/". The folders that all paths
 * share say nothing, and of the others only the first and the last count.
 */
export function splitsInList(paths: readonly string[]): (Split | undefined)[] {
  const parts = paths.map((path) => path.split(/[/\\](?=.)/));
  const isShared = (depth: number): boolean =>
    parts.every((each) => depth < each.length - 1 && each[depth] === parts[0][depth]);
  let shared = 0;
  while (parts.length > 0 && isShared(shared)) shared++;
  const names = parts.map((each) => each.slice(shared).filter((_, at, { length }) => at === 0 || at >= length - 2));
  // A run's copies of its training files were divided before they were copied.
  const isCopy = (path: string): boolean => /(^|[/\\])inputs[/\\]train(-\d+)?[/\\][^/\\]+$/.test(path);
  return splitsOf(names.map((name) => respell(name.join("/")))).map((split, index) =>
    isCopy(paths[index]) ? "train" : split,
  );
}

/** Other spellings of a split, such as "testset", "trainData" or "held_out", as its plain word. */
function respell(path: string): string {
  return path
    .replace(/(?<![a-z])(train(?:ing)?|test|val|valid|validation|dev|eval)[-_ ]?(?:set|data|split)(?![a-z])/gi, "$1")
    .replace(/(?<![a-z])(?:h[eo]ld[-_ ]?out|devtest|validate(?=\.)|evals(?=\.))(?![a-z])/gi, "validation");
}

/** Without a training split to confirm it, the word may belong to a title, as in "the-test-of-time.txt". */
function splitsOf(names: readonly string[]): (Split | undefined)[] {
  const splits = names.map(splitOf);
  if (splits.includes("train")) return splits;
  return names.map((name) => {
    const parts = name.toLowerCase().split("/");
    const file = parts.pop() as string;
    const words = wordsOf(file.replace(/\.\w+(\.gz)?$/, ""));
    if (file && !isDataFile(file)) return undefined;
    return lastSplit(parts) ?? lastSplit([...(ROW_FILE.test(file) ? words.slice(0, 1) : []), ...words.slice(-1)]);
  });
}

/** A folder named for a split decides. Otherwise the path's last such word does: earlier ones may name the dataset. */
export function splitOf(path: string): Split | undefined {
  const lower = path.toLowerCase();
  return lastSplit(lower.split("/")) ?? lastSplit(wordsOf(lower));
}

function lastSplit(words: string[]): Split | undefined {
  return words.flatMap((word) => SPLIT_WORDS.filter(([, pattern]) => pattern.test(word))).at(-1)?.[0];
}

function wordsOf(path: string): string[] {
  return path.split(/[-._/ ()\d]+/).filter(Boolean);
}

/** What sets one training split apart from another: "en" in en/train.csv, or "train_sft" in the names of its shards. */
function subsetOf(name: string): string {
  const parts = name.split("/");
  const depth = parts.findIndex((part) => splitOf(part) === "train");
  return [...parts.slice(0, depth), /^(.*)-\d{5}-of-\d{5}/.exec(parts[depth])?.[1]].join("/");
}

export function extensionOf(file: string): string {
  return /\.[^./]*$/.exec(file.toLowerCase().replace(/\.gz$/, ""))?.[0] ?? "";
}
