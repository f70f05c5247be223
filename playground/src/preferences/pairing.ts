// Pairs that a rule picks from a model's own samples.

import { InputError } from "../../../src/errors.ts";
import type { CausalLM } from "../../../src/hf/index.ts";
import type { Progress } from "../../../src/io/index.ts";
import type { Pair } from "./rows.ts";
import type { Rule } from "./rules.ts";
import { batchSizeOf, type Sample, sampleBatch } from "./samples.ts";
import { scoreOf } from "./scores.ts";

const ROUNDS = 6;
const FEWEST_PAIRS = 4;

export interface RulePair extends Pair {
  readonly scores: readonly [chosen: number, rejected: number];
}

export interface Pairing {
  readonly rule: Rule;
  readonly prompts?: readonly string[];
  readonly seed: number;
}

/**
 * Among the answers to one prompt, each of the better half meets one of the worse half. A tie makes no pair. Nor is an
 * answer that was cut off chosen over a whole one: training ends each with EOS, so it would teach to stop in mid-sentence.
 */
export function pairUp(samples: readonly Pick<Sample, "prompt" | "text" | "chat" | "ended">[], rule: Rule): RulePair[] {
  // The trainer would skip an empty answer.
  const scored = samples.filter(({ text }) => text.trim()).map((it) => ({ ...it, score: scoreOf(rule, it.text) }));
  return [...new Set(scored.map(({ prompt }) => prompt))].flatMap((prompt) => {
    const ranked = scored.filter((sample) => sample.prompt === prompt).sort((a, b) => b.score - a.score);
    return ranked.slice(Math.ceil(ranked.length / 2)).flatMap((worse, place): RulePair[] => {
      const { text, score, chat, ended } = ranked[place];
      return score > worse.score && (ended || !worse.ended)
        ? [{ prompt, chosen: text, rejected: worse.text, chat, scores: [score, worse.score] }]
        : [];
    });
  });
}

/** Gives the pairs so far after each batch of samples. */
export async function* makePairs(
  model: CausalLM,
  { rule, prompts, seed }: Pairing,
  signal?: AbortSignal,
): AsyncGenerator<{ progress: Progress; pairs: RulePair[] }> {
  const samples: Sample[] = [];
  const total = ROUNDS * batchSizeOf(model);
  const report = () => ({
    progress: { what: "Sampling answers for the rule to pick from", done: samples.length, total },
    pairs: pairUp(samples, rule),
  });
  for (let round = 0; round < ROUNDS; round++) {
    yield report();
    samples.push(...(await sampleBatch(model, { prompts, use: "pairs", seed, round }, signal)));
  }
  const last = report();
  if (last.pairs.length < FEWEST_PAIRS) {
    const babbles = samples.every(({ ended }) => !ended);
    throw new InputError(
      `The rule gives nearly all of the model's ${total} answers the same score, so it has nothing to prefer.\n` +
        `${babbles ? "The model never ends an answer. " : ""}Run SFT on reviews first, or try another rule or other prompts.`,
    );
  }
  yield last;
}
