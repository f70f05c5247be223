// The options of generation.

import { z } from "zod";
import { optionsOf, TYPES } from "./options.ts";

const { count, whole, positive, amount, share } = TYPES;
const sampling = optionsOf("Sampling");

export const GENERATE_SCHEMA = z.object({
  maxNewTokens: sampling(count, 200, "The most tokens to generate"),
  temperature: sampling(amount, 0.8, "Higher is more varied. 0 always takes the likeliest token"),
  topK: sampling(whole, 0, "Keeps the k likeliest tokens. 0 keeps all"),
  topP: sampling(share, 1, "Nucleus sampling: keeps the likeliest tokens whose probabilities add up to this"),
  minP: sampling(share, 0, "Keeps the tokens whose probability is at least this share of the likeliest one's"),
  repetitionPenalty: sampling(positive, 1, "Above 1, makes tokens that the prompt or the text already has less likely"),
  seed: sampling(whole, undefined, "The same seed gives the same text. Default: a new one each time"),
});

export type GenerateOptions = Partial<z.output<typeof GENERATE_SCHEMA>> & {
  /** PNG or JPEG files, shown before the last user's text. The prompt is then a chat, and by default asks for a caption. */
  images?: readonly (string | Blob)[];
  signal?: AbortSignal;
};
