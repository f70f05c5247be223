// SmolLM3 is Llama in which every fourth layer has no position embedding (NoPE), which helps with long contexts.

import { z } from "zod";
import { checked, type Json, type ModelConfig } from "../config.ts";
import { parseRope } from "../rope.ts";
import { count } from "./keys.ts";
import { LLAMA_DEFAULTS, llamaLike, SLIDING_KEYS, slidingWindow } from "./llama.ts";

const KEYS = SLIDING_KEYS.extend({
  mlp_bias: z.boolean().default(false),
  // Despite the name, 1 is a layer with RoPE.
  no_rope_layers: z.array(z.literal([0, 1])).nullish(),
  no_rope_layer_interval: count.default(4),
  use_sliding_window: z.boolean().default(false),
}).refine((c) => !c.no_rope_layers || c.no_rope_layers.length >= c.num_hidden_layers, {
  path: ["no_rope_layers"],
  error: "It needs an entry for each layer",
});

const DEFAULTS = {
  ...LLAMA_DEFAULTS,
  vocab_size: 128_256,
  hidden_size: 2048,
  num_hidden_layers: 36,
  num_attention_heads: 16,
  num_key_value_heads: 4,
  max_position_embeddings: 32_768,
  pad_token_id: 128_004,
  tie_word_embeddings: true,
  sliding_window: null,
};

export function smollm3(json: Json, where: string): ModelConfig {
  const c = checked(KEYS, { ...DEFAULTS, ...json }, where);
  const rope = parseRope(json, where, 2e6);
  const isNope = (layer: number): boolean => !(c.no_rope_layers?.[layer] ?? (layer + 1) % c.no_rope_layer_interval);
  return {
    ...llamaLike(c, rope),
    nopeLayers: [...Array(c.num_hidden_layers).keys()].filter(isNope),
    local: slidingWindow(c, rope, (layer) => c.use_sliding_window && isNope(layer)),
  };
}
