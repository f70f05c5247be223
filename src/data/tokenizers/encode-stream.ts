// Tokenizes a text of any length in bounded memory, with the same ids as a single call would give.
//
// Splitting just anywhere would change the ids: a token may span the split, and many tokenizers prepend a space. So a
// split is first tried on the text around it, and accepted only if a token ends there. The next chunk is then encoded
// with the end of this one as context, whose tokens are dropped. This needs no knowledge of the tokenizer's rules.

import type { Tokenizer } from "./tokenizer.ts";

/** How many characters on each side of a split are tested. Far more than any usual token has. */
const CONTEXT = 128;
const TRIES = 32;

/** The ids of the pieces joined together, without special tokens. */
export async function* encodeStream(
  tokenizer: Tokenizer,
  pieces: AsyncIterable<string> | Iterable<string>,
  stepLength = 8192,
): AsyncIterable<number[]> {
  const encode = (text: string): number[] => tokenizer.encode(text, { addSpecialTokens: false });

  /** The ids that `text` adds after `before`. Undefined if it changes those of `before`. */
  function encodeAfter(before: string, text: string): number[] | undefined {
    if (!before) return encode(text);
    const known = encode(before);
    const ids = encode(before + text);
    return known.every((id, i) => id === ids[i]) ? ids.slice(known.length) : undefined;
  }

  let context = "";
  let pending = "";
  for await (const piece of pieces) {
    pending += piece;
    while (pending.length >= 2 * stepLength + CONTEXT) {
      const before = (split: number): string => pending.slice(Math.max(0, split - CONTEXT), split);
      const candidates = candidateSplits(pending, stepLength, 2 * stepLength);
      const split = candidates.find((at) => encodeAfter(before(at), pending.slice(at, at + CONTEXT))) ?? candidates[0];
      const text = pending.slice(0, split);
      // If no split was clean, the chunk is encoded without context. Its tokens may differ, but no text is lost.
      yield encodeAfter(context, text) ?? encode(text);
      context = before(split);
      pending = pending.slice(split);
    }
  }
  if (pending) yield encodeAfter(context, pending) ?? encode(pending);
}

/** Best first: where a word meets a space, then where letters end, then between any two characters. */
function candidateSplits(text: string, from: number, to: number): number[] {
  const candidates: number[] = [];
  const head = text.slice(0, to + 2);
  for (const pattern of [/\S(?=\s)/gu, /[\p{L}\p{M}](?=[^\p{L}\p{M}])/gu, /.(?=.)/gsu]) {
    pattern.lastIndex = from;
    for (let tries = 0; tries < TRIES && pattern.test(head); tries++) candidates.push(pattern.lastIndex);
  }
  return candidates;
}
