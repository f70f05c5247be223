// Phi-3, Phi-3.5 and Phi-4: Llama whose files keep Q, K and V in one matrix, and the gate and up projections in another.
// It may have a sliding window, partial RoPE, and LongRoPE (Ding et al., 2024).

import { z } from "zod";
import { checked, type DecoderNames, type Json, type ModelConfig } from "../config.ts";
import { parsePartialRope, ropeKeys, rotaryWidth } from "../rope.ts";
import type { RopeConfig } from "../stack-config.ts";
import { count, positive } from "./keys.ts";
import { LLAMA_DEFAULTS, LLAMA_NAMES, llamaLike, SLIDING_KEYS, slidingWindow } from "./llama.ts";

const KEYS = SLIDING_KEYS.extend({ original_max_position_embeddings: count.min(2).default(4096) });

const DEFAULTS = {
  ...LLAMA_DEFAULTS,
  vocab_size: 32_064,
  hidden_size: 3072,
  intermediate_size: 8192,
  max_position_embeddings: 4096,
  rms_norm_eps: 1e-5,
  pad_token_id: 32_000,
  sliding_window: null,
};

const NAMES: DecoderNames = {
  ...LLAMA_NAMES,
  scheme: "phi3",
  block: { ...LLAMA_NAMES.block, qkv: "self_attn.qkv_proj", up: "mlp.gate_up_proj" },
};

export function phi3(json: Json, where: string): ModelConfig {
  const c = checked(KEYS, { ...DEFAULTS, ...json, attention_bias: false, layer_types: null }, where);
  const rope = ropeOf(c, ropeKeys(json), where);
  return { ...llamaLike(c, rope), names: NAMES, local: slidingWindow(c, rope, () => true) };
}

function ropeOf(c: z.output<typeof KEYS>, keys: Json, where: string): RopeConfig {
  const rope = parsePartialRope({ rope_parameters: { ...keys, rope_type: "default" } }, where);
  if (keys.rope_type === "default") return rope;
  const pairs = rotaryWidth(rope, c.head_dim ?? c.hidden_size / c.num_attention_heads) / 2;
  const schema = z.object({
    // The first configs had the other two names for it.
    rope_type: z.enum(["longrope", "su", "yarn"], "It must be default or longrope"),
    short_factor: z.array(positive).length(pairs, `It needs a number for each of the ${pairs} rotated pairs`),
    factor: positive.nullish(),
    attention_factor: positive.nullish(),
  });
  const { short_factor, factor, attention_factor } = checked(schema, keys, where);
  const context = c.original_max_position_embeddings;
  const extension = Math.max(1, factor ?? c.max_position_embeddings / context);
  const magnitude = attention_factor ?? Math.sqrt(1 + Math.log(extension) / Math.log(context));
  return { ...rope, scaling: { type: "longrope", factor: short_factor, magnitude, context } };
}
