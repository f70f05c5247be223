// Truncates a row to `seqLen`, and keeps its question. First the oldest turns of a chat go, and then the end of the
// answer. System text and images always stay.

import { imagesIn, type Message } from "../chat/chat.ts";
import type { Encoded } from "../chat/loss-mask.ts";
import { partsOf } from "../chat/rewrites.ts";

export function lengthOf(sequences: readonly Encoded[]): number {
  return Math.max(...sequences.map(({ ids }) => ids.length));
}

/**
 * Encodes chats without as many of their oldest turns as it takes to fit, or else from the last question before
 * `answerTurn` on. A preference pair's two chats lose the same turns.
 */
export function dropOldestTurns(
  chats: Message[][],
  answerTurn: number,
  seqLen: number,
  encode: (chats: Message[][]) => Encoded[],
): Encoded[] {
  const prompt = chats[0].slice(0, answerTurn);
  const firstAnswer = prompt.findIndex(({ role }) => role === "assistant");
  const isQuestion = (turn: number): boolean =>
    firstAnswer >= 0 && turn > firstAnswer && prompt[turn].role === "user" && prompt[turn - 1].role !== "user";
  const starts = [0, ...[...prompt.keys()].filter(isQuestion)];
  const encodeFrom = (index: number): Encoded[] => encode(chats.map((chat) => startingAt(chat, starts[index])));
  // Binary search. The whole chat, at index 0, is known to be too long.
  let [tooLong, last] = [0, starts.length - 1];
  while (last - tooLong > 1) {
    const middle = (tooLong + last) >> 1;
    if (lengthOf(encodeFrom(middle)) > seqLen) tooLong = middle;
    else last = middle;
  }
  return encodeFrom(last);
}

/** Later questions may be about an earlier turn's image, so it moves to the first question that is left. */
function startingAt(chat: Message[], start: number): Message[] {
  const [old, [question, ...rest]] = [chat.slice(0, start), chat.slice(start)];
  const images = imagesIn(old.filter(({ role }) => role !== "system")).map((image) => ({
    type: "image" as const,
    image,
  }));
  const first = images.length > 0 ? { ...question, parts: [...images, ...partsOf(question)] } : question;
  return [...old.filter(({ role }) => role === "system"), first, ...rest];
}

/** A document has no question, and is split into windows. Each starts with the last token of the one before. */
export function windowsOf({ ids }: Encoded, seqLen: number): Encoded[] {
  return Array.from({ length: Math.ceil((ids.length - 1) / (seqLen - 1)) }, (_, i) => {
    const window = ids.slice(i * (seqLen - 1), i * (seqLen - 1) + seqLen);
    return { ids: window, spans: [[1, window.length]] };
  });
}

/** Cuts the end, stop token included, so that the model does not learn to stop there. No span may be left. */
export function cutEnd({ ids, spans }: Encoded, seqLen: number): Encoded {
  if (ids.length <= seqLen) return { ids, spans };
  const kept = spans.flatMap(([start, end]): Encoded["spans"] =>
    start < seqLen ? [[start, Math.min(end, seqLen)]] : [],
  );
  return { ids: ids.slice(0, kept.at(-1)?.[1] ?? 0), spans: kept };
}
