// Qwen 2 and 2.5 are Llama with biases on Q, K and V. Qwen 3 has QK-norm in their place. Both have Llama's weight
// names, and may use sliding-window attention in their later layers.

import { z } from "zod";
import { checked, type Json, type ModelConfig } from "../config.ts";
import { parseRope } from "../rope.ts";
import { unsupported } from "./keys.ts";
import { LLAMA_DEFAULTS, llamaLike, SLIDING_KEYS, slidingWindow } from "./llama.ts";

const KEYS = SLIDING_KEYS.extend({
  use_sliding_window: z.boolean().default(false),
  max_window_layers: z.int().default(28),
  use_mrope: unsupported,
});

const DEFAULTS = {
  ...LLAMA_DEFAULTS,
  vocab_size: 151_936,
  intermediate_size: 22_016,
  num_key_value_heads: 32,
  max_position_embeddings: 32_768,
};

export function qwen2(json: Json, where: string): ModelConfig {
  return { ...qwen(json, where), bias: { qkv: true, output: false, mlp: false } };
}

export function qwen3(json: Json, where: string): ModelConfig {
  return { ...qwen({ head_dim: 128, ...json }, where), qkNorm: true };
}

function qwen(json: Json, where: string): ModelConfig {
  const c = checked(KEYS, { ...DEFAULTS, ...json }, where);
  const rope = parseRope(json, where);
  const local = c.use_sliding_window ? slidingWindow(c, rope, (layer) => layer >= c.max_window_layers) : undefined;
  return { ...llamaLike(c, rope), local };
}
