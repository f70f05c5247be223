// The answers that the visitor gave a thumb up or down. Each is a row of KTO's data, in TRL's layout.

import type { Message } from "../../../src/data/index.ts";
import { StoredList } from "../ui/stored-list.svelte.ts";

export interface Thumb {
  /** Messages for a chat, and text for a model that only continues text. */
  readonly prompt: string | readonly Message[];
  readonly completion: string | readonly Message[];
  readonly label: boolean;
}

export const thumbs = new StoredList<Thumb>(
  "shadergrad-thumbs",
  (thumb) => typeof thumb?.label === "boolean" && thumb.prompt !== undefined && thumb.completion !== undefined,
);
