// Word and character errors, counted as NeMo counts them. A rate is the sum of the errors over the sum of the counts,
// not a mean of each clip's rate.

import { distance } from "fastest-levenshtein";
import { InputError } from "../errors.ts";

/** The fewest insertions, deletions and substitutions, and the length of the reference. */
type Errors = [errors: number, count: number];

/** What Python's `split` keeps together. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: Python takes these four for white space.
const WORDS = /[^\p{White_Space}\x1C-\x1F]+/gu;
const CODES = 2 ** 16;

/** Letters are code points, spaces included. Case and punctuation count. */
export function countErrors(reference: string, hypothesis: string): { words: Errors; letters: Errors } {
  return {
    words: compare(reference.match(WORDS) ?? [], hypothesis.match(WORDS) ?? []),
    letters: compare([...reference], [...hypothesis]),
  };
}

/** The library compares strings, so each item becomes one character. Those that the reference lacks share one. */
function compare(reference: readonly string[], hypothesis: readonly string[]): Errors {
  const codes = new Map([...new Set(reference)].map((item, index) => [item, index + 1]));
  if (codes.size >= CODES) {
    throw new InputError(`A transcript may have at most ${CODES - 1} different words. Cut the clip into shorter ones.`);
  }
  const spell = (items: readonly string[]): string =>
    items.map((item) => String.fromCharCode(codes.get(item) ?? 0)).join("");
  return [distance(spell(reference), spell(hypothesis)), reference.length];
}
