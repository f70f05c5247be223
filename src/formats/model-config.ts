// A Hugging Face config.json, read into the one description that the decoder is built from. A key that is absent has
// transformers' default. An option that would change the result and is not implemented is refused by name.

import { z } from "zod";
import { InputError } from "../errors.ts";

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

export interface DecoderConfig {
  readonly vocabSize: number;
  readonly width: number;
  readonly layers: number;
  readonly heads: number;
  readonly kvHeads: number;
  readonly headWidth: number;
  /** The width inside the MLP. */
  readonly hidden: number;
  readonly activation: "silu" | "gelu" | "geluTanh";
  /** The most positions that the model was trained on. */
  readonly context: number;
  readonly normEps: number;
  readonly rope: RopeConfig;
  readonly attentionBias: boolean;
  readonly mlpBias: boolean;
  /** The output head is the embedding. */
  readonly tied: boolean;
  /** The standard deviation of fresh weights. */
  readonly initStd: number;
}

const ACTIVATIONS = {
  silu: "silu",
  swish: "silu",
  gelu: "gelu",
  gelu_new: "geluTanh",
  gelu_pytorch_tanh: "geluTanh",
} as const;

const count = z.int().positive();
const positive = z.number().positive();

const ROPE = z.looseObject({
  rope_type: z.string().optional(),
  type: z.string().optional(),
  rope_theta: positive.optional(),
  factor: positive.default(1),
  low_freq_factor: positive.default(1),
  high_freq_factor: positive.default(4),
  original_max_position_embeddings: count.default(8192),
  partial_rotary_factor: z.literal(1).optional(),
});

const LLAMA = z.looseObject({
  vocab_size: count.default(32_000),
  hidden_size: count.default(4096),
  num_hidden_layers: count.max(1024).default(32),
  num_attention_heads: count.default(32),
  num_key_value_heads: count.nullish(),
  head_dim: count.nullish(),
  intermediate_size: count.default(11_008),
  hidden_act: z.enum(Object.keys(ACTIVATIONS)).default("silu"),
  max_position_embeddings: count.default(2048),
  rms_norm_eps: positive.default(1e-6),
  rope_theta: positive.default(10_000),
  rope_scaling: ROPE.nullish(),
  rope_parameters: ROPE.nullish(),
  partial_rotary_factor: z.literal(1).nullish(),
  attention_bias: z.boolean().default(false),
  mlp_bias: z.boolean().default(false),
  tie_word_embeddings: z.boolean().default(false),
  initializer_range: positive.default(0.02),
  quantization_config: z.null("quantised weights cannot be read").optional(),
});

/** `where` is what errors call the file. */
export function parseModelConfig(json: Record<string, unknown>, where: string): DecoderConfig {
  if (json.model_type !== "llama") {
    throw new InputError(
      `${where}: the model_type ${JSON.stringify(json.model_type)} is not supported. It must be "llama".`,
    );
  }
  const parsed = LLAMA.safeParse(json);
  if (!parsed.success) {
    const [{ path, message }] = parsed.error.issues;
    throw new InputError(`${where}: "${path.join(".")}" is not supported as it is set. ${message}.`);
  }
  const c = parsed.data;
  const config: DecoderConfig = {
    vocabSize: c.vocab_size,
    width: c.hidden_size,
    layers: c.num_hidden_layers,
    heads: c.num_attention_heads,
    kvHeads: c.num_key_value_heads ?? c.num_attention_heads,
    headWidth: c.head_dim ?? c.hidden_size / c.num_attention_heads,
    hidden: c.intermediate_size,
    activation: ACTIVATIONS[c.hidden_act as keyof typeof ACTIVATIONS],
    context: c.max_position_embeddings,
    normEps: c.rms_norm_eps,
    rope: parseRope(c.rope_scaling ?? c.rope_parameters, c.rope_parameters?.rope_theta ?? c.rope_theta, where),
    attentionBias: c.attention_bias,
    mlpBias: c.mlp_bias,
    tied: c.tie_word_embeddings,
    initStd: c.initializer_range,
  };
  if (config.heads % config.kvHeads !== 0) {
    throw new InputError(`${where}: num_attention_heads must be a multiple of num_key_value_heads.`);
  }
  if (config.headWidth % 2 !== 0) {
    throw new InputError(`${where}: a head's width (head_dim, or hidden_size / num_attention_heads) must be even.`);
  }
  return config;
}

function parseRope(rope: z.infer<typeof ROPE> | null | undefined, theta: number, where: string): RopeConfig {
  const type = rope?.rope_type ?? rope?.type ?? "default";
  if (!rope || type === "default") return { theta };
  const { factor, low_freq_factor: low, high_freq_factor: high, original_max_position_embeddings: context } = rope;
  if (type === "linear") return { theta, scaling: { type, factor } };
  if (type === "llama3") return { theta, scaling: { type, factor, low, high, context } };
  throw new InputError(`${where}: the rope_type "${type}" is not supported. It must be default, linear or llama3.`);
}
