// Mistral is Llama without biases, and may use sliding-window attention: in every layer, or as in Ministral, in those
// that layer_types names.

import { checked, type Json, type ModelConfig } from "../config.ts";
import { parseRope } from "../rope.ts";
import { LLAMA_DEFAULTS, llamaLike, SLIDING_KEYS, slidingWindow } from "./llama.ts";

const DEFAULTS = {
  ...LLAMA_DEFAULTS,
  intermediate_size: 14_336,
  num_key_value_heads: 8,
  max_position_embeddings: 131_072,
};

export function mistral(json: Json, where: string): ModelConfig {
  const c = checked(SLIDING_KEYS, { ...DEFAULTS, ...json, attention_bias: false }, where);
  const rope = parseRope(json, where);
  return { ...llamaLike(c, rope), local: slidingWindow(c, rope, () => true) };
}
