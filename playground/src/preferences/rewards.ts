// Samples two models with the same random numbers, and gives DPO's implicit reward for what each wrote:
// beta * (log p_tuned - log p_reference).

import { InputError } from "../../../src/errors.ts";
import type { CausalLM } from "../../../src/hf/index.ts";
import { answerLogProbs } from "../../../src/inference/index.ts";
import { type Batch, formOf, type Sample, sampleBatch } from "./samples.ts";

/** How many samples of a batch get rewards, and are shown. */
const SHOWN = 6;

/** `logRatio` is log p_tuned - log p_reference. */
export interface Piece {
  readonly text: string;
  readonly logRatio: number;
}

export interface Side {
  /** All the batch's answers, for a rule to score. */
  readonly texts: string[];
  readonly shown: { prompt: string; chat: boolean; pieces: Piece[] }[];
}

/** A character that spans tokens is one piece, with their sum. The stop token shows as "∎", and truncation as "…". */
export function segmentsOf({ pieces, ended }: Pick<Sample, "pieces" | "ended">, logRatios: readonly number[]): Piece[] {
  const merged: Piece[] = [];
  let logRatio = 0;
  for (const [i, text] of pieces.entries()) {
    logRatio += logRatios[i];
    if (!text) continue;
    merged.push({ text, logRatio });
    logRatio = 0;
  }
  return [...merged, { text: ended ? "∎" : "…", logRatio }];
}

export async function compareModels(
  reference: CausalLM,
  tuned: CausalLM,
  batch: Omit<Batch, "use">,
  signal?: AbortSignal,
): Promise<{ reference: Side; tuned: Side }> {
  const [first, second] = [reference, tuned].map(({ source }) => source.tokenizer?.files["tokenizer.json"]);
  if (first !== second) throw new InputError("The two models have different tokenizers, so they cannot be compared.");

  async function sideOf(writer: CausalLM): Promise<Side> {
    // Both get the same prompts, in the form that DPO trained on.
    const samples = await sampleBatch(writer, { ...batch, use: "comparing" }, signal, formOf(tuned));
    const shown = samples.filter((_, i) => i % 2 === 0).slice(0, SHOWN);
    const [before, after] = [await answerLogProbs(reference, shown), await answerLogProbs(tuned, shown)];
    return {
      texts: samples.map(({ text }) => text),
      shown: shown.map((sample, row) => {
        const logRatios = after[row].map((logProb, i) => logProb - before[row][i]);
        return { prompt: sample.prompt, chat: sample.chat, pieces: segmentsOf(sample, logRatios) };
      }),
    };
  }
  return { reference: await sideOf(reference), tuned: await sideOf(tuned) };
}
