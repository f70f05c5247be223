// A model's own answers to the prompts, a batch at a time.

import type { CausalLM } from "../../../src/hf/index.ts";
import { type Answer, sampleAnswers } from "../../../src/inference/index.ts";
import { hash32 } from "../../../src/random.ts";
import { trainingOf } from "../chat/training.ts";
import { REVIEW_PROMPTS } from "../toys/reviews.ts";

const CHAT_PROMPTS = ["film", "book", "restaurant", "hotel"].map((it) => `Make up a one-sentence review of a ${it}.`);
const MOST_TOKENS = 48;
/** A pair needs two different answers, and a model's own default may be greedy. */
const TEMPERATURE = 0.8;

/** Each use has seeds of its own, so a model is never judged on the draws that made its pairs. */
const USES = ["pairs", "picking", "comparing"] as const;

export interface Batch {
  /** Default: those that the model's run trained on, or else prompts for reviews, in the form that the model takes. */
  readonly prompts?: readonly string[];
  readonly use: (typeof USES)[number];
  readonly seed: number;
  /** Which batch of that use and seed. */
  readonly round: number;
  readonly maxNewTokens?: number;
}

export interface Sample extends Answer {
  readonly prompt: string;
  readonly text: string;
  readonly chat: boolean;
}

/** A large model's cache would not hold many, and its samples are slow. */
export function batchSizeOf({ decoder: { config } }: CausalLM): number {
  return config.width * config.layers <= 2048 ? 32 : 8;
}

/** How the model is prompted, and with what until the visitor says otherwise. */
export function formOf({ source }: CausalLM): { chat: boolean; systemPrompt: string; prompts: readonly string[] } {
  const { chat, systemPrompt, prompts } = trainingOf(source);
  const isOwn = prompts.some((prompt) => !REVIEW_PROMPTS.includes(prompt));
  return { chat, systemPrompt, prompts: isOwn ? prompts : chat ? CHAT_PROMPTS : REVIEW_PROMPTS };
}

/** Samples 2i and 2i + 1 answer the same prompt. */
export async function sampleBatch(
  model: CausalLM,
  batch: Batch,
  signal?: AbortSignal,
  form = formOf(model),
): Promise<Sample[]> {
  const { chat, systemPrompt } = form;
  const { prompts = form.prompts, use, seed, round, maxNewTokens = MOST_TOKENS } = batch;
  const size = batchSizeOf(model);
  const asked = Array.from({ length: size }, (_, i) => prompts[Math.floor((round * size + i) / 2) % prompts.length]);
  const requests = asked.map((prompt, i) => ({ prompt, seed: hash32(USES.indexOf(use), seed, round, i) }));
  const options = { chat, systemPrompt, temperature: TEMPERATURE, maxNewTokens, signal };
  const answers = await sampleAnswers(model, requests, options);
  return answers.map((answer, i) => ({ ...answer, prompt: asked[i], text: answer.pieces.join(""), chat }));
}
