// Image tokens, as transformers' Gemma3Processor writes them. The chat template writes one marker for each image. It
// expands to two newlines, the start token, the placeholder tokens, the end token and two newlines. The model later
// replaces the placeholders' embeddings with the vision tower's output.

import type { Tokenizer } from "../../data/tokenizers/tokenizer.ts";
import type { AddedToken } from "../../data/tokenizers/tokenizer-json.ts";
import { InputError } from "../../errors.ts";
import type { VisionConfig } from "../../models/vision.ts";

export type ImageTokens = Pick<VisionConfig, "tokens" | "ids">;

/** The start, placeholder and end tokens, in that order. Any that the tokenizer lacks is left out. */
export function imageTokensOf({ addedTokens }: Tokenizer, vision?: ImageTokens): AddedToken[] {
  const ids = vision ? [vision.ids.start, vision.ids.placeholder, vision.ids.end] : [];
  return ids.flatMap((id) => addedTokens.find((token) => token.id === id) ?? []);
}

export interface ImageWriter {
  /** What a template writes for an image. */
  readonly marker: string;
  /** Tokenizes a text that must have `count` markers, and expands each. */
  encode(text: string, count: number, encodeText: (text: string) => number[]): number[];
}

export function imageWriter(tokenizer: Tokenizer, vision: ImageTokens): ImageWriter {
  const [start, placeholder, end] = imageTokensOf(tokenizer, vision).map(({ content }) => content);
  if (!end) {
    throw new InputError(
      `The tokenizer lacks the model's tokens for images (ids ${Object.values(vision.ids).join(", ")}). Use the model's own.`,
    );
  }
  const isPlaceholder = (id: number): boolean => id === vision.ids.placeholder;
  return {
    marker: start,
    encode(text, count, encodeText) {
      // The newlines go in as text, since BPE merges them with their neighbours. The placeholder is repeated
      // afterwards.
      const ids = encodeText(text.split(start).join(`\n\n${start}${placeholder}${end}\n\n`));
      const written = ids.filter(isPlaceholder).length;
      if (written !== count)
        throw new InputError(`The chat template writes ${written} images where there are ${count}.`);
      return ids.flatMap((id) => (isPlaceholder(id) ? Array(vision.tokens).fill(id) : id));
    },
  };
}

/** The index of each image's first placeholder. */
export function imageStarts(ids: readonly number[], { ids: { start, placeholder } }: ImageTokens): number[] {
  return ids.flatMap((id, at) => (id === placeholder && ids[at - 1] === start ? at : []));
}
