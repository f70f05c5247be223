// A Hugging Face config.json, read into the one description that the decoder is built from. A key that is absent has
// transformers' default. An option that would change the result and is not implemented is refused by name.

import { z } from "zod";
import { InputError } from "../errors.ts";
import { isJsonObject } from "../io/text.ts";
import {
  MAX_HEADS,
  MAX_LAYERS,
  MAX_MLP_WIDTH,
  MAX_PARAMETERS,
  MAX_POSITIONS,
  MAX_VOCABULARY,
  MAX_WIDTH,
} from "../limits.ts";
import type { VisionConfig } from "./vision.ts";

type Json = Record<string, unknown>;

export interface RopeConfig {
  readonly theta: number;
  readonly scaling?:
    | { readonly type: "linear"; readonly factor: number }
    | {
        readonly type: "llama3";
        readonly factor: number;
        readonly low: number;
        readonly high: number;
        readonly context: number;
      };
}

/** A stack of transformer blocks. */
export interface StackConfig {
  /** Whose names the weights have. Qwen's are Llama's. */
  readonly naming: "llama" | "gemma" | "gpt2" | "siglip";
  readonly width: number;
  readonly layers: number;
  readonly heads: number;
  readonly kvHeads: number;
  readonly headWidth: number;
  /** The width inside the MLP. */
  readonly hidden: number;
  readonly activation: "silu" | "gelu" | "geluTanh";
  readonly gatedMlp: boolean;
  /** "rmsFromZero" multiplies by 1 + weight. */
  readonly norm: "rms" | "rmsFromZero" | "layer";
  readonly normEps: number;
  /** Norms on each head of Q and K, and on what attention and the MLP give. */
  readonly headNorms: boolean;
  readonly outputNorms: boolean;
  readonly attentionScale: number;
  readonly bias: { readonly qkv: boolean; readonly output: boolean; readonly mlp: boolean };
  /** The standard deviation of fresh weights. */
  readonly initStd: number;
}

export interface DecoderConfig extends StackConfig {
  readonly vocabSize: number;
  /** The most positions that the model was trained on. */
  readonly context: number;
  /** Without RoPE, each position has a learned embedding. */
  readonly rope: RopeConfig | undefined;
  /** The layers that see only the latest `window` positions. */
  readonly local?: { readonly layers: readonly number[]; readonly window: number; readonly rope: RopeConfig };
  /** Its embedding learns nothing from being looked up, as in transformers. It is a token like any other besides. */
  readonly paddingId?: number;
  readonly embeddingScale: number;
  /** The output head is the embedding. */
  readonly tied: boolean;
}

export interface ModelConfig extends DecoderConfig {
  /** Set if the model also reads images. */
  readonly vision?: VisionConfig;
}

export const ACTIVATIONS: Record<string, DecoderConfig["activation"]> = {
  silu: "silu",
  swish: "silu",
  gelu: "gelu",
  gelu_new: "geluTanh",
  gelu_pytorch_tanh: "geluTanh",
};

const count = z.int().positive();
export const upTo = (limit: number) => count.max(limit, `It is over the limit of ${limit}`);
const positive = z.number().positive();
export const activation = z.enum(Object.keys(ACTIVATIONS));
const off = z.literal([false, null], "It must be off").optional();

const ROPE = z.object({
  rope_type: z.enum(["default", "linear", "llama3"], {
    error: ({ input }) => `"${input}" is not default, linear or llama3`,
  }),
  rope_theta: positive,
  factor: positive.default(1),
  low_freq_factor: positive.default(1),
  high_freq_factor: positive.default(4),
  original_max_position_embeddings: count.default(8192),
  partial_rotary_factor: z.literal(1).nullish(),
});

/** The keys of Llama, and of the families that grew from it. */
const LLAMA_LIKE = z.object({
  vocab_size: upTo(MAX_VOCABULARY),
  hidden_size: upTo(MAX_WIDTH),
  num_hidden_layers: upTo(MAX_LAYERS),
  num_attention_heads: upTo(MAX_HEADS),
  num_key_value_heads: upTo(MAX_HEADS).nullish(),
  head_dim: upTo(MAX_WIDTH).nullish(),
  intermediate_size: upTo(MAX_MLP_WIDTH),
  hidden_act: activation.default("silu"),
  hidden_activation: activation.default("gelu_pytorch_tanh"),
  max_position_embeddings: upTo(MAX_POSITIONS),
  rms_norm_eps: positive.default(1e-6),
  attention_bias: z.boolean().default(false),
  mlp_bias: z.boolean().default(false),
  tie_word_embeddings: z.boolean().default(false),
  initializer_range: positive.default(0.02),
  pad_token_id: z.int().nullish(),
  layer_types: z.array(z.enum(["full_attention", "sliding_attention"])).nullish(),
  sliding_window: count.nullable().default(4096),
  use_sliding_window: z.boolean().default(false),
  max_window_layers: z.int().default(28),
  sliding_window_pattern: count.default(6),
  query_pre_attn_scalar: positive.default(256),
  attn_logit_softcapping: off,
  final_logit_softcapping: off,
  use_bidirectional_attention: off,
  use_mrope: off,
  rope_interleaved: off,
  quantization_config: off,
});

const GPT2 = z.object({
  vocab_size: upTo(MAX_VOCABULARY).default(50_257),
  n_positions: upTo(MAX_POSITIONS).default(1024),
  n_embd: upTo(MAX_WIDTH).default(768),
  n_layer: upTo(MAX_LAYERS).default(12),
  n_head: upTo(MAX_HEADS).default(12),
  n_inner: upTo(MAX_MLP_WIDTH).nullish(),
  activation_function: activation.default("gelu_new"),
  layer_norm_epsilon: positive.default(1e-5),
  initializer_range: positive.default(0.02),
  scale_attn_weights: z.boolean().default(true),
  tie_word_embeddings: z.boolean().default(true),
  scale_attn_by_inverse_layer_idx: off,
  add_cross_attention: off,
  quantization_config: off,
});

const LLAMA = {
  vocab_size: 32_000,
  hidden_size: 4096,
  intermediate_size: 11_008,
  num_hidden_layers: 32,
  num_attention_heads: 32,
  max_position_embeddings: 2048,
};
const QWEN = {
  ...LLAMA,
  vocab_size: 151_936,
  intermediate_size: 22_016,
  num_key_value_heads: 32,
  max_position_embeddings: 32_768,
};
const GEMMA = {
  ...{ vocab_size: 262_208, hidden_size: 2304, intermediate_size: 9216, num_hidden_layers: 26 },
  ...{ num_attention_heads: 8, num_key_value_heads: 4, head_dim: 256, max_position_embeddings: 131_072 },
  tie_word_embeddings: true,
};
const DEFAULTS = new Map<unknown, Json>(
  Object.entries({ llama: LLAMA, qwen2: QWEN, qwen3: { ...QWEN, head_dim: 128 }, gemma3_text: GEMMA }),
);

/** The config of the language model inside one that also reads images. Any other is returned as it is. */
export function textPart(json: Json): Json {
  if (json.model_type !== "gemma3" || !isJsonObject(json.text_config)) return json;
  const { eos_token_id, dtype, torch_dtype, quantization_config } = json;
  const outer = { eos_token_id, dtype, torch_dtype, quantization_config, ...GEMMA };
  // The head belongs to the outer model, so its config says whether it is tied.
  const tied = { tie_word_embeddings: json.tie_word_embeddings ?? true };
  return { ...outer, ...json.text_config, ...tied, model_type: "gemma3_text", architectures: ["Gemma3ForCausalLM"] };
}

/** `where` is what errors call the file. */
export function parseModelConfig(json: Json, where: string): DecoderConfig {
  if (json.model_type !== "gpt2" && !DEFAULTS.has(json.model_type)) {
    const known = [...DEFAULTS.keys(), "gpt2"].join(", ");
    throw new InputError(
      `${where}: the model_type ${JSON.stringify(json.model_type)} is not supported. These are: ${known}.`,
    );
  }
  const other = [json.architectures ?? []].flat().find((name) => !/(ForCausalLM|LMHeadModel)$/.test(String(name)));
  if (other)
    throw new InputError(`${where}: the architecture ${other} is not supported. It must be a causal language model.`);

  const config = json.model_type === "gpt2" ? gpt2(json, where) : llamaLike(json, where);
  if (config.heads % config.kvHeads !== 0) {
    throw new InputError(`${where}: num_attention_heads must be a multiple of num_key_value_heads.`);
  }
  if (config.headWidth % 2 !== 0) {
    throw new InputError(`${where}: a head's width (head_dim, or the model's width over its heads) must be even.`);
  }
  const { width, layers, heads, kvHeads, headWidth, hidden, vocabSize, rope, context } = config;
  const rows = layers * (2 * (heads + kvHeads) * headWidth + 3 * hidden) + 2 * vocabSize + (rope ? 0 : context);
  if (width * rows > MAX_PARAMETERS) {
    throw new InputError(
      `${where}: its sizes come to over ${MAX_PARAMETERS / 1e9} billion parameters, which is the limit.`,
    );
  }
  return config;
}

/** Reads `json`, or names the key that is wrong. */
export function checked<S extends z.ZodType>(schema: S, json: unknown, where: string): z.output<S> {
  const { data, error } = schema.safeParse(json);
  if (!error) return data;
  const [{ path, message }] = error.issues;
  throw new InputError(`${where}: "${path.join(".")}" is not supported as it is set. ${message}.`);
}

function llamaLike(json: Json, where: string): DecoderConfig {
  const type = json.model_type;
  const c = checked(LLAMA_LIKE, { ...DEFAULTS.get(type), ...json }, where);
  const gemma = type === "gemma3_text";
  const headWidth = c.head_dim ?? c.hidden_size / c.num_attention_heads;

  const { pad_token_id: padding = gemma ? 0 : null } = c;

  const slides = (layer: number): boolean => {
    if (type === "llama" || !(gemma || c.use_sliding_window)) return false;
    if (c.layer_types) return c.layer_types[layer] === "sliding_attention";
    return gemma ? (layer + 1) % c.sliding_window_pattern !== 0 : layer >= c.max_window_layers;
  };
  const layers = [...Array(c.num_hidden_layers).keys()].filter(slides);

  // The old spelling has a key for each thing. The new has rope_parameters, which for Gemma is by layer type.
  const modern = isJsonObject(json.rope_parameters) ? json.rope_parameters : {};
  const theta = json.rope_theta ?? (gemma ? 1e6 : 1e4);
  const rope = ropeOf(
    where,
    { rope_theta: theta, partial_rotary_factor: json.partial_rotary_factor },
    gemma ? modern.full_attention : modern,
    json.rope_scaling,
  );
  const localRope = gemma
    ? ropeOf(where, { rope_theta: json.rope_local_base_freq ?? 1e4 }, modern.sliding_attention)
    : rope;

  return {
    naming: gemma ? "gemma" : "llama",
    vocabSize: c.vocab_size,
    width: c.hidden_size,
    layers: c.num_hidden_layers,
    heads: c.num_attention_heads,
    kvHeads: c.num_key_value_heads ?? c.num_attention_heads,
    headWidth,
    hidden: c.intermediate_size,
    activation: ACTIVATIONS[gemma ? c.hidden_activation : c.hidden_act],
    gatedMlp: true,
    context: c.max_position_embeddings,
    norm: gemma ? "rmsFromZero" : "rms",
    normEps: c.rms_norm_eps,
    headNorms: gemma || type === "qwen3",
    outputNorms: gemma,
    rope,
    local: layers.length > 0 && c.sliding_window ? { layers, window: c.sliding_window, rope: localRope } : undefined,
    paddingId: padding === null ? undefined : padding + (padding < 0 ? c.vocab_size : 0),
    embeddingScale: gemma ? Math.sqrt(c.hidden_size) : 1,
    // Not `** -0.5`, whose last bit differs between JavaScript engines. A run's fingerprints cover this number.
    attentionScale: 1 / Math.sqrt(gemma ? c.query_pre_attn_scalar : headWidth),
    bias:
      type === "qwen2"
        ? { qkv: true, output: false, mlp: false }
        : { qkv: c.attention_bias, output: c.attention_bias, mlp: type === "llama" && c.mlp_bias },
    tied: c.tie_word_embeddings,
    initStd: c.initializer_range,
  };
}

/** Later sections win. */
function ropeOf(where: string, ...sections: unknown[]): RopeConfig {
  const named = sections
    .filter(isJsonObject)
    .map((section) => ({ ...(section.type ? { rope_type: section.type } : {}), ...section }));
  const {
    rope_type: type,
    rope_theta: theta,
    factor,
    ...rest
  } = checked(ROPE, Object.assign({ rope_type: "default" }, ...named), where);
  if (type === "default") return { theta };
  if (type === "linear") return { theta, scaling: { type, factor } };
  const { low_freq_factor: low, high_freq_factor: high, original_max_position_embeddings: context } = rest;
  return { theta, scaling: { type, factor, low, high, context } };
}

function gpt2(json: Json, where: string): DecoderConfig {
  const c = checked(GPT2, json, where);
  const headWidth = c.n_embd / c.n_head;
  return {
    naming: "gpt2",
    vocabSize: c.vocab_size,
    width: c.n_embd,
    layers: c.n_layer,
    heads: c.n_head,
    kvHeads: c.n_head,
    headWidth,
    hidden: c.n_inner ?? 4 * c.n_embd,
    activation: ACTIVATIONS[c.activation_function],
    gatedMlp: false,
    context: c.n_positions,
    norm: "layer",
    normEps: c.layer_norm_epsilon,
    headNorms: false,
    outputNorms: false,
    rope: undefined,
    embeddingScale: 1,
    attentionScale: c.scale_attn_weights ? 1 / Math.sqrt(headWidth) : 1,
    bias: { qkv: true, output: true, mlp: true },
    tied: c.tie_word_embeddings,
    initStd: c.initializer_range,
  };
}
