// A prompt for generation that shows pictures. A page loads this, and the decoders behind it, only when it has some.

import { type Message, withChatTemplate } from "../data/chat.ts";
import { loadPixels } from "../data/images/pixels.ts";
import { CAPTION_PROMPT, imagePrompt } from "../data/images/prompt.ts";
import type { Tokenizer } from "../data/tokenizer.ts";
import type { Store } from "../formats/store.ts";
import type { ShownImage, VisionConfig } from "../formats/vision-config.ts";
import { openGiven } from "./given-file.ts";

/** Text is taken as a user's message. An empty one asks what captions were trained to answer. */
export async function promptWithImages(
  tokenizer: Tokenizer,
  prompt: string | readonly Message[],
  files: readonly (string | Blob)[],
  vision: VisionConfig,
  store?: Store,
): Promise<{ ids: number[]; stopIds: number[]; images: ShownImage[] }> {
  const given = typeof prompt === "string" ? [{ role: "user", content: prompt }] : prompt;
  const last = given.at(-1);
  const messages =
    last?.role === "user" && !last.content ? given.with(-1, { ...last, content: CAPTION_PROMPT }) : given;
  const { starts, ...encoded } = imagePrompt(withChatTemplate(tokenizer), messages, files.length, vision);
  const images: ShownImage[] = [];
  for (const [index, file] of files.entries())
    images.push({ at: starts[index], pixels: await loadPixels(await openGiven(store, file, "An image"), vision) });
  return { ...encoded, images };
}
