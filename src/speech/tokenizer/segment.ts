// Segments a text into subword tokens as the sentencepiece library does. The text is normalized and its spaces become
// word marks. Then BPE merges its characters, or a unigram model finds the most likely segmentation.

import TinyQueue from "tinyqueue";
import { replacer } from "./chars-map.ts";
import { type Piece, type PieceModel, WORD_MARK } from "./sentencepiece.ts";

type Scores = ReadonlyMap<string, number>;

const TRAILING_MARKS = new RegExp(`(?<!${WORD_MARK})${WORD_MARK}+$`);
/** What must be escaped in a regular expression. */
const SPECIAL = /[\\^$.*+?()[\]{}|]/g;
/** In a unigram model, an unknown character scores this much less than the rarest piece. */
const UNKNOWN_PENALTY = 10;

/** Returns a function from a text to its pieces. An unknown character comes out as a piece of its own. */
export function segmenter(model: PieceModel): (text: string) => string[] {
  const scores = (kind: Piece["kind"]): Scores =>
    new Map(model.pieces.filter((piece) => piece.kind === kind).map(({ text, score }) => [text, score]));
  const [normal, users] = [scores("normal"), scores("user")];
  const replace = replacer(model.charsMap);
  const aroundUsers = splitter([...users.keys()]);
  const unigram = model.method === "unigram" ? unigramSegmenter(normal, [...users.keys()]) : undefined;

  function normalize(text: string): string {
    const replaced = aroundUsers(text)
      .map((part) => (users.has(part) ? part : replace(part)))
      .join("");
    const spaced = model.removeExtraSpaces ? replaced.replace(/ +/g, " ").replace(/^ /, "") : replaced;
    const marked = (model.addDummyPrefix && text ? WORD_MARK : "") + spaced.replaceAll(" ", WORD_MARK);
    return model.removeExtraSpaces ? marked.replace(TRAILING_MARKS, "") : marked;
  }

  return (text) =>
    unigram?.(normalize(text)) ??
    aroundUsers(normalize(text)).flatMap((part) => (users.has(part) ? [part] : merge([...part], normal)));
}

/** Returns a function that splits a text around these user-defined pieces. The longest match wins. */
function splitter(pieces: readonly string[]): (text: string) => string[] {
  if (pieces.length === 0) return (text) => [text];
  const escaped = [...pieces].sort((a, b) => b.length - a.length).map((piece) => piece.replace(SPECIAL, "\\$&"));
  const pattern = new RegExp(`(${escaped.join("|")})`);
  return (text) => text.split(pattern);
}

/** BPE: repeatedly merges the adjacent pair that forms the piece with the highest score, the leftmost first. */
function merge(parts: string[], scores: Scores): string[] {
  const previous = parts.map((_, at) => at - 1);
  const next = parts.map((_, at) => at + 1);
  const queue = new TinyQueue<{ left: number; text: string; score: number }>(
    [],
    (a, b) => b.score - a.score || a.left - b.left,
  );
  const joined = (left: number): string => (parts[left] && parts[next[left]] ? parts[left] + parts[next[left]] : "");
  function enqueue(left: number): void {
    const text = joined(left);
    const score = scores.get(text);
    if (score !== undefined) queue.push({ left, text, score });
  }

  for (const at of parts.keys()) enqueue(at);
  for (let best = queue.pop(); best; best = queue.pop()) {
    const { left, text } = best;
    if (joined(left) !== text) continue; // One of the two has merged with another since.
    parts[left] = text;
    parts[next[left]] = "";
    next[left] = next[next[left]];
    previous[next[left]] = left;
    enqueue(previous[left]);
    enqueue(left);
  }
  return parts.filter(Boolean);
}

/** Unigram: the Viterbi algorithm finds the segmentation with the highest total log-probability. */
function unigramSegmenter(normal: Scores, users: readonly string[]): (text: string) => string[] {
  const unknown = Math.fround([...normal.values()].reduce((a, b) => Math.min(a, b), 0) - UNKNOWN_PENALTY);
  const encoder = new TextEncoder();
  // Other scores are negative, so a user-defined piece wins.
  const bonus = (piece: string): [string, number] => [piece, Math.fround(0.1 * (encoder.encode(piece).length - 1))];
  const scores = new Map([...normal, ...users.map(bonus)]);
  const longest = [...scores.keys()].reduce((most, { length }) => Math.max(most, length), 1);

  return (text) => {
    const characters = [...text];
    // Sums are rounded to 32 bits as in the library, since that decides between "a aa" and "aa a".
    const best = new Float32Array(characters.length + 1);
    const from = new Int32Array(characters.length + 1).fill(-1);
    for (let start = 0; start < characters.length; start++) {
      let piece = "";
      for (let end = start + 1; end <= characters.length && piece.length < longest; end++) {
        piece += characters[end - 1];
        const score = scores.get(piece) ?? (end === start + 1 ? unknown : undefined);
        if (score === undefined) continue;
        const sum = Math.fround(best[start] + score);
        if (from[end] < 0 || sum > best[end]) [best[end], from[end]] = [sum, start];
      }
    }
    const parts: string[] = [];
    for (let end = characters.length; end > 0; end = from[end]) parts.push(characters.slice(from[end], end).join(""));
    return parts.reverse();
  };
}
