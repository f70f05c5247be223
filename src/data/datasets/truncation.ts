// Fits a row to `seqLen`. The prompt loses its start before the answer loses its end. Images stay whole.

import { InputError } from "../../errors.ts";

/** With less room than this for text, a row would teach nothing about its images. */
const LEAST_TEXT = 32;

export interface Cut {
  /** What is kept of the row's ids, or of anything that has an item for each. */
  kept(items: readonly number[]): number[];
  /** Where each image's first placeholder is then. */
  readonly starts: number[];
}

export interface Uncut {
  readonly length: number;
  readonly promptLength: number;
  readonly hasBos: boolean;
  /** Each image's first placeholder. They are all in the prompt. */
  readonly starts: readonly number[];
  /** Placeholders for each. */
  readonly imageTokens: number;
}

export function cutTo(seqLen: number, { length, promptLength, hasBos, starts, imageTokens }: Uncut): Cut {
  const isFixed = new Uint8Array(promptLength).fill(1, 0, hasBos ? 1 : 0);
  // With the start and the end token.
  for (const start of starts) isFixed.fill(1, start - 1, start + imageTokens + 1);
  const fixed = isFixed.reduce((sum, flag) => sum + flag, 0);
  const room = seqLen - fixed;
  if (starts.length > 0 && length > seqLen && room < LEAST_TEXT) {
    const images = starts.length > 1 ? `its ${starts.length} images take` : "its image takes";
    throw new InputError(
      `${images} ${starts.length * (imageTokens + 2)} tokens, and images are never cut. The row needs \`seqLen: ${length}\``,
    );
  }
  // A text's prompt may shrink to one token. Beside an image, the question keeps up to half of the room.
  const least = starts.length > 0 ? fixed + Math.floor(room / 2) : 1;
  let left = Math.min(length - seqLen, promptLength - least);
  const isDropped = isFixed.map((flag) => Number(!flag && left-- > 0));
  return {
    kept: (items) => items.filter((_, at) => !isDropped[at]).slice(0, seqLen),
    starts: starts.map((start) => isDropped.subarray(0, start).reduce((at, flag) => at - flag, start)),
  };
}
