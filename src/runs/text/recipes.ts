// The built-in tasks on text, by name. To add one: a task in src/trainers/tasks, a recipe here, and its name in the schema.

import { configOf, type ModelSource } from "../../hf/model-source.ts";
import { dpoTask, type Pair, pairLogProbs } from "../../trainers/tasks/dpo.ts";
import { type Sequence, sftTask } from "../../trainers/tasks/sft.ts";
import type { TextTask } from "../config/config.ts";
import { PRETRAIN } from "./pretrain.ts";
import type { Recipe } from "./recipe.ts";
import { precomputeReference } from "./reference.ts";

/** A page loads the readers of rows, and the template engine, only when it fine-tunes. */
const exampleRows = () => import("./example-rows.ts");

/**
 * In fine-tuning, `seqLen` is only a maximum: batches and memory follow the rows. A preset has no context of its own, and
 * a small model that was trained here states only the length of its training rows, which RoPE can go past.
 */
function longestAllowed(source: ModelSource): number {
  const { context, rope } = configOf(source);
  const isOpenEnded = rope && (context < 1024 || !(source.origin || "max_position_embeddings" in source.json));
  return Math.min(8192, isOpenEnded ? Infinity : context);
}

const SFT: Recipe<Sequence> = {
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

const DPO: Recipe<Pair> = {
  seqLen: longestAllowed,
  lr: ({ hasLora }) => (hasLora ? 1e-4 : 5e-6),
  task: (config, settings) => dpoTask({ ...config, ...settings }),
  openData: async (context) => (await exampleRows()).openRows(DPO, context),

  sequences({ prompt, chosen, rejected }) {
    const afterPrompt = (answer: Uint32Array): Sequence => {
      const ids = new Uint32Array(prompt.length + answer.length);
      ids.set(prompt);
      ids.set(answer, prompt.length);
      return { ids, lossMask: new Uint8Array(ids.length).fill(1, prompt.length) };
    };
    return { chosen: afterPrompt(chosen), rejected: afterPrompt(rejected) };
  },

  largestRow(seqLen, images) {
    const answer = new Uint32Array(Math.max(1, seqLen - 1));
    return { prompt: new Uint32Array(1), chosen: answer, rejected: answer, images };
  },

  precompute: (data, settings, earlier) =>
    precomputeReference(data, (model, batch) => pairLogProbs(model, batch, settings), earlier),
};

export const RECIPES: Record<TextTask, Recipe> = { pretrain: PRETRAIN, sft: SFT, dpo: DPO };
