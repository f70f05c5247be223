// What a row of fine-tuning data is, once its layout is known and before it is tokenized: messages, or plain text.

import { InputError } from "../../errors.ts";

/** A path, a URL, or the bytes of a file. */
export type ImageRef = string | Uint8Array;

export type Part = { type: "text"; text: string } | { type: "image"; image?: ImageRef };

export interface Message {
  /** "system", "user", "assistant" or "tool". */
  role: string;
  content: string;
  tool_calls?: readonly unknown[];
  /** @internal Only in a message with images: the images and the pieces of `content`, in order. */
  parts?: readonly Part[];
  /** @internal Only in a message that is trained on: its place in the row's chat. */
  targetTurn?: number;
  /** The template sees every other field too, such as `name` or `reasoning_content`. */
  [field: string]: unknown;
}

/** The template's variables beside `messages`: `tools`, and a row's chat_template_kwargs. */
export type Variables = Record<string, unknown>;

/** What a task trains on: SFT on sequences, DPO on pairs, KTO on labelled answers, and GRPO on prompts alone. */
export type RowKind = "sequences" | "pairs" | "labelled" | "prompts";

interface AnyRow {
  /** For KTO: whether each answer is a good one. */
  labels?: boolean[];
  /** For GRPO: what a reward may compare a completion with. The model never sees it. */
  answer?: string;
}

/**
 * A row that uses no chat template. It has one answer, or a pair's two, or none for GRPO. Without a prompt, the answer
 * is a whole document.
 */
export interface PlainRow extends AnyRow {
  prompt?: string;
  answers: string[];
  /** Present if the prompt is only the prefix that two answers share. */
  isImplicit?: true;
}

/**
 * A whole conversation for each answer: a pair's two, or one for each caption. They share their first `promptTurns`
 * messages, which get no loss.
 */
export interface ChatRow extends AnyRow {
  chats: Message[][];
  promptTurns: number;
  variables: Variables;
  /** Those in the chats' `parts`, in order. */
  images?: ImageRef[];
}

/** Part of a row would not reach the model as its author meant it. This stops the run, and does not just skip the row. */
export class Refusal extends InputError {}

/** The row is sound, but has a kind of content that we cannot read, or the template raises an error on it. */
export class Unsupported extends InputError {}
