// generation_config.json: how a model wants to be sampled, and the form of the prompts that a run trained it on.

import type { Sampling } from "../models/sampling.ts";
import { GENERATE_SCHEMA, type GenerateSettings } from "../runs/config/generate-schema.ts";
import { givenOptions } from "../runs/config/options.ts";
import type { ModelSource } from "./model-source.ts";

export interface PromptForm {
  /** Prompts went through the chat template. Undefined for a model that was trained elsewhere. */
  readonly chat?: boolean;
  /** For a chat that has no system message. */
  readonly systemPrompt?: string;
}

export function promptFormOf({ generation }: ModelSource): PromptForm {
  const { shadergrad_chat: chat, shadergrad_system_prompt: system } = generation;
  return {
    chat: typeof chat === "boolean" ? chat : undefined,
    systemPrompt: chat === true && typeof system === "string" ? system : undefined,
  };
}

/** The source as a run on such prompts leaves it. transformers ignores the two keys. */
export function withPromptForm(source: ModelSource, { chat, systemPrompt }: PromptForm): ModelSource {
  // An adapter's file is laid over its base's, so an earlier run's system prompt must be overwritten, not left out.
  const form = { shadergrad_chat: chat ?? false, shadergrad_system_prompt: systemPrompt ?? null };
  return { ...source, generation: { ...source.generation, ...form } };
}

/** For a file that says nothing of sampling. */
const OUR_DEFAULTS = { temperature: 0.8, topK: 0, topP: 1, minP: 0, repetitionPenalty: 1, maxNewTokens: 200 };
/** For the keys that it leaves out, once it has any. */
const TRANSFORMERS_DEFAULTS = { ...OUR_DEFAULTS, temperature: 1, topK: 50 };

/** The settings that are `given`, over the file's, over the defaults. */
export function samplingOf({ generation }: ModelSource, given: GenerateSettings): Sampling & { maxNewTokens: number } {
  const { do_sample, temperature, top_k, top_p, min_p, repetition_penalty, max_new_tokens } = generation;
  // vLLM's -1 keeps all tokens.
  const keys = { temperature, top_k: top_k === -1 ? 0 : top_k, top_p, min_p, repetition_penalty, max_new_tokens };
  const file = givenOptions(GENERATE_SCHEMA, keys, "generation_config.json");
  const hasAny = (...values: unknown[]): boolean => values.some((value) => value !== undefined && value !== null);
  if (!hasAny(do_sample, temperature, top_k, top_p, min_p)) return { ...OUR_DEFAULTS, ...file, ...given };
  // Without do_sample, transformers is greedy whatever the temperature. A user who gives a filter wants to sample.
  const samples = do_sample === true || hasAny(given.topK, given.topP, given.minP);
  return { ...TRANSFORMERS_DEFAULTS, ...file, ...(!samples && { temperature: 0 }), ...given };
}
