// GPT-2: LayerNorm, learned position embeddings, multi-head attention, a plain GELU MLP, and biases everywhere.

import { z } from "zod";
import { checked, type DecoderNames, type Json, type ModelConfig } from "../config.ts";
import { activation, count, layerCount, positive, unsupported, vocabSize } from "./keys.ts";

const KEYS = z.object({
  vocab_size: vocabSize.default(50_257),
  n_positions: count.default(1024),
  n_embd: count.default(768),
  n_layer: layerCount.default(12),
  n_head: count.default(12),
  n_inner: count.nullish(),
  activation_function: activation.prefault("gelu_new"),
  layer_norm_epsilon: positive.default(1e-5),
  initializer_range: positive.default(0.02),
  scale_attn_weights: z.boolean().default(true),
  tie_word_embeddings: z.boolean().default(true),
  scale_attn_by_inverse_layer_idx: unsupported,
  add_cross_attention: unsupported,
  quantization_config: unsupported,
});

const NAMES: DecoderNames = {
  scheme: "gpt2",
  roots: ["transformer.", ""],
  embedding: "wte",
  positions: "wpe",
  blocks: "h",
  block: {
    mixerNorm: "ln_1",
    qkv: "attn.c_attn",
    output: "attn.c_proj",
    mlpNorm: "ln_2",
    up: "mlp.c_fc",
    down: "mlp.c_proj",
  },
  norm: "ln_f",
  // transformers' Conv1D.
  transposed: true,
  // The causal mask, which older files store.
  buffers: [".attn.bias", ".attn.masked_bias"],
};

export function gpt2(json: Json, where: string): ModelConfig {
  const c = checked(KEYS, json, where);
  const headWidth = c.n_embd / c.n_head;
  return {
    names: NAMES,
    vocabSize: c.vocab_size,
    context: c.n_positions,
    width: c.n_embd,
    layers: c.n_layer,
    mixers: Array(c.n_layer).fill("attention"),
    heads: c.n_head,
    kvHeads: c.n_head,
    headWidth,
    attentionScale: c.scale_attn_weights ? 1 / Math.sqrt(headWidth) : 1,
    qkNorm: false,
    rope: undefined,
    hidden: c.n_inner ?? 4 * c.n_embd,
    activation: c.activation_function,
    gatedMlp: false,
    norm: "layer",
    normEps: c.layer_norm_epsilon,
    postNorms: false,
    bias: { qkv: true, output: true, mlp: true },
    embeddingScale: 1,
    tied: c.tie_word_embeddings,
    initStd: c.initializer_range,
  };
}
