// Cuts a text into pieces as the sentencepiece library does. The text is normalized, its spaces become word marks, and
// then BPE merges its letters, or a unigram model finds the likeliest cut.

import TinyQueue from "tinyqueue";
import { replacer } from "./chars-map.ts";
import { type Piece, type PieceModel, WORD_MARK } from "./sentencepiece.ts";

type Scores = ReadonlyMap<string, number>;

const TRAILING_MARKS = new RegExp(`(?<!${WORD_MARK})${WORD_MARK}+$`);
/** In a unigram model, an unknown letter scores this much less than the rarest piece. */
const UNKNOWN_PENALTY = 10;

/** The function gives the text of each piece. A letter that has no piece comes out alone. */
export function cutter(model: PieceModel): (text: string) => string[] {
  const scores = (kind: Piece["kind"]): Scores =>
    new Map(model.pieces.filter((piece) => piece.kind === kind).map(({ text, score }) => [text, score]));
  const [normal, users] = [scores("normal"), scores("user")];
  const replace = replacer(model.charsMap);
  const aroundUsers = splitter([...users.keys()]);
  const likeliest = model.method === "unigram" ? likeliestCutter(normal, [...users.keys()]) : undefined;

  function normalize(text: string): string {
    const replaced = aroundUsers(text)
      .map((part) => (users.has(part) ? part : replace(part)))
      .join("");
    const spaced = model.trimsSpaces ? replaced.replace(/ +/g, " ").replace(/^ /, "") : replaced;
    const marked = (model.marksFirstWord && text ? WORD_MARK : "") + spaced.replaceAll(" ", WORD_MARK);
    return model.trimsSpaces ? marked.replace(TRAILING_MARKS, "") : marked;
  }

  return (text) =>
    likeliest?.(normalize(text)) ??
    aroundUsers(normalize(text)).flatMap((part) => (users.has(part) ? [part] : merge([...part], normal)));
}

/** The function splits a text before and after each of these pieces. Of two that start together, the longer counts. */
function splitter(pieces: readonly string[]): (text: string) => string[] {
  const known = new Set(pieces);
  const firsts = new Set(pieces.map((piece) => piece[0]));
  const lengths = [...new Set(pieces.map(({ length }) => length))].sort((a, b) => b - a);
  return (text) => {
    const parts: string[] = [];
    let start = 0;
    for (let at = 0; at < text.length; at++) {
      const length = firsts.has(text[at]) && lengths.find((length) => known.has(text.slice(at, at + length)));
      if (!length) continue;
      parts.push(text.slice(start, at), text.slice(at, at + length));
      start = at + length;
      at = start - 1;
    }
    return [...parts, text.slice(start)];
  };
}

/** BPE: of all neighbours that together spell a piece, those with the best score merge, the leftmost first. */
function merge(parts: string[], scores: Scores): string[] {
  const previous = parts.map((_, at) => at - 1);
  const next = parts.map((_, at) => at + 1);
  const heap = new TinyQueue<{ left: number; text: string; score: number }>(
    [],
    (a, b) => b.score - a.score || a.left - b.left,
  );
  const joined = (left: number): string => (parts[left] && parts[next[left]] ? parts[left] + parts[next[left]] : "");
  function offer(left: number): void {
    const text = joined(left);
    const score = scores.get(text);
    if (score !== undefined) heap.push({ left, text, score });
  }

  for (const at of parts.keys()) offer(at);
  for (let best = heap.pop(); best; best = heap.pop()) {
    const { left, text } = best;
    if (joined(left) !== text) continue; // One of the two has merged with another since.
    parts[left] = text;
    parts[next[left]] = "";
    next[left] = next[next[left]];
    previous[next[left]] = left;
    offer(previous[left]);
    offer(left);
  }
  return parts.filter(Boolean);
}

/** Unigram: the cut whose scores have the highest sum. The best cut up to each place builds on the earlier ones. */
function likeliestCutter(normal: Scores, users: readonly string[]): (text: string) => string[] {
  const unknown = Math.fround([...normal.values()].reduce((a, b) => Math.min(a, b), 0) - UNKNOWN_PENALTY);
  const encoder = new TextEncoder();
  // Other scores are negative, so a user's piece wins.
  const bonus = (piece: string): [string, number] => [piece, Math.fround(0.1 * (encoder.encode(piece).length - 1))];
  const scores = new Map([...normal, ...users.map(bonus)]);
  const longest = [...scores.keys()].reduce((most, { length }) => Math.max(most, length), 1);

  return (text) => {
    const letters = [...text];
    // Sums are rounded to 32 bits as in the library, since that decides between "a aa" and "aa a".
    const best = new Float32Array(letters.length + 1);
    const from = new Int32Array(letters.length + 1).fill(-1);
    for (let start = 0; start < letters.length; start++) {
      let piece = "";
      for (let end = start + 1; end <= letters.length && piece.length < longest; end++) {
        piece += letters[end - 1];
        const score = scores.get(piece) ?? (end === start + 1 ? unknown : undefined);
        if (score === undefined) continue;
        const sum = Math.fround(best[start] + score);
        if (from[end] < 0 || sum > best[end]) [best[end], from[end]] = [sum, start];
      }
    }
    const parts: string[] = [];
    for (let end = letters.length; end > 0; end = from[end]) parts.push(letters.slice(from[end], end).join(""));
    return parts.reverse();
  };
}
