// LFM2 is a hybrid: most layers mix tokens with a gated short convolution, and the others with attention and QK-norm.

import { z } from "zod";
import { checked, type DecoderNames, type Json, type ModelConfig } from "../config.ts";
import { parseRope } from "../rope.ts";
import { count, ONE_TYPE_PER_LAYER, positive } from "./keys.ts";
import { LLAMA_DEFAULTS, LLAMA_KEYS, LLAMA_NAMES, llamaLike } from "./llama.ts";

const KEYS = LLAMA_KEYS.extend({
  norm_eps: positive.default(1e-5),
  conv_bias: z.boolean().default(false),
  conv_L_cache: z.int().min(2).max(64).default(3),
  layer_types: z.array(z.enum(["full_attention", "conv"])).nullish(),
  full_attn_idxs: z.array(z.int()).nullish(),
  block_auto_adjust_ff_dim: z.boolean().default(true),
  block_ffn_dim_multiplier: positive.nullable().default(1),
  block_multiple_of: count.default(256),
  // The published configs have these names, which come before intermediate_size and tie_word_embeddings.
  block_ff_dim: count.optional(),
  tie_embedding: z.boolean().optional(),
}).check(ONE_TYPE_PER_LAYER);

const DEFAULTS = {
  ...LLAMA_DEFAULTS,
  vocab_size: 65_536,
  hidden_size: 2560,
  intermediate_size: 12_288,
  num_key_value_heads: 8,
  max_position_embeddings: 128_000,
  pad_token_id: 0,
  tie_word_embeddings: true,
};

const NAMES: DecoderNames = {
  ...LLAMA_NAMES,
  scheme: "lfm2",
  block: {
    mixerNorm: "operator_norm",
    qkv: LLAMA_NAMES.block.qkv,
    qNorm: "self_attn.q_layernorm",
    kNorm: "self_attn.k_layernorm",
    output: "self_attn.out_proj",
    convInput: "conv.in_proj",
    conv: "conv.conv",
    convOutput: "conv.out_proj",
    mlpNorm: "ffn_norm",
    up: ["feed_forward.w1", "feed_forward.w3"],
    down: "feed_forward.w2",
  },
  norm: "embedding_norm",
};

export function lfm2(json: Json, where: string): ModelConfig {
  const c = checked(KEYS, { ...DEFAULTS, ...json, hidden_act: "silu", attention_bias: false }, where);
  const config = llamaLike(c, parseRope(json, where, 1e6));
  const attends = (layer: number): boolean =>
    c.layer_types ? c.layer_types[layer] !== "conv" : (c.full_attn_idxs?.includes(layer) ?? true);
  return {
    ...config,
    names: NAMES,
    mixers: config.mixers.map((_, layer) => (attends(layer) ? "attention" : "shortConv")),
    shortConv: { taps: c.conv_L_cache, bias: c.conv_bias },
    qkNorm: true,
    hidden: hiddenWidth(c),
    normEps: c.norm_eps,
    tied: c.tie_embedding ?? config.tied,
  };
}

/** A gated MLP has three matrices, so with two thirds of the width it has as many weights as a plain one. */
function hiddenWidth(c: z.output<typeof KEYS>): number {
  const { block_ff_dim: width = c.intermediate_size, block_ffn_dim_multiplier: times, block_multiple_of: step } = c;
  if (!c.block_auto_adjust_ff_dim) return width;
  const adjusted = Math.floor((2 * width) / 3);
  return times === null ? adjusted : step * Math.ceil(Math.floor(times * adjusted) / step);
}
