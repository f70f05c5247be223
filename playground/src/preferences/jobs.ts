// The worker's side of preferences and of the toy tasks.

import type { Context } from "../../../src/browser/internal.ts";
import { type Marked, markAnswers } from "../toys/marking.ts";
import type { Puzzle } from "../toys/toys.ts";
import { borrowModel } from "../worker/models.ts";
import { makePairs, type Pairing } from "./pairing.ts";
import { compareModels } from "./rewards.ts";
import type { Rule } from "./rules.ts";
import { type Batch, sampleBatch } from "./samples.ts";
import { scoreOf } from "./scores.ts";

export async function* pairsByRule(context: Context, name: string, pairing: Pairing) {
  const { model, release } = await borrowModel(context, name);
  try {
    yield* makePairs(model, pairing, context.signal);
  } finally {
    release();
  }
}

export async function samplesToPick(context: Context, name: string, batch: Omit<Batch, "use">) {
  const { model, release } = await borrowModel(context, name);
  return sampleBatch(model, { ...batch, use: "picking" }, context.signal).finally(release);
}

export async function compareSamples(context: Context, names: [string, string], batch: Omit<Batch, "use">) {
  const reference = await borrowModel(context, names[0]);
  try {
    const tuned = await borrowModel(context, names[1]);
    return await compareModels(reference.model, tuned.model, batch, context.signal).finally(tuned.release);
  } finally {
    reference.release();
  }
}

/** It is a job because the word list is too large for the page's first load. */
export async function meanScore(_: Context, rule: Rule, texts: readonly string[]): Promise<number> {
  return texts.reduce((sum, text) => sum + scoreOf(rule, text), 0) / texts.length;
}

export async function markToy(context: Context, name: string, puzzle: Puzzle, seed: number): Promise<Marked[]> {
  const { model, release } = await borrowModel(context, name);
  return markAnswers(model, puzzle, seed, context.signal).finally(release);
}
