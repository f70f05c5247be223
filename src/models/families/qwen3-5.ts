// Qwen3.5 is a hybrid: three layers of four have Gated DeltaNet, and the fourth has gated attention, QK-norm
// and partial RoPE. Its checkpoints also have a vision tower and a multi-token prediction layer, which are left out.

import { z } from "zod";
import { checked, type DecoderNames, type Json, type ModelConfig } from "../config.ts";
import { parsePartialRope } from "../rope.ts";
import { count, ONE_TYPE_PER_LAYER } from "./keys.ts";
import { LLAMA_KEYS, LLAMA_NAMES, llamaLike } from "./llama.ts";

const KEYS = LLAMA_KEYS.extend({
  layer_types: z.array(z.enum(["full_attention", "linear_attention"])).nullish(),
  full_attention_interval: count.default(4),
  linear_conv_kernel_dim: z.int().min(2).max(64).default(4),
  linear_key_head_dim: count.max(256).default(128),
  linear_value_head_dim: count.max(256).default(128),
  linear_num_key_heads: count.max(1024).default(16),
  linear_num_value_heads: count.max(1024).default(32),
})
  .check(ONE_TYPE_PER_LAYER)
  .refine((c) => c.linear_num_value_heads % c.linear_num_key_heads === 0, {
    path: ["linear_num_value_heads"],
    error: "It must be a multiple of linear_num_key_heads",
  });

const DEFAULTS = {
  vocab_size: 248_320,
  hidden_size: 4096,
  intermediate_size: 12_288,
  num_hidden_layers: 32,
  num_attention_heads: 16,
  num_key_value_heads: 4,
  head_dim: 256,
  max_position_embeddings: 32_768,
};

const NAMES: DecoderNames = {
  ...LLAMA_NAMES,
  scheme: "qwen3_5",
  roots: ["model.", "model.language_model."],
  block: {
    ...LLAMA_NAMES.block,
    deltaQkv: "linear_attn.in_proj_qkv",
    conv: "linear_attn.conv1d",
    deltaBa: ["linear_attn.in_proj_b", "linear_attn.in_proj_a"],
    logA: "linear_attn.A_log",
    dtBias: "linear_attn.dt_bias",
    deltaNorm: "linear_attn.norm",
    deltaGate: "linear_attn.in_proj_z",
    deltaOutput: "linear_attn.out_proj",
  },
  leftOut: /(^|\.)(visual|mtp)\./,
};

export function qwen3_5(json: Json, where: string): ModelConfig {
  const c = checked(KEYS, { ...DEFAULTS, ...json }, where);
  // Multimodal RoPE has three positions a token. For text they are equal, which makes it plain RoPE.
  const config = llamaLike(c, parsePartialRope(json, where, 0.25));
  const attends = (layer: number): boolean =>
    c.layer_types ? c.layer_types[layer] === "full_attention" : (layer + 1) % c.full_attention_interval === 0;
  return {
    ...config,
    names: NAMES,
    mixers: config.mixers.map((_, layer) => (attends(layer) ? "attention" : "deltaNet")),
    deltaNet: {
      keyHeads: c.linear_num_key_heads,
      heads: c.linear_num_value_heads,
      keyWidth: c.linear_key_head_dim,
      valueWidth: c.linear_value_head_dim,
      taps: c.linear_conv_kernel_dim,
    },
    attentionGate: true,
    qkNorm: true,
    norm: "rmsFromZero",
  };
}

/** The config.json that a multimodal Qwen3.5's language model would have alone. */
export function qwen3_5TextPart(json: Json): Json {
  const { text_config: text, eos_token_id, dtype, torch_dtype, quantization_config } = json;
  if (!text || typeof text !== "object") return json;
  const outer = { eos_token_id, dtype, torch_dtype, quantization_config };
  // The head belongs to the outer model, so the outer config says whether it is tied.
  const tied = { tie_word_embeddings: json.tie_word_embeddings ?? (text as Json).tie_word_embeddings };
  return { ...outer, ...text, ...tied, model_type: "qwen3_5_text", architectures: ["Qwen3_5ForCausalLM"] };
}
