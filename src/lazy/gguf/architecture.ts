// A model's config as llama.cpp's hyperparameters. Each of its architectures has some choices built in, so a config
// that chooses otherwise is refused.

import type { ModelConfig } from "../../models/config.ts";
import { type Metadata, Unsupported } from "./file.ts";

/** By model_type. */
const ARCHITECTURES: Record<string, string> = {
  llama: "llama",
  mistral: "llama",
  smollm3: "smollm3",
  phi3: "phi3",
  granite: "granite",
  granitemoehybrid: "granite",
  qwen2: "qwen2",
  qwen3: "qwen3",
  qwen3_5_text: "qwen35",
  gemma3_text: "gemma3",
  gpt2: "gpt2",
  lfm2: "lfm2",
};

export function architectureOf(modelType: string, config: ModelConfig): string {
  const architecture = ARCHITECTURES[modelType];
  if (!architecture) throw new Unsupported(`the model_type ${modelType} has no architecture in llama.cpp`);
  const is = (...names: string[]): boolean => names.includes(architecture);
  const { bias, rope, local, deltaNet, layers, nopeLayers = [] } = config;
  const scaling = rope?.scaling?.type;
  const everyFourth = [...Array(layers).keys()].filter((layer) => layer % 4 === 3);
  const faults = {
    "this activation function": config.activation !== (is("gemma3", "gpt2") ? "geluTanh" : "silu"),
    "attention_bias or mlp_bias": (bias.output || bias.mlp) && !is("llama", "granite", "gpt2"),
    conv_bias: config.shortConv?.bias,
    "scale_attn_weights turned off": is("gpt2") && config.attentionScale !== 1 / Math.sqrt(config.headWidth),
    "a head_dim other than hidden_size over the heads":
      is("phi3", "qwen2", "lfm2") && config.heads * config.headWidth !== config.width,
    "the rope_type llama3": scaling === "llama3" && !is("llama"),
    "RoPE scaling in sliding-window layers": is("gemma3") && local?.rope.scaling,
    "no_rope_layers other than every fourth": is("smollm3") && `${nopeLayers}` !== `${everyFourth}`,
    "layer_types without a regular period": is("gemma3", "qwen35") && !fullAttentionPeriod(config),
    "a linear_value_head_dim other than linear_key_head_dim": deltaNet && deltaNet.keyWidth !== deltaNet.valueWidth,
  };
  const fault = Object.entries(faults).find(([, applies]) => applies)?.[0];
  if (fault) throw new Unsupported(`llama.cpp's ${architecture} does not support ${fault}`);
  return architecture;
}

/** n, if every nth layer has full attention and no other does. */
function fullAttentionPeriod({ mixers, local }: ModelConfig): number | undefined {
  const isFull = mixers.map((mixer, layer) => mixer === "attention" && !local?.layers.includes(layer));
  const period = isFull.indexOf(true) + 1 || mixers.length + 1;
  return isFull.every((full, layer) => full === ((layer + 1) % period === 0)) ? period : undefined;
}

export function hyperparameters(architecture: string, config: ModelConfig): Metadata {
  const { rope, local, deltaNet, shortConv, kvHeads, headWidth } = config;
  const scaling = rope?.scaling;
  const rotated = Math.floor((rope?.fraction ?? 1) * headWidth);
  // Only Gemma's window slides in llama.cpp. Up to a window's length, full attention gives the same result.
  const window = (architecture !== "gemma3" && local?.window) || Infinity;
  const context = Math.min(config.context, window, scaling?.type === "longrope" ? scaling.context : Infinity);
  const keys: Metadata = {
    vocab_size: ["u32", config.vocabSize],
    context_length: ["u32", context],
    embedding_length: ["u32", config.width],
    block_count: ["u32", config.layers],
    feed_forward_length: ["u32", config.hidden],
    "attention.head_count": ["u32", config.heads],
    // A layer with no KV heads is a convolution.
    "attention.head_count_kv": shortConv
      ? ["i32", config.mixers.map((mixer) => (mixer === "attention" ? kvHeads : 0))]
      : ["u32", kvHeads],
    "attention.key_length": ["u32", headWidth],
    "attention.value_length": ["u32", headWidth],
    [`attention.layer_norm_${config.norm === "layer" ? "" : "rms_"}epsilon`]: ["f32", config.normEps],
    "rope.freq_base": ["f32", rope?.theta],
    "rope.dimension_count": ["u32", rope && rotated],
    "shortconv.l_cache": ["u32", shortConv?.taps],
    ...(scaling?.type === "linear" && {
      "rope.scaling.type": ["string", "linear"],
      "rope.scaling.factor": ["f32", scaling.factor],
    }),
    ...(scaling?.type === "longrope" && {
      "rope.scaling.original_context_length": ["u32", scaling.context],
      "rope.scaling.attn_factor": ["f32", scaling.magnitude],
    }),
    ...(architecture === "phi3" && { "attention.sliding_window": ["u32", 0] }),
    ...(architecture === "gemma3" &&
      local && {
        "attention.sliding_window": ["u32", local.window],
        "attention.sliding_window_pattern": ["u32", fullAttentionPeriod(config)],
        "rope.freq_base_swa": ["f32", local.rope.theta],
      }),
    ...(architecture === "granite" && {
      "attention.scale": ["f32", config.attentionScale],
      embedding_scale: ["f32", config.embeddingScale],
      residual_scale: ["f32", config.residualScale],
      logit_scale: ["f32", config.logitDivisor],
      // Despite its name, this key turns RoPE on.
      "rope.scaling.finetuned": ["bool", !config.nopeLayers],
    }),
    ...(deltaNet && {
      full_attention_interval: ["u32", fullAttentionPeriod(config)],
      "ssm.conv_kernel": ["u32", deltaNet.taps],
      "ssm.state_size": ["u32", deltaNet.keyWidth],
      "ssm.group_count": ["u32", deltaNet.keyHeads],
      "ssm.time_step_rank": ["u32", deltaNet.heads],
      "ssm.inner_size": ["u32", deltaNet.heads * deltaNet.valueWidth],
      // Multimodal RoPE deals the rotated pairs out to three positions in turn, which for text are equal.
      "rope.dimension_sections": ["i32", [...[0, 1, 2].map((axis) => Math.ceil((rotated / 2 - axis) / 3)), 0]],
    }),
  };
  return Object.fromEntries(Object.entries(keys).map(([key, value]) => [`${architecture}.${key}`, value]));
}
