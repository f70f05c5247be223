// A dataset's README.md may list its subsets ("configs") and their files, in YAML at its top. As with `load_dataset`,
// the folder then stands for its default subset.

import { z } from "zod";
import { InputError } from "../../errors.ts";
import { bytesSource } from "../../io/store.ts";
import { readYaml } from "../../io/yaml.ts";
import { loadGlobMatcher } from "../../lazy/index.ts";
import { MAX_TEXT_LENGTH } from "../../limits.ts";
import { NOT_DATA, type Split, type Splits, splitFolder, splitOf } from "./splits.ts";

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

/** `yaml` is the README's front matter, which has "configs". `files` are all those under `folder`. */
export async function splitByCard(folder: string, yaml: string, files: readonly string[]): Promise<Splits> {
  const root = folder.replace(/\/*$/, "/");
  const card = bytesSource(`${root}README.md`, new TextEncoder().encode(yaml));
  const refuse = (problem: string): never => {
    throw new InputError(`${card.name} ${problem}.\nName the files with \`trainData\` and \`valData\`.`);
  };
  const parsed = z.object({ configs: z.array(SUBSET) }).safeParse(await readYaml(card, MAX_TEXT_LENGTH, "typed"));
  const configs = parsed.data?.configs ?? refuse('has "configs" that are not a list of subsets');
  const subset =
    configs.find((each) => each.default || each.config_name === "default" || configs.length === 1) ??
    refuse(`lists several subsets and no default: ${configs.map((each) => each.config_name).join(", ")}`);

  const { picomatch } = await loadGlobMatcher();
  const base = `${subset.data_dir}/`.replace(/^\.?\/+/, "").replace(/\/+$/, "/");
  const inside = files.filter((file) => file.slice(root.length).startsWith(base));
  if (!subset.data_files) return splitFolder(root + base, inside);

  // A split with a name of its own, such as "corpus", is for training unless another is named for that.
  const listed = subset.data_files;
  const hasTrain = listed.some(({ split }) => splitOf(split) === "train");
  const named = (wanted: Split) => listed.filter(({ split }) => (splitOf(split) ?? (hasTrain || "train")) === wanted);
  const training = named("train").map(({ split }) => split);
  if (training.length > 1) refuse(`lists several training splits: ${training.join(", ")}`);
  const filesOf = (wanted: Split): string[] => {
    const matches = picomatch(named(wanted).flatMap(({ path }) => path));
    return inside.filter((file) => !NOT_DATA.test(file) && matches(file.slice(root.length + base.length)));
  };
  const [train, validation, test] = [filesOf("train"), filesOf("validation"), filesOf("test")];
  if (train.length + validation.length + test.length === 0)
    refuse(`names no file that is here for the subset "${subset.config_name}"`);
  return { train: train.filter((file) => !validation.includes(file) && !test.includes(file)), validation, test };
}
