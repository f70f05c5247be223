// The built-in tasks on text, by name. To add one: a task in src/trainers/tasks, a recipe here, and its name in the schema.

import { type Sequence, sftTask } from "../../trainers/tasks/sft.ts";
import type { TextTask } from "../config/config.ts";
import { PRETRAIN } from "./pretrain.ts";
import { longestAllowed, type Recipe } from "./recipe.ts";

/** A page loads the readers of rows, and the template engine, only when it fine-tunes. */
const exampleRows = () => import("./example-rows.ts");

const SFT: Recipe<Sequence> = {
  rows: "sequences",
  seqLen: longestAllowed,
  lr: ({ hasLora, isPretrained }) => (!isPretrained ? 1e-3 : hasLora ? 2e-4 : 2e-5),
  task: (_, settings) => sftTask(settings),
  openData: async (context) => (await exampleRows()).openRows(SFT, context),
  sequences: (row) => ({ text: row }),
  largestRow: (seqLen, images) => ({
    ids: new Uint32Array(seqLen),
    lossMask: new Uint8Array(seqLen).fill(1, 1),
    images,
  }),
};

/** A page loads each of the others only when it is needed. */
const RECIPES: Record<TextTask, () => Recipe | Promise<Recipe>> = {
  pretrain: () => PRETRAIN,
  sft: () => SFT,
  dpo: async () => (await import("./preferences.ts")).DPO,
  kto: async () => (await import("./preferences.ts")).KTO,
  grpo: async () => (await import("./grpo.ts")).GRPO,
};

export async function recipeOf(task: TextTask): Promise<Recipe> {
  return RECIPES[task]();
}
