// Gemma 3: Llama with GeGLU, QK-norm, a norm after the mixer and the MLP as well as before, and sliding-window
// attention in five layers of six. From 4B up it is multimodal, and src/vision/model has its vision tower.

import { z } from "zod";
import { checked, type DecoderNames, type Json, type ModelConfig } from "../config.ts";
import { parseRope } from "../rope.ts";
import { activation, count, positive } from "./keys.ts";
import { LLAMA_NAMES, llamaLike, SLIDING_KEYS, slidingWindow } from "./llama.ts";

const KEYS = SLIDING_KEYS.extend({
  hidden_activation: activation.prefault("gelu_pytorch_tanh"),
  pad_token_id: z.int().nullable().default(0),
  query_pre_attn_scalar: positive.default(256),
  sliding_window_pattern: count.default(6),
  // Each type of layer has its own.
  rope_parameters: z.record(z.string(), z.unknown()).nullish(),
});

const DEFAULTS = {
  vocab_size: 262_208,
  hidden_size: 2304,
  intermediate_size: 9216,
  num_hidden_layers: 26,
  num_attention_heads: 8,
  num_key_value_heads: 4,
  head_dim: 256,
  max_position_embeddings: 131_072,
  tie_word_embeddings: true,
};

const NAMES: DecoderNames = {
  ...LLAMA_NAMES,
  scheme: "gemma",
  roots: ["model.", "language_model.model.", "model.language_model."],
  block: {
    ...LLAMA_NAMES.block,
    // In Llama this name means the norm before the MLP.
    mixerPostNorm: "post_attention_layernorm",
    mlpNorm: "pre_feedforward_layernorm",
    mlpPostNorm: "post_feedforward_layernorm",
  },
  multimodal: {
    root: "language_model.model.",
    head: "language_model.lm_head",
    // In transformers 5, from 4.52, and before that.
    peftRoots: [
      ["model.language_model.", "model.vision_tower."],
      ["model.language_model.", "model.vision_tower.vision_model."],
      ["language_model.model.", "vision_tower.vision_model."],
    ],
  },
};

export function gemma3(json: Json, where: string): ModelConfig {
  const c = checked(KEYS, { ...DEFAULTS, ...json }, where);
  const { full_attention: full, sliding_attention: sliding } = c.rope_parameters ?? {};
  const rope = parseRope({ ...json, rope_parameters: full }, where, 1e6);
  const localRope = parseRope({ rope_theta: json.rope_local_base_freq, rope_parameters: sliding }, where);
  return {
    ...llamaLike(c, rope),
    names: NAMES,
    attentionScale: 1 / Math.sqrt(c.query_pre_attn_scalar),
    qkNorm: true,
    local: slidingWindow(c, localRope, (layer) => (layer + 1) % c.sliding_window_pattern !== 0),
    activation: c.hidden_activation,
    norm: "rmsFromZero",
    postNorms: true,
    embeddingScale: Math.sqrt(c.hidden_size),
  };
}

/** The config.json that a multimodal Gemma 3's language model would have alone. */
export function gemma3TextPart(json: Json): Json {
  const { text_config: text, eos_token_id, dtype, torch_dtype, quantization_config } = json;
  if (!text || typeof text !== "object") return json;
  const outer = { eos_token_id, dtype, torch_dtype, quantization_config, ...DEFAULTS };
  // The head belongs to the outer model, so the outer config says whether it is tied.
  const tied = { tie_word_embeddings: json.tie_word_embeddings ?? true };
  return { ...outer, ...text, ...tied, model_type: "gemma3_text", architectures: ["Gemma3ForCausalLM"] };
}
