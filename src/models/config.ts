// The description that a decoder is built from. Each file in families/ makes one from a Hugging Face config.json.

import type { z } from "zod";
import { InputError } from "../errors.ts";
import type { RopeConfig } from "./rope.ts";
import type { VisionConfig } from "./vision.ts";
import type { DecoderNames, StackNames } from "./weight-names.ts";

export type Json = Record<string, unknown>;

/** The ways in which a layer can mix tokens. block.ts has the class of each. */
export type MixerType = "attention";

/** A stack of transformer blocks: the decoder's, or a vision tower's. */
export interface StackConfig {
  readonly names: StackNames;
  /** hidden_size: the width of the residual stream. */
  readonly width: number;
  readonly layers: number;
  /** Each layer's mixer. */
  readonly mixers: readonly MixerType[];

  readonly heads: number;
  /** With fewer of these than `heads`, it is grouped-query attention (GQA). */
  readonly kvHeads: number;
  readonly headWidth: number;
  readonly attentionScale: number;
  readonly qkNorm: boolean;
  /** Sliding-window attention: these layers see only the latest `window` positions, and have a RoPE of their own. */
  readonly local?: { readonly layers: readonly number[]; readonly window: number; readonly rope: RopeConfig };

  /** intermediate_size: the width inside the MLP. */
  readonly hidden: number;
  readonly activation: "silu" | "gelu" | "geluTanh";
  /** With SiLU this is SwiGLU, and with GELU it is GeGLU. */
  readonly gatedMlp: boolean;

  /** "rmsFromZero" is an RMSNorm that multiplies by 1 + weight. */
  readonly norm: "rms" | "rmsFromZero" | "layer";
  readonly normEps: number;
  /** Also normalizes the outputs of the mixer and the MLP, before they are added to the residual stream. */
  readonly postNorms: boolean;
  readonly bias: { readonly qkv: boolean; readonly output: boolean; readonly mlp: boolean };
  /** The standard deviation of randomly initialized weights. */
  readonly initStd: number;
}

export interface ModelConfig extends StackConfig {
  readonly names: DecoderNames;
  readonly vocabSize: number;
  /** The context length that the model was trained on. */
  readonly context: number;
  /** Without RoPE, each position has a learned embedding. */
  readonly rope: RopeConfig | undefined;
  /** PyTorch's padding_idx: looking this token up gives its embedding no gradient. */
  readonly paddingId?: number;
  readonly embeddingScale: number;
  /** Weight tying: the output head is the embedding. */
  readonly tied: boolean;
  /** Set if the model also reads images. */
  readonly vision?: VisionConfig;
}

/** Parses a config file's JSON, or names the key that is wrong. `where` is what the error calls the file. */
export function checked<S extends z.ZodType>(schema: S, json: unknown, where: string): z.output<S> {
  const { data, error } = schema.safeParse(json);
  if (!error) return data;
  const [{ path, message }] = error.issues;
  throw new InputError(`${where}: "${path.join(".")}" is not supported as it is set. ${message}.`);
}
