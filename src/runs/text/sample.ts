// The text that a run samples as it trains.

import { continuationDecoder } from "../../data/tokenizers/tokenizer.ts";
import type { CausalLM } from "../../hf/causal-lm.ts";
import { samplingOf } from "../../hf/generation-config.ts";
import { stopIdsOf } from "../../hf/model-source.ts";
import { generateText } from "../../inference/generate.ts";
import { generateIds } from "../../models/generator.ts";
import type { ShownImage } from "../../models/vision.ts";
import type { Settings } from "../config/config.ts";
import { decodeWithSpecials } from "../marked-row.ts";
import type { RunData } from "../setup.ts";
import type { Recipe } from "./recipe.ts";

/** Of a row's prompt, only so many characters at its end are reported. */
const REPORTED_CHARACTERS = 300;

/**
 * A model that is trained on answers has never seen a text without a prompt. So without `samplePrompt`, it answers the
 * first training row's, token for token: with its chat template, system prompt and images.
 */
export async function sample(
  { decoder, source }: CausalLM,
  { samplePrompt, sampleTokens: maxNewTokens, seed }: Settings,
  recipe: Recipe,
  train: RunData<unknown>,
  signal?: AbortSignal,
): Promise<{ prompt: string; text: string }> {
  const { tokenizer } = source;
  const row = !samplePrompt && recipe.rows ? await train.read(0) : undefined;
  const ids = row ? promptOf(recipe, row) : [];
  let text = "";
  // A row that is a whole document has only its first token for a prompt, which may be BOS.
  if (!tokenizer?.decode(ids)) {
    for await (const piece of generateText(decoder, source, samplePrompt, { maxNewTokens, seed, signal }))
      text += piece;
    return { prompt: samplePrompt, text };
  }
  const { images } = row as { images?: ShownImage[] };
  const generation = { ...samplingOf(source, { maxNewTokens }), seed, signal, images, stopIds: stopIdsOf(source) };
  const reader = continuationDecoder(tokenizer, ids);
  for await (const id of generateIds(decoder, ids, generation)) text += reader.push(id);
  const prompt = [...decodeWithSpecials(tokenizer, Uint32Array.from(ids), decoder.config.vision?.ids.placeholder)];
  const ellipsis = prompt.length > REPORTED_CHARACTERS ? "…" : "";
  return { prompt: ellipsis + prompt.slice(-REPORTED_CHARACTERS).join(""), text: text + reader.flush() };
}

/** The ids before the row's first target. GRPO's rows have no target. */
function promptOf(recipe: Recipe, row: unknown): number[] {
  const [{ ids, lossMask }] = Object.values(recipe.sequences(row));
  return [...ids.subarray(0, lossMask.includes(1) ? lossMask.indexOf(1) : ids.length)];
}
