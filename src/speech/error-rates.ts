// The errors behind word error rate (WER) and character error rate (CER), counted as NeMo counts them. A rate is total
// errors over total reference length, not a mean of each utterance's rate.

import { distance } from "fastest-levenshtein";

/** The edit distance (insertions, deletions and substitutions), and the length of the reference. */
type Errors = [errors: number, count: number];

/** Words as Python's `str.split` finds them. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: Python takes these four for white space.
const WORDS = /[^\p{White_Space}\x1C-\x1F]+/gu;

/** Characters are code points, spaces included. Case and punctuation count. */
export function countErrors(reference: string, hypothesis: string): { words: Errors; characters: Errors } {
  return {
    words: compare(reference.match(WORDS) ?? [], hypothesis.match(WORDS) ?? []),
    characters: compare([...reference], [...hypothesis]),
  };
}

/** The library compares strings, so each item becomes one character. Those that the reference lacks share one. */
function compare(reference: readonly string[], hypothesis: readonly string[]): Errors {
  const codes = new Map([...new Set(reference)].map((item, index) => [item, index + 1]));
  const encode = (items: readonly string[]): string =>
    items.map((item) => String.fromCharCode(codes.get(item) ?? 0)).join("");
  return [distance(encode(reference), encode(hypothesis)), reference.length];
}
