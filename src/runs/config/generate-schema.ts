// The options of generation.

import { z } from "zod";
import { optionsOf, TYPES } from "./options.ts";

const { count, whole, positive, amount, share, flag, text } = TYPES;
const sampling = optionsOf("Sampling");

const texts = {
  ...text,
  schema: z.preprocess((value) => [value].flat(), z.array(z.string().min(1))),
  expected: "a text that is not empty, or a list of them",
  kind: "list",
} as const;

/** What is not given comes from the model's generation_config.json. `samplingOf` has the last defaults. */
export const GENERATE_SCHEMA = z.object({
  chat: sampling(
    flag,
    undefined,
    "Takes the prompt as a user's message. Default: as the model's run was trained, else false",
  ),
  systemPrompt: sampling(text, undefined, "For a chat that has no system message. Default: the run's"),
  maxNewTokens: sampling(count, undefined, "The most tokens to generate. Default: the model's, else 200"),
  temperature: sampling(
    amount,
    undefined,
    "Higher is more varied. 0 always takes the likeliest token. Default: the model's, else 0.8",
  ),
  topK: sampling(whole, undefined, "Keeps the k likeliest tokens. 0 keeps all. Default: the model's, else 0"),
  topP: sampling(
    share,
    undefined,
    "Nucleus sampling: keeps the likeliest tokens whose probabilities add up to this. Default: the model's, else 1",
  ),
  minP: sampling(
    share,
    undefined,
    "Keeps the tokens whose probability is at least this share of the likeliest one's. Default: the model's, else 0",
  ),
  repetitionPenalty: sampling(
    positive,
    undefined,
    "Above 1, makes tokens that the prompt or the text already has less likely. Default: the model's, else 1",
  ),
  stop: sampling(texts, undefined, "Ends the text before this string, which is left out. There may be several"),
  seed: sampling(whole, undefined, "The same seed gives the same text. Default: a new one each time"),
});

export type GenerateSettings = Partial<z.output<typeof GENERATE_SCHEMA>>;

export type GenerateOptions = Omit<GenerateSettings, "stop"> & {
  /** The text ends before the first of these strings. No part of it is yielded. */
  stop?: string | readonly string[];
  /** Generates with the LoRA adapter off. */
  withoutAdapter?: boolean;
  /** PNG, JPEG or WebP files, shown before the last user's text. The prompt is then a chat, and by default asks for a caption. */
  images?: readonly (string | Blob)[];
  signal?: AbortSignal;
};
