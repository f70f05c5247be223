// The recipes of the tasks on preferences: DPO, SimPO and ORPO on pairs, and KTO on labelled rows.

import { configOf } from "../../hf/model-source.ts";
import { dpoTask, orpoTask, type Pair } from "../../trainers/tasks/dpo.ts";
import { ktoTask, type Labelled } from "../../trainers/tasks/kto.ts";
import type { Sequence } from "../../trainers/tasks/sft.ts";
import type { LOSS_TYPES } from "../config/schema.ts";
import { openRows } from "./example-rows.ts";
import { withMismatches } from "./mismatches.ts";
import { longestAllowed, type Recipe } from "./recipe.ts";
import { withReference } from "./reference.ts";

function afterPrompt(prompt: Uint32Array, answer: Uint32Array): Sequence {
  const ids = new Uint32Array(prompt.length + answer.length);
  ids.set(prompt);
  ids.set(answer, prompt.length);
  return { ids, lossMask: new Uint8Array(ids.length).fill(1, prompt.length) };
}

const lr: Recipe["lr"] = ({ hasLora }) => (hasLora ? 1e-4 : 5e-6);
const longestAnswer = (seqLen: number): Uint32Array => new Uint32Array(Math.max(1, seqLen - 1));

export const DPO: Recipe<Pair> = {
  rows: "pairs",
  seqLen: longestAllowed,
  lr,
  task: (config, settings, source) => {
    // `resolveConfig` has refused the losses of other tasks.
    const lossType = config.lossType as (typeof LOSS_TYPES.dpo)[number];
    if (lossType !== "orpo") return dpoTask({ ...config, ...settings, lossType });
    return orpoTask({ ...config, ...settings }, configOf(source).vision?.ids.placeholder);
  },
  openData: (context) => openRows(DPO, context),
  sequences: ({ prompt, chosen, rejected }) => ({
    chosen: afterPrompt(prompt, chosen),
    rejected: afterPrompt(prompt, rejected),
  }),

  largestRow(seqLen, images) {
    const answer = longestAnswer(seqLen);
    return { prompt: new Uint32Array(1), chosen: answer, rejected: answer, images };
  },

  async withReference(inputs, host, options) {
    if (["simpo", "orpo"].includes(inputs.config.lossType)) return inputs;
    return withReference(inputs, host, options);
  },
};

export const KTO: Recipe<Labelled> = {
  rows: "labelled",
  seqLen: longestAllowed,
  lr,
  task: (config, settings) => ktoTask({ ...config, ...settings }),
  openData: (context) => openRows(KTO, context),
  sequences: ({ prompt, completion, label }) => ({
    [label ? "desirable" : "undesirable"]: afterPrompt(prompt, completion),
  }),
  largestRow: (seqLen, images) => ({
    prompt: new Uint32Array(1),
    completion: longestAnswer(seqLen),
    label: true,
    images,
  }),

  withReference: (inputs, host, options) => withReference(withMismatches(inputs, options), host, options),
};
