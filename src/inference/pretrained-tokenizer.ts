// A pretrained model's tokenizer as users get it, with its chat template.

import { type ChatFormat, chatFormat, type Message, templateNames } from "../data/chat/chat.ts";
import { InputError } from "../errors.ts";
import { type ModelSource, stopIdsOf } from "../hf/model-source.ts";

export interface PretrainedTokenizer {
  readonly vocabSize: number;
  readonly bosId?: number;
  readonly eosId?: number;
  /** As in transformers, `addSpecialTokens` is on by default, and may add BOS. Turn it off for an answer. */
  encode(text: string, options?: { addSpecialTokens?: boolean }): number[];
  /** Leaves out special tokens. */
  decode(ids: ArrayLike<number>): string;
  /** A chat's ids. With `addGenerationPrompt`, they end where the assistant's next answer would begin. */
  applyChatTemplate(messages: readonly Message[], options?: { addGenerationPrompt?: boolean }): number[];
}

/** `date` is the day that the template writes. */
export function tokenizerOf({ tokenizer }: ModelSource, date?: string): PretrainedTokenizer {
  if (!tokenizer) throw new InputError("The model has no tokenizer.json. Give one with `tokenizer`.");
  const { vocabSize, bosId, eosId } = tokenizer;
  let format: ChatFormat | undefined;
  return {
    vocabSize,
    bosId,
    eosId,
    encode(text, options) {
      if (typeof text !== "string") throw new InputError("encode needs a text. For a chat, use applyChatTemplate.");
      return tokenizer.encode(text, options);
    },
    decode: (ids) => tokenizer.decode(ids),
    applyChatTemplate(messages, { addGenerationPrompt = false } = {}) {
      if (!Array.isArray(messages)) throw new InputError("applyChatTemplate needs a list of { role, content }.");
      format ??= chatFormat(tokenizer, undefined, date);
      return format.encode(messages, {}, addGenerationPrompt);
    },
  };
}

export function stopIdsWithChat(source: ModelSource): number[] {
  const { tokenizer } = source;
  const hasTemplate = tokenizer && templateNames(tokenizer).includes("default");
  return [...new Set([...stopIdsOf(source), ...(hasTemplate ? chatFormat(tokenizer).stopIds : [])])];
}
