// The description that a decoder is built from. Each file in families/ makes one from a Hugging Face config.json.

import type { z } from "zod";
import { InputError } from "../errors.ts";
import type { RopeConfig, StackConfig, StackNames } from "./stack-config.ts";
import type { VisionConfig } from "./vision.ts";

export type Json = Record<string, unknown>;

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
  /** Divides the logits. */
  readonly logitDivisor?: number;
  /** Weight tying: the output head is the embedding. */
  readonly tied: boolean;
  /** Set if the model also reads images. */
  readonly vision?: VisionConfig;
}

export interface DecoderNames extends StackNames {
  readonly embedding: string;
  readonly positions?: string;
  /** The endings of tensors that files may have, but that are not weights. */
  readonly buffers?: readonly string[];
  /** The tensors of a checkpoint's other parts, which are neither loaded nor saved. */
  readonly leftOut?: RegExp;
  /** What changes when the model has a vision tower. */
  readonly multimodal?: {
    readonly root: string;
    readonly head: string;
    /** PEFT uses the modules' paths, not the file's names. Each version of transformers has its own, newest first. */
    readonly peftRoots: readonly (readonly [decoder: string, tower: string])[];
  };
}

/** The longest sequence that the model can read, and the words for it. Only plain RoPE has no end. */
export function positionLimit({ rope, context }: ModelConfig): { limit: number; words: string } {
  if (rope?.scaling?.type !== "longrope") return { limit: rope ? Infinity : context, words: `${context} positions` };
  // Past this, transformers changes the frequencies of a whole batch, so that a row's result depends on the others.
  const limit = rope.scaling.context;
  return { limit, words: `${limit} positions, since LongRoPE's long_factor is not supported` };
}

/** Parses a config file's JSON, or names the key that is wrong. `where` is what the error calls the file. */
export function checked<S extends z.ZodType>(schema: S, json: unknown, where: string): z.output<S> {
  const { data, error } = schema.safeParse(json);
  if (!error) return data;
  const [{ path, message }] = error.issues;
  throw new InputError(`${where}: "${path.join(".")}" is not supported as it is set. ${message}.`);
}
