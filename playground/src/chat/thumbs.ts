// The answers that the visitor gave a thumb up or down. Each is a row of KTO's data, in TRL's layout.

import type { Message } from "../../../src/data/index.ts";
import { StoredList } from "../ui/stored-list.svelte.ts";

/** Messages for a chat, and text for a model that only continues text. */
export type Text = string | readonly Message[];

export interface Thumb {
  readonly prompt: Text;
  readonly completion: Text;
  readonly label: boolean;
}

function isText(text: unknown): boolean {
  return typeof text === "string" || (Array.isArray(text) && text.every((turn) => typeof turn?.content === "string"));
}

export const thumbs = new StoredList<Thumb>(
  "shadergrad-thumbs",
  (thumb) => typeof thumb?.label === "boolean" && isText(thumb.prompt) && isText(thumb.completion),
);
