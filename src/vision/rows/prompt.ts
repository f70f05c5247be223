// The prompt for generating from images, tokenized exactly as a training row is.

import { chatFormat, type Message } from "../../data/chat/chat.ts";
import type { Tokenizer } from "../../data/tokenizers/tokenizer.ts";
import { InputError } from "../../errors.ts";
import { withImagesFirst } from "./parts.ts";
import { type ImageTokens, imageStarts } from "./tokens.ts";

export { CAPTION_PROMPT } from "./parts.ts";

/**
 * Like `chatPrompt`, with `count` images at the start of the user's message that has `parts`, or else of their last.
 * `starts` are their first placeholder tokens.
 */
export function imagePrompt(
  tokenizer: Tokenizer,
  messages: readonly Message[],
  count: number,
  vision: ImageTokens,
): { ids: number[]; stopIds: number[]; starts: number[] } {
  const lastUserTurn = messages.findLastIndex(({ role }) => role === "user");
  if (lastUserTurn < 0) throw new InputError("Images go into a user's message, and these messages have none.");
  const marked = messages.findIndex(({ role, parts }) => role === "user" && parts);
  const shownTurn = marked < 0 ? lastUserTurn : marked;
  const format = chatFormat(tokenizer, vision);
  const withImages = messages.map((message, turn) =>
    turn === shownTurn ? withImagesFirst(message, Array(count).fill(undefined)) : { ...message, parts: undefined },
  );
  const ids = format.encode(withImages, {}, true);
  return { ids, stopIds: format.stopIds, starts: imageStarts(ids, vision) };
}
