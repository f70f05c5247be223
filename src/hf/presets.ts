// Ready-made sizes of Llama, and a small Gemma 3 that reads images. Each is just a config.json, whose vocabulary size
// the tokenizer decides.

/**
 * Parameters are counted with the byte tokenizer. With GPT-2's 50,257 tokens, "medium" has 124 million. `lr` and `seqLen`
 * are pretraining's defaults.
 */
export const PRESETS = {
  nano: { about: "0.1M", width: 64, layers: 2, heads: 2, hidden: 128, lr: 3e-3, seqLen: 128 },
  tiny: { about: "0.9M", width: 128, layers: 4, heads: 4, hidden: 384, lr: 2e-3, seqLen: 128 },
  mini: { about: "5M", width: 256, layers: 6, heads: 4, hidden: 704, lr: 1e-3, seqLen: 256 },
  small: { about: "26M", width: 512, layers: 8, heads: 8, hidden: 1408, lr: 8e-4, seqLen: 512 },
  medium: { about: "85M", width: 768, layers: 12, heads: 12, hidden: 2048, lr: 6e-4, seqLen: 1024 },
  large: { about: "123M", width: 768, layers: 16, heads: 12, hidden: 2304, lr: 6e-4, seqLen: 1024 },
  "vision-tiny": { about: "0.2M", width: 64, layers: 2, heads: 2, hidden: 128, lr: 3e-3, seqLen: 128 },
} as const;

export function presetConfig(name: string): Record<string, unknown> | undefined {
  if (!Object.hasOwn(PRESETS, name)) return undefined;
  const { width, layers, heads, hidden } = PRESETS[name as keyof typeof PRESETS];
  const sizes = {
    hidden_size: width,
    intermediate_size: hidden,
    num_hidden_layers: layers,
    num_attention_heads: heads,
  };
  if (name === "vision-tiny") {
    const attention = { num_key_value_heads: heads, head_dim: width / heads, query_pre_attn_scalar: width / heads };
    const context = { max_position_embeddings: 1024, sliding_window: 512, sliding_window_pattern: 2 };
    return {
      model_type: "gemma3",
      text_config: { ...sizes, ...attention, ...context, vocab_size: undefined },
      vision_config: { ...sizes, image_size: 32, patch_size: 4 },
      mm_tokens_per_image: 16,
    };
  }
  return {
    architectures: ["LlamaForCausalLM"],
    model_type: "llama",
    ...sizes,
    num_key_value_heads: heads,
    hidden_act: "silu",
    rms_norm_eps: 1e-5,
    rope_theta: 10_000,
    tie_word_embeddings: true,
    initializer_range: 0.02,
  };
}
