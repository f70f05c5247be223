// A prompt for generation with images in it. A page loads this file and the image decoders only when a prompt has some.

import { type Message, withChatTemplate } from "../data/chat/chat.ts";
import type { Tokenizer } from "../data/tokenizers/tokenizer.ts";
import { openGiven } from "../io/given-file.ts";
import type { Store } from "../io/store.ts";
import type { ShownImage, VisionConfig } from "../models/vision.ts";
import { loadPixels } from "../vision/images/pixels.ts";
import { CAPTION_PROMPT, imagePrompt } from "../vision/rows/prompt.ts";

/** An empty message from the user becomes the prompt that captions are trained with. */
export async function promptWithImages(
  tokenizer: Tokenizer,
  given: readonly Message[],
  files: readonly (string | Blob)[],
  vision: VisionConfig,
  store?: Store,
): Promise<{ ids: number[]; stopIds: number[]; images: ShownImage[] }> {
  const last = given.at(-1);
  const messages =
    last?.role === "user" && !last.content ? given.with(-1, { ...last, content: CAPTION_PROMPT }) : given;
  const { starts, ...encoded } = imagePrompt(withChatTemplate(tokenizer), messages, files.length, vision);
  const images: ShownImage[] = [];
  for (const [index, file] of files.entries())
    images.push({ at: starts[index], pixels: await loadPixels(await openGiven(store, file, "An image"), vision) });
  return { ...encoded, images };
}
