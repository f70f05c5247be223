// Chooses a data set's subset and splits, as `load_dataset` does. Its card, README.md, may list the subsets ("configs")
// and their files in YAML at its top. Otherwise the files' names tell the splits.

import { z } from "zod";
import { InputError } from "../../errors.ts";
import { REPOSITORY } from "../../io/hub/data-names.ts";
import { bytesSource } from "../../io/store.ts";
import { readYaml } from "../../io/yaml.ts";
import { loadGlobMatcher } from "../../lazy/index.ts";
import { MAX_TEXT_LENGTH } from "../../limits.ts";
import {
  checkOneSubset,
  type DatasetChoice,
  extensionOf,
  isDataFile,
  NOT_DATA,
  type Split,
  type Splits,
  splitFolder,
  splitOf,
} from "./splits.ts";

const GLOBS = z.union([z.string().transform((glob) => [glob]), z.array(z.string())]);
const SUBSET = z.object({
  config_name: z.coerce.string(),
  default: z.boolean().optional(),
  data_dir: z.string().default(""),
  data_files: z
    .union([
      GLOBS.transform((path) => [{ split: "train", path }]),
      z.array(z.object({ split: z.string(), path: GLOBS })),
    ])
    .optional(),
});
type Subset = z.output<typeof SUBSET>;

/** Older cards list only the names of subsets that a script makes. */
const CARD = z.object({ configs: z.union([z.array(SUBSET), z.array(z.string()).transform(() => [])]) });

/** Of formats that are equally common in a repository, the first is read. */
const FORMATS = [".parquet", ".jsonl", ".json", ".csv", ".tsv", ".ndjson", ".jsonlines", ".txt", ".bin"];

type Choice = DatasetChoice & { readonly split?: Split };

/** `all` are the files under `folder`. `yaml` is the card's front matter, if that has "configs". */
export async function splitDataset(
  folder: string,
  yaml: string | undefined,
  all: readonly string[],
  choice: Choice,
): Promise<Splits> {
  const root = folder.replace(/\/*$/, "/");
  const isOnHub = REPOSITORY.test(root);
  const files = isOnHub ? dataFilesOf(folder, all) : all;
  const subsets = yaml ? await readSubsets(root, yaml) : [];
  const subset = chooseSubset(root, subsets.length > 0 ? subsets : foldersAsSubsets(root, files, choice), choice);
  const base = root + `${subset.data_dir}/`.replace(/^\.?\/+/, "").replace(/\/+$/, "/");
  const inside = files.filter((file) => file.startsWith(base));
  if (!subset.data_files && !isOnHub && !choice.datasetTrainSplit && !choice.datasetTestSplit)
    return splitFolder(base, inside);

  const data = inside.filter((file) => !NOT_DATA.test(file));
  const { picomatch } = await loadGlobMatcher();
  const byCard = subset.data_files?.map(({ split, path }): [string, string[]] => {
    const matches = picomatch(path);
    return [split, data.filter((file) => matches(file.slice(base.length)))];
  });
  const named = byCard ? new Map(byCard) : splitsByName(base, data.filter(isDataFile), choice);
  if (isOnHub && !byCard) for (const [name, own] of named) named.set(name, inCommonFormat(own));
  if (!isOnHub && !byCard) for (const own of named.values()) checkOneSubset(base, own);
  if ([...named.values()].flat().length === 0)
    throw new InputError(`${folder} has no data file for the subset "${subset.config_name}".`);
  return chooseSplits(folder, named, choice);
}

/** A repository also holds scripts, pictures and archives, and none of them is downloaded. */
function dataFilesOf(folder: string, all: readonly string[]): string[] {
  const files = all.filter((file) => isDataFile(file) && !NOT_DATA.test(file) && !file.endsWith("/config.json"));
  if (files.length > 0) return files;
  throw new InputError(
    `${folder} has no Parquet, JSON, CSV or text file. Archives are not read, and a loading script is not run.\n` +
      "The Hub keeps most data sets as Parquet too: add @refs/convert/parquet to the id.",
  );
}

async function readSubsets(root: string, yaml: string): Promise<Subset[]> {
  const card = bytesSource(`${root}README.md`, new TextEncoder().encode(yaml));
  const parsed = CARD.safeParse(await readYaml(card, MAX_TEXT_LENGTH, "typed"));
  if (parsed.success) return parsed.data.configs;
  throw new InputError(
    `${card.name} has "configs" that are not a list of subsets.\nName the files with \`trainData\` and \`valData\`.`,
  );
}

/** Without a card, `datasetConfig` may name a folder, as in the Hub's copies in Parquet. */
function foldersAsSubsets(root: string, files: readonly string[], { datasetConfig: name }: Choice): Subset[] {
  const isFolder = name && files.some((file) => file.startsWith(`${root}${name}/`));
  return [isFolder ? { config_name: name, data_dir: name } : { config_name: "default", data_dir: "" }];
}

function chooseSubset(root: string, subsets: Subset[], { datasetConfig, split }: Choice): Subset {
  const only = subsets.length === 1 ? subsets[0] : undefined;
  // A run's `valData` may be another data set, to which the name of the training data's subset does not apply.
  const chosen = datasetConfig
    ? (subsets.find((each) => each.config_name === datasetConfig) ?? (split === "validation" ? only : undefined))
    : (subsets.find((each) => each.default || each.config_name === "default") ?? only);
  if (chosen) return chosen;
  const problem = datasetConfig ? `has no subset "${datasetConfig}". It has` : "has several subsets and no default";
  const names = subsets.map((each) => each.config_name).join(", ");
  throw new InputError(`${root} ${problem}: ${names}.\nChoose one with \`datasetConfig\`.`);
}

/** A split is named by its shards (NAME-00000-of-00002), by a file or a folder that is asked for, or by a split's word. */
function splitsByName(base: string, files: readonly string[], choice: Choice): Map<string, string[]> {
  const asked = [choice.datasetTrainSplit, choice.datasetTestSplit].flatMap(namesIn);
  const named = new Map<string, string[]>();
  for (const file of files) {
    const path = file.slice(base.length);
    const shard = /(?:^|\/)(\w+)-\d{5}-of-\d{5}[^/]*$/.exec(path)?.[1];
    const parts = path.replace(/\.\w+(\.gz)?$/, "").split("/");
    const name =
      (shard && (splitOf(shard) || path.startsWith(`data/${shard}-`) || asked.includes(shard)) && shard) ||
      (parts.find((part) => asked.includes(part)) ?? splitOf(path) ?? "");
    if (named.has(name)) named.get(name)?.push(file);
    else named.set(name, [file]);
  }
  // Files in no split are for training, unless others are named for that.
  const unnamed = named.get("");
  named.delete("");
  if (unnamed && ![...named.keys()].some((name) => splitOf(name) === "train")) named.set("train", unnamed);
  return named;
}

/** A repository may have the same rows in several formats. */
function inCommonFormat(files: string[]): string[] {
  const groups = FORMATS.map((format) => files.filter((file) => extensionOf(file) === format));
  return groups.reduce((most, group) => (group.length > most.length ? group : most));
}

/** "train+validation" joins two splits. */
function namesIn(splits: string | undefined): string[] {
  return splits ? splits.split("+").map((name) => name.trim()) : [];
}

function chooseSplits(folder: string, named: Map<string, string[]>, choice: Choice): Splits {
  const names = [...named.keys()];
  const askedFor = (key: "datasetTrainSplit" | "datasetTestSplit"): string[] | undefined => {
    const absent = namesIn(choice[key]).find((name) => !named.get(name)?.length);
    if (absent === undefined) return choice[key] ? namesIn(choice[key]) : undefined;
    const others = names.filter((name) => named.get(name)?.length).join(", ");
    throw new InputError(`${folder} has no split "${absent}". For \`${key}\`, it has: ${others}.`);
  };
  const filesOf = (splits: string[]): string[] => [...new Set(splits.flatMap((name) => named.get(name) ?? []))];
  const held = askedFor("datasetTestSplit");
  const isForValidation = choice.split === "validation";
  if (held && isForValidation) return { train: [], validation: filesOf(held), test: [] };

  // A split with a name of its own, such as "corpus", is for training unless another is named for that.
  const hasTrain = names.some((name) => splitOf(name) === "train");
  const forTraining = names.filter((name) => (splitOf(name) ?? (hasTrain || "train")) === "train");
  const asked = isForValidation ? undefined : askedFor("datasetTrainSplit");
  const training = asked ?? (named.has("train") ? ["train"] : forTraining.filter((name) => !held?.includes(name)));
  if (!asked && training.length > 1) {
    const key = isForValidation ? "datasetTestSplit" : "datasetTrainSplit";
    throw new InputError(`${folder} has several training splits: ${training.join(", ")}.\nChoose one with \`${key}\`.`);
  }
  const both = held?.find((name) => training.includes(name));
  if (both) throw new InputError(`The split "${both}" is for training. Give another as \`datasetTestSplit\`.`);

  // Of test_prefs and test_sft, the one that goes with train_prefs is its own.
  const suffixOf = (name: string): string => name.replace(/^[^-_.]*/, "");
  const heldOut = (kind: Split): string[] => {
    const all = names.filter((name) => splitOf(name) === kind && !training.includes(name));
    const own = all.filter((name) => training.some((other) => suffixOf(other) === suffixOf(name)));
    return own.length > 0 ? own : all;
  };
  const [validation, test] = [filesOf(held ?? heldOut("validation")), held ? [] : filesOf(heldOut("test"))];
  const isHeldOut = new Set([...validation, ...test]);
  return { train: filesOf(training).filter((file) => !isHeldOut.has(file)), validation, test };
}
