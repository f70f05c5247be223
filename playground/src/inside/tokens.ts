// In the worker: from the page's model and text to a decoder and tokens that it can read.

import type { Context } from "../../../src/browser/internal.ts";
import { tokenLabel } from "../../../src/data/index.ts";
import { InputError } from "../../../src/errors.ts";
import type { CausalLM } from "../../../src/hf/index.ts";
import { borrowModel } from "../worker/models.ts";

export interface Passage {
  readonly model: string;
  readonly text: string;
  /** In the text's place, once tokens have been picked: spelled out and read again, they might become others. */
  readonly ids?: readonly number[];
  /** Prompts that were not targets in the model's training. */
  readonly prompts?: readonly string[];
}

interface Tokens {
  readonly ids: number[];
  readonly labels: string[];
  /** How many there were before truncation. */
  readonly total: number;
  /** How many of the first are one of the passage's prompts. */
  readonly prompted: number;
}

interface Spelling {
  label(id: number): string;
  text(ids: readonly number[]): string;
}

/** `use` gets at least one token, and the first `most`. */
export async function withTokens<T>(
  context: Context,
  passage: Passage,
  most: number,
  use: (decoder: CausalLM["decoder"], tokens: Tokens, spelling: Spelling) => Promise<T>,
): Promise<T> {
  const { model, release } = await borrowModel(context, passage.model);
  try {
    context.signal.throwIfAborted();
    const { decoder, source } = model;
    const { tokenizer } = source;
    if (!tokenizer) throw new InputError(`${passage.model} has no tokenizer, so it cannot read a text.`);
    const all = passage.ids ?? tokenizer.encode(passage.text);
    if (all.length === 0) throw new InputError("Write some text for the model to read.");
    const { vocabSize, context: positions } = decoder.config;
    if (!all.every((id) => Number.isInteger(id) && id >= 0 && id < vocabSize)) {
      throw new InputError(`These tokens are not all among the model's ${vocabSize}. Change the text.`);
    }
    // Learned positions end, where rotary ones go on.
    const ids = all.slice(0, decoder.positions ? Math.min(most, positions) : most);
    const label = (id: number): string => tokenLabel(tokenizer, id);
    const prompts = passage.prompts?.map((prompt) => tokenizer.encode(prompt));
    const prompted = prompts?.find((prompt) => prompt.every((id, at) => id === ids[at]))?.length ?? 0;
    const tokens = { ids, labels: ids.map(label), total: all.length, prompted };
    return await use(decoder, tokens, { label, text: tokenizer.decode });
  } finally {
    release();
  }
}
