// Trains byte-pair encoding (BPE): start from bytes or letters, and repeatedly merge the most frequent pair of adjacent
// tokens into a new token.
//
// Recounting after every merge would take hours. Instead each distinct word is kept once with its frequency, each pair
// lists where it occurs, and a merge updates only those positions and their neighbours. A heap gives the next pair.

import TinyQueue from "tinyqueue";
import { InputError } from "../../errors.ts";
import { MAX_VOCABULARY } from "../../limits.ts";
import { byteLevelFiles, END_OF_TEXT, type Merge, WORD_PATTERN } from "./byte-level.ts";
import { type Tokenizer, tokenizerFromFiles } from "./tokenizer.ts";

/** A longer word is split. Otherwise a run of one letter would give tokens that double up to its whole length. */
const MAX_WORD_LENGTH = 1024;
const WORD_PARTS = new RegExp(`.{1,${MAX_WORD_LENGTH}}`, "gsu");
/** Once the distinct words take this many bytes, new ones are ignored. The frequent ones have appeared by then. */
const MAX_WORD_BYTES = 2 ** 24;
const NONE = -1;

/** The base vocabulary, before any merge. */
interface Alphabet {
  readonly size: number;
  spell(text: string): ArrayLike<number>;
}

const encoder = new TextEncoder();
const BYTES: Alphabet = { size: 256, spell: (text) => encoder.encode(text) };

interface Pair {
  readonly left: number;
  readonly right: number;
  /** The positions of its left token, in order. Some are stale: they have since been merged into other tokens. */
  positions: number[];
  count: number;
  /** Its count when it entered the heap. Counts only fall, so this is an upper bound. */
  queuedCount: number;
}

/** The same texts give the same tokenizer. Its vocabulary is smaller than asked if they run out of pairs. */
export async function trainBpe(texts: AsyncIterable<string>, vocabSize: number): Promise<Tokenizer> {
  if (!Number.isInteger(vocabSize) || vocabSize < 256 || vocabSize > MAX_VOCABULARY) {
    throw new InputError(`A BPE vocabulary has from 256 tokens (the bytes) to ${MAX_VOCABULARY}, not ${vocabSize}.`);
  }
  const words = await countWords(texts);
  if (words.size === 0) throw new InputError("There is no text to train a tokenizer on.");
  return tokenizerFromFiles(byteLevelFiles(learnMerges(words, BYTES, vocabSize)));
}

export async function countWords(
  texts: AsyncIterable<string>,
  maxBytes = MAX_WORD_BYTES,
  wordsOf = byteLevelWords,
): Promise<Map<string, number>> {
  const counts = new Map<string, number>();
  let total = 0;
  function add(word: string): void {
    const count = counts.get(word);
    if (count !== undefined) {
      counts.set(word, count + 1);
    } else if (total < maxBytes) {
      total += encoder.encode(word).length;
      counts.set([...word].join(""), 1); // A copy, since a substring would keep its whole text alive.
    }
  }
  for await (const text of texts) {
    for (const word of wordsOf(text)) {
      if (word.length <= MAX_WORD_LENGTH) add(word);
      else word.match(WORD_PARTS)?.forEach(add);
    }
  }
  return counts;
}

function* byteLevelWords(text: string): Iterable<string> {
  for (const part of text.split(END_OF_TEXT)) yield* part.match(WORD_PATTERN) ?? [];
}

/** Concatenates all words, one position for each byte or letter. Each word's tokens form a doubly linked list. */
function linkWords(
  words: Map<string, number>,
  { spell }: Alphabet,
): Record<"token" | "previous" | "next", Int32Array> & { weight: Float64Array } {
  const token = new Int32Array(spell([...words.keys()].join("")));
  const previous = token.map((_, position) => position - 1);
  const next = token.map((_, position) => position + 1);
  const weight = new Float64Array(token.length);
  let start = 0;
  for (const [word, count] of words) {
    const end = start + spell(word).length;
    weight.fill(count, start, end);
    previous[start] = NONE;
    next[end - 1] = NONE;
    start = end;
  }
  return { token, previous, next, weight };
}

/** Each merge makes the next id after the alphabet's, until there are `vocabSize` or every word is one token. */
export function learnMerges(words: Map<string, number>, alphabet: Alphabet, vocabSize: number): Merge[] {
  const { token, previous, next, weight } = linkWords(words, alphabet);
  const pairs = new Map<number, Pair>();
  const heap = new TinyQueue<Pair>([], byPriority);
  const unqueued: Pair[] = [];

  /** Adds (+1) or removes (-1) the occurrence of a pair that starts at `position`. */
  function tally(position: number, sign: 1 | -1): void {
    if (position === NONE || next[position] === NONE) return;
    const left = token[position];
    const right = token[next[position]];
    const key = left * vocabSize + right;
    const pair = pairs.get(key);
    if (!pair) {
      const first = { left, right, positions: [position], count: weight[position], queuedCount: 0 };
      pairs.set(key, first);
      unqueued.push(first);
      return;
    }
    pair.count += sign * weight[position];
    if (sign > 0) pair.positions.push(position);
    else if (pair.count === 0) pairs.delete(key);
  }

  /** Queues a pair at its present count, unless it no longer occurs. */
  function queue(pair: Pair): void {
    pair.queuedCount = pair.count;
    if (pair.count > 0) heap.push(pair);
  }

  for (let position = 0; position < token.length; position++) tally(position, 1);
  const merges: Merge[] = [];
  while (alphabet.size + merges.length < vocabSize) {
    for (const pair of unqueued.splice(0)) queue(pair);
    const best = heap.pop();
    if (!best) break;
    // The heap is updated lazily: a pair whose count has fallen goes back in.
    if (best.count !== best.queuedCount) {
      queue(best);
      continue;
    }
    for (const position of best.positions) {
      const second = next[position];
      if (token[position] !== best.left || second === NONE || token[second] !== best.right) continue;
      tally(previous[position], -1);
      tally(second, -1);
      token[position] = alphabet.size + merges.length;
      token[second] = NONE;
      next[position] = next[second];
      if (next[position] !== NONE) previous[next[position]] = position;
      tally(previous[position], 1);
      tally(position, 1);
    }
    best.positions = [];
    merges.push([best.left, best.right]);
  }
  return merges;
}

/** The most frequent pair goes first. Ties go to the lower ids, so the order of the texts does not matter. */
function byPriority(a: Pair, b: Pair): number {
  return b.queuedCount - a.queuedCount || a.left - b.left || a.right - b.right;
}
