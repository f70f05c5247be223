// Byte-pair encoding: start from bytes or letters, and again and again make the most frequent pair of neighbours a
// new token.
//
// Recounting after every merge would take hours. Instead each distinct word is kept once with its frequency, each pair
// remembers where it occurs, and a merge touches only those places and their neighbours. A heap finds the next pair.

import { InputError } from "../../errors.ts";
import { MAX_BPE_VOCABULARY, MAX_BPE_WORD_BYTES } from "../../limits.ts";
import { byteLevelFiles, END_OF_TEXT, type Merge, WORD_PATTERN } from "./byte-level.ts";
import { Heap } from "./heap.ts";
import { type Tokenizer, tokenizerFromFiles } from "./tokenizer.ts";

/** A longer word is learnt from in parts. Otherwise one run of a letter gives tokens that double up to its length. */
const LONGEST_WORD = 1024;
const WORD_PARTS = new RegExp(`.{1,${LONGEST_WORD}}`, "gsu");
const NONE = -1;

/** The tokens that there are before any merge. */
interface Alphabet {
  readonly size: number;
  spell(text: string): ArrayLike<number>;
}

const encoder = new TextEncoder();
const BYTES: Alphabet = { size: 256, spell: (text) => encoder.encode(text) };

interface Pair {
  readonly left: number;
  readonly right: number;
  /** Where its left token was seen, in order. Some of these places have since been merged into other tokens. */
  places: number[];
  count: number;
  /** Its count when it entered the heap. Counts only fall, so this is an upper bound. */
  queuedCount: number;
}

/** The same texts give the same tokenizer. Its vocabulary is smaller than asked if they run out of pairs. */
export async function trainBpe(texts: AsyncIterable<string>, vocabSize: number): Promise<Tokenizer> {
  if (!Number.isInteger(vocabSize) || vocabSize < 256 || vocabSize > MAX_BPE_VOCABULARY) {
    throw new InputError(
      `A BPE vocabulary has from 256 tokens (the bytes) to ${MAX_BPE_VOCABULARY}, not ${vocabSize}.`,
    );
  }
  const words = await countWords(texts);
  if (words.size === 0) throw new InputError("There is no text to train a tokenizer on.");
  return tokenizerFromFiles(byteLevelFiles(learnMerges(words, BYTES, vocabSize)));
}

export async function countWords(
  texts: AsyncIterable<string>,
  maxBytes = MAX_BPE_WORD_BYTES,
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
      if (word.length <= LONGEST_WORD) add(word);
      else word.match(WORD_PARTS)?.forEach(add);
    }
  }
  return counts;
}

function* byteLevelWords(text: string): Iterable<string> {
  for (const part of text.split(END_OF_TEXT)) yield* part.match(WORD_PATTERN) ?? [];
}

/** All words end to end, one place for each byte or letter. The tokens of a word are a linked list through those places. */
function layOut(
  words: Map<string, number>,
  { spell }: Alphabet,
): Record<"token" | "previous" | "next", Int32Array> & { weight: Float64Array } {
  const token = new Int32Array(spell([...words.keys()].join("")));
  const previous = token.map((_, place) => place - 1);
  const next = token.map((_, place) => place + 1);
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
  const { token, previous, next, weight } = layOut(words, alphabet);
  const pairs = new Map<number, Pair>();
  const heap = new Heap(outranks);
  const unqueued: Pair[] = [];

  /** Counts the pair that starts at `place` in (+1) or out (-1). */
  function tally(place: number, sign: 1 | -1): void {
    if (place === NONE || next[place] === NONE) return;
    const left = token[place];
    const right = token[next[place]];
    const key = left * vocabSize + right;
    const pair = pairs.get(key);
    if (!pair) {
      const first = { left, right, places: [place], count: weight[place], queuedCount: 0 };
      pairs.set(key, first);
      unqueued.push(first);
      return;
    }
    pair.count += sign * weight[place];
    if (sign > 0) pair.places.push(place);
    else if (pair.count === 0) pairs.delete(key);
  }

  /** Queues a pair at its present count, unless it no longer occurs. */
  function queue(pair: Pair): void {
    pair.queuedCount = pair.count;
    if (pair.count > 0) heap.push(pair);
  }

  for (let place = 0; place < token.length; place++) tally(place, 1);
  const merges: Merge[] = [];
  while (alphabet.size + merges.length < vocabSize) {
    for (const pair of unqueued.splice(0)) queue(pair);
    const best = heap.pop();
    if (!best) break;
    if (best.count !== best.queuedCount) {
      queue(best);
      continue;
    }
    for (const place of best.places) {
      const second = next[place];
      if (token[place] !== best.left || second === NONE || token[second] !== best.right) continue;
      tally(previous[place], -1);
      tally(second, -1);
      token[place] = alphabet.size + merges.length;
      token[second] = NONE;
      next[place] = next[second];
      if (next[place] !== NONE) previous[next[place]] = place;
      tally(previous[place], 1);
      tally(place, 1);
    }
    best.places = [];
    merges.push([best.left, best.right]);
  }
  return merges;
}

/** The most frequent pair goes first. Ties go to the lower ids, so the order of the texts is no matter. */
function outranks(a: Pair, b: Pair): boolean {
  return (b.queuedCount - a.queuedCount || a.left - b.left || a.right - b.right) < 0;
}
