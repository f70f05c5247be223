// The recipes of the tasks on preferences.

import { dpoTask, type Pair, pairLogProbs } from "../../trainers/tasks/dpo.ts";
import type { Sequence } from "../../trainers/tasks/sft.ts";
import { openRows } from "./example-rows.ts";
import { longestAllowed, type Recipe } from "./recipe.ts";
import { precomputeReference } from "./reference.ts";

export const DPO: Recipe<Pair> = {
  rows: "pairs",
  seqLen: longestAllowed,
  lr: ({ hasLora }) => (hasLora ? 1e-4 : 5e-6),
  task: (config, settings) => dpoTask({ ...config, ...settings, lossType: config.lossType as "sigmoid" }),
  openData: (context) => openRows(DPO, context),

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

  precompute: (data, settings, { earlier }) =>
    precomputeReference(data, (model, batch) => pairLogProbs(model, batch, settings), earlier),
};
