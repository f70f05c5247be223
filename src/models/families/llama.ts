// Llama 1 to 3, and models of the same architecture, such as SmolLM2: RMSNorm, RoPE, GQA and SwiGLU. Most other
// families start from this one and change a few things.

import { z } from "zod";
import { checked, type DecoderNames, type Json, type ModelConfig } from "../config.ts";
import { parseRope } from "../rope.ts";
import type { RopeConfig } from "../stack-config.ts";
import { activation, count, layerCount, positive, unsupported, vocabSize } from "./keys.ts";

export const LLAMA_KEYS = z.object({
  vocab_size: vocabSize,
  hidden_size: count,
  intermediate_size: count,
  num_hidden_layers: layerCount,
  num_attention_heads: count,
  num_key_value_heads: count.nullish(),
  head_dim: count.nullish(),
  max_position_embeddings: count,
  hidden_act: activation.prefault("silu"),
  rms_norm_eps: positive.default(1e-6),
  attention_bias: z.boolean().default(false),
  tie_word_embeddings: z.boolean().default(false),
  initializer_range: positive.default(0.02),
  pad_token_id: z.int().nullish(),
  rope_interleaved: unsupported,
  attn_logit_softcapping: unsupported,
  final_logit_softcapping: unsupported,
  use_bidirectional_attention: unsupported,
  quantization_config: unsupported,
});

export const LLAMA_DEFAULTS = {
  vocab_size: 32_000,
  hidden_size: 4096,
  intermediate_size: 11_008,
  num_hidden_layers: 32,
  num_attention_heads: 32,
  max_position_embeddings: 2048,
};

export const LLAMA_NAMES: DecoderNames = {
  scheme: "llama",
  roots: ["model."],
  embedding: "embed_tokens",
  blocks: "layers",
  block: {
    mixerNorm: "input_layernorm",
    qkv: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    qNorm: "self_attn.q_norm",
    kNorm: "self_attn.k_norm",
    output: "self_attn.o_proj",
    mlpNorm: "post_attention_layernorm",
    up: ["mlp.gate_proj", "mlp.up_proj"],
    down: "mlp.down_proj",
  },
  norm: "norm",
};

export function llama(json: Json, where: string): ModelConfig {
  const keys = LLAMA_KEYS.extend({ mlp_bias: z.boolean().default(false) });
  return llamaLike(checked(keys, { ...LLAMA_DEFAULTS, ...json }, where), parseRope(json, where));
}

/** The part that the families built on Llama share. */
export function llamaLike(c: z.output<typeof LLAMA_KEYS> & { mlp_bias?: boolean }, rope: RopeConfig): ModelConfig {
  const headWidth = c.head_dim ?? c.hidden_size / c.num_attention_heads;
  const padding = c.pad_token_id ?? undefined;
  return {
    names: LLAMA_NAMES,
    vocabSize: c.vocab_size,
    context: c.max_position_embeddings,
    width: c.hidden_size,
    layers: c.num_hidden_layers,
    mixers: Array(c.num_hidden_layers).fill("attention"),
    heads: c.num_attention_heads,
    kvHeads: c.num_key_value_heads ?? c.num_attention_heads,
    headWidth,
    // Not `** -0.5`, whose last bit differs between JavaScript engines. A run's fingerprints cover this number.
    attentionScale: 1 / Math.sqrt(headWidth),
    qkNorm: false,
    rope,
    hidden: c.intermediate_size,
    activation: c.hidden_act,
    gatedMlp: true,
    norm: "rms",
    normEps: c.rms_norm_eps,
    postNorms: false,
    bias: { qkv: c.attention_bias, output: c.attention_bias, mlp: c.mlp_bias ?? false },
    // A negative id counts from the end, as in Python.
    paddingId: padding !== undefined && padding < 0 ? padding + c.vocab_size : padding,
    embeddingScale: 1,
    tied: c.tie_word_embeddings,
    initStd: c.initializer_range,
  };
}

/** LLAMA_KEYS, and those of a family in which some layers have sliding-window attention. */
export const SLIDING_KEYS = LLAMA_KEYS.extend({
  layer_types: z.array(z.enum(["full_attention", "sliding_attention"])).nullish(),
  sliding_window: count.nullable().default(4096),
});

/** `slides` is the family's rule for a config without layer_types. */
export function slidingWindow(
  { num_hidden_layers: length, layer_types: types, sliding_window: window }: z.output<typeof SLIDING_KEYS>,
  rope: RopeConfig,
  slides: (layer: number) => boolean,
): ModelConfig["local"] {
  const layers = [...Array(length).keys()].filter((at) => (types ? types[at] === "sliding_attention" : slides(at)));
  return layers.length > 0 && window ? { layers, window, rope } : undefined;
}
