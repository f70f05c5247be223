// Asking a model about images.

import { chatFormat, type Message } from "../../data/chat/chat.ts";
import type { Tokenizer } from "../../data/tokenizers/tokenizer.ts";
import { InputError } from "../../errors.ts";
import { withImagesFirst } from "./parts.ts";
import { type ImageTokens, imageStarts } from "./tokens.ts";

export { CAPTION_PROMPT } from "./parts.ts";

/** As `chatPrompt`, with `count` images before the last user message's text. `starts` are their first placeholders. */
export function imagePrompt(
  tokenizer: Tokenizer,
  messages: readonly Message[],
  count: number,
  vision: ImageTokens,
): { ids: number[]; stopIds: number[]; starts: number[] } {
  const asking = messages.map(({ role }) => role).lastIndexOf("user");
  if (asking < 0) throw new InputError("Images go into a user's message, and these messages have none.");
  const format = chatFormat(tokenizer, vision);
  const shown = messages.map((message, turn) =>
    turn === asking ? withImagesFirst(message, Array(count).fill(undefined)) : { ...message, parts: undefined },
  );
  const ids = format.encode(shown, {}, true);
  return { ids, stopIds: format.stopIds, starts: imageStarts(ids, vision) };
}
