// Tokenizes a text of any length in bounded memory, with the ids that it would get in one call.
//
// Cutting anywhere would change them: a token may span the cut, and many tokenizers put a space before each text.
// So a cut is tried first on the text around it, and taken only if a token ends there. The next piece is then encoded
// behind the end of this one, whose tokens are dropped again. This needs no knowledge of the tokenizer's rules.

import type { Tokenizer } from "./tokenizer.ts";

/** Characters on each side of a cut that are taken to decide it. Far longer than any usual token. */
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
      const before = (cut: number): string => pending.slice(Math.max(0, cut - CONTEXT), cut);
      const cuts = candidateCuts(pending, stepLength, 2 * stepLength);
      const cut = cuts.find((at) => encodeAfter(before(at), pending.slice(at, at + CONTEXT))) ?? cuts[0];
      const text = pending.slice(0, cut);
      // Where no cut was clean, the text starts afresh: other tokens, but none of it is lost.
      yield encodeAfter(context, text) ?? encode(text);
      context = before(cut);
      pending = pending.slice(cut);
    }
  }
  if (pending) yield encodeAfter(context, pending) ?? encode(pending);
}

/** Best first: where a word meets a space, then where letters end, then between any two characters. */
function candidateCuts(text: string, from: number, to: number): number[] {
  const cuts: number[] = [];
  const head = text.slice(0, to + 2);
  for (const pattern of [/\S(?=\s)/gu, /[\p{L}\p{M}](?=[^\p{L}\p{M}])/gu, /.(?=.)/gsu]) {
    pattern.lastIndex = from;
    for (let tries = 0; tries < TRIES && pattern.test(head); tries++) cuts.push(pattern.lastIndex);
  }
  return cuts;
}
