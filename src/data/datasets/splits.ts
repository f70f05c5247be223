// Divides a dataset's folder into training and validation files, by Hugging Face's naming of splits: train.jsonl,
// data/train-00000-of-00002.parquet, train/0000.parquet, test_prefs-00000-of-00001.parquet.

import { InputError } from "../../errors.ts";

type Split = "train" | "validation" | "test";

const SPLIT_WORDS: [Split, RegExp][] = [
  ["train", /^train(ing)?$/],
  ["validation", /^(validation|valid|val|dev|eval|evaluation)$/],
  ["test", /^test(ing)?$/],
];

const DATA_FORMATS = ["", ".txt", ".md", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".bin"];

/** Files that describe a dataset and are not part of it. */
export const NOT_DATA =
  /(^|\/)((readme|licen[cs]e|copying|notice|citation)(\.(md|txt|rst|cff))?|(dataset_(infos?|dict)|state)\.json)$/i;

/** `files` are all those under `folder`. Without a training split, the folder is not divided. */
export function splitFolder(folder: string, files: readonly string[]): { train: string[]; validation: string[] } {
  const data = files.filter((file) => !NOT_DATA.test(file));
  const splits = data.map((file) => splitOf(file.slice(folder.length).toLowerCase()));
  const inSplit = (split?: Split): string[] => data.filter((_, index) => splits[index] === split);
  const [train, validation, test] = [inSplit("train"), inSplit("validation"), inSplit("test")];
  if (train.length === 0) return { train: [...files], validation: [] };

  // Scripts and pictures may lie beside the splits, so only data formats count.
  const formats = new Set([...DATA_FORMATS, ...train.map(extensionOf)]);
  const others = inSplit(undefined).filter((file) => formats.has(extensionOf(file)));
  if (others.length === 0) return { train, validation: validation.length > 0 ? validation : test };
  // With no validation or test split, "train" is just a word in a name, as in "training-log.txt".
  if (validation.length + test.length === 0)
    return { train: data.filter((file) => formats.has(extensionOf(file))), validation: [] };
  throw new InputError(
    `${folder} has splits, such as ${train[0]}, but ${others[0]} is in none of them.\n` +
      "Name the files with `trainData` and `valData`.",
  );
}

/** A folder named for a split decides. Otherwise the path's last such word does: earlier ones may name the dataset. */
function splitOf(path: string): Split | undefined {
  const lastSplit = (words: string[]): Split | undefined =>
    words.flatMap((word) => SPLIT_WORDS.filter(([, pattern]) => pattern.test(word))).at(-1)?.[0];
  return lastSplit(path.split("/")) ?? lastSplit(path.split(/[-._/\d]+/));
}

function extensionOf(file: string): string {
  return /\.[^./]*$/.exec(file.toLowerCase().replace(/\.gz$/, ""))?.[0] ?? "";
}
