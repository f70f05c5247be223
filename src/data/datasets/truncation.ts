// Truncates a row to `seqLen`. The prompt is truncated from the left first, and only then the answer from the right,
// so that as many target tokens as possible survive. BOS and the tokens of images are never dropped.

import { InputError } from "../../errors.ts";
import { type ImageTokens, imageStarts } from "../../vision/rows/tokens.ts";
import type { Tokenizer } from "../tokenizers/tokenizer.ts";

/** With less room than this for text, a row would teach nothing about its images. */
const MIN_TEXT_TOKENS = 32;

export interface Truncation {
  /** Truncates the row's ids, or anything parallel to them, such as the loss mask. */
  truncate(items: readonly number[]): number[];
  /** The index of each image's first placeholder token after truncation. */
  readonly starts: number[];
}

/** `length` is that of `ids`, or for a preference pair that of the prompt with the longer answer. */
export function planTruncation(
  ids: readonly number[],
  promptLength: number,
  length: number,
  { tokenizer, seqLen, vision }: { tokenizer: Tokenizer; seqLen: number; vision?: ImageTokens },
): Truncation {
  const [starts, imageTokens] = vision ? [imageStarts(ids, vision), vision.tokens] : [[], 0];
  if (starts.some((start) => start + imageTokens >= promptLength))
    throw new InputError("the chat template puts an image after the prompt");

  const isProtected = new Uint8Array(promptLength).fill(1, 0, ids[0] === tokenizer.bosId ? 1 : 0);
  // An image is its start token, its placeholders and its end token.
  for (const start of starts) isProtected.fill(1, start - 1, start + imageTokens + 1);
  const protectedCount = isProtected.reduce((sum, flag) => sum + flag, 0);
  const room = seqLen - protectedCount;
  if (starts.length > 0 && length > seqLen && room < MIN_TEXT_TOKENS) {
    const images = starts.length > 1 ? `its ${starts.length} images take` : "its image takes";
    throw new InputError(
      `${images} ${starts.length * (imageTokens + 2)} tokens, and images are never truncated. ` +
        `The row needs \`seqLen: ${length}\``,
    );
  }
  // A text-only prompt may shrink to one token. Beside an image, the question keeps up to half of the room.
  const minPromptLength = starts.length > 0 ? protectedCount + Math.floor(room / 2) : 1;
  let excess = Math.min(length - seqLen, promptLength - minPromptLength);
  const isDropped = isProtected.map((flag) => Number(!flag && excess-- > 0));
  return {
    truncate: (items) => items.filter((_, at) => !isDropped[at]).slice(0, seqLen),
    starts: starts.map((start) => isDropped.subarray(0, start).reduce((at, flag) => at - flag, start)),
  };
}
