// A model's own answers to the prompts, a batch at a time.

import { hasChatTemplate } from "../../../src/data/index.ts";
import type { CausalLM } from "../../../src/hf/index.ts";
import { type Answer, promptFormOf, sampleAnswers } from "../../../src/inference/index.ts";
import { hash32 } from "../../../src/random.ts";
import { REVIEW_PROMPTS } from "../toys/reviews.ts";

const CHAT_PROMPTS = ["film", "book", "restaurant", "hotel"].map((it) => `Make up a one-sentence review of a ${it}.`);
const MOST_TOKENS = 48;
/** A pair needs two different answers, and a model's own default may be greedy. */
const TEMPERATURE = 0.8;

/** Each use has seeds of its own, so a model is never judged on the draws that made its pairs. */
const USES = ["pairs", "picking", "comparing"] as const;

export interface Batch {
  /** Default: prompts for reviews, in the form that the model takes. */
  readonly prompts?: readonly string[];
  readonly use: (typeof USES)[number];
  readonly seed: number;
  /** Which batch of that use and seed. */
  readonly round: number;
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

/** As the model's run was trained. A model from elsewhere is a chat model if it has a chat template. */
export function formOf({ source }: CausalLM): { chat: boolean; systemPrompt: string } {
  const hasTemplate = source.tokenizer !== undefined && hasChatTemplate(source.tokenizer);
  const { chat = hasTemplate, systemPrompt = "" } = promptFormOf(source);
  return { chat, systemPrompt };
}

/** Samples 2i and 2i + 1 answer the same prompt. */
export async function sampleBatch(
  model: CausalLM,
  batch: Batch,
  signal?: AbortSignal,
  form = formOf(model),
): Promise<Sample[]> {
  const { chat } = form;
  const { prompts = chat ? CHAT_PROMPTS : REVIEW_PROMPTS, use, seed, round } = batch;
  const size = batchSizeOf(model);
  const asked = Array.from({ length: size }, (_, i) => prompts[Math.floor((round * size + i) / 2) % prompts.length]);
  const requests = asked.map((prompt, i) => ({ prompt, seed: hash32(USES.indexOf(use), seed, round, i) }));
  const options = { ...form, temperature: TEMPERATURE, maxNewTokens: MOST_TOKENS, signal };
  const answers = await sampleAnswers(model, requests, options);
  return answers.map((answer, i) => ({ ...answer, prompt: asked[i], text: answer.pieces.join(""), chat }));
}
