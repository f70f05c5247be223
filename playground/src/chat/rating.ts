// Giving thumbs, and choosing those that a model is trained on.

import type { Message } from "../../../src/data/index.ts";
import { InputError } from "../../../src/errors.ts";
import { type Text, type Thumb, thumbs } from "./thumbs.ts";

export type Exchange = Omit<Thumb, "label">;

export function exchangeOf(prompt: Text, answer: string): Exchange {
  return { prompt, completion: typeof prompt === "string" ? answer : [{ role: "assistant", content: answer }] };
}

/** The system prompt is part of it, so that a downloaded row is whole. */
export function chatOf(systemPrompt: string, messages: readonly Message[]): readonly Message[] {
  return systemPrompt ? [{ role: "system", content: systemPrompt }, ...messages] : messages;
}

export function keyOf({ prompt, completion }: Exchange): string {
  return JSON.stringify([prompt, completion]);
}

export function labelOf(exchange: Exchange): boolean | undefined {
  const key = keyOf(exchange);
  return thumbs.items.find((thumb) => keyOf(thumb) === key)?.label;
}

/** An exchange has one thumb at most. Without a label, it is taken back. */
export function rate({ prompt, completion }: Exchange, label?: boolean): void {
  const key = keyOf({ prompt, completion });
  const others = thumbs.items.filter((thumb) => keyOf(thumb) !== key);
  thumbs.items = label === undefined ? others : [...others, { prompt, completion, label }];
}

export function isChat({ prompt }: Exchange): boolean {
  return typeof prompt !== "string";
}

/** Those in the model's own prompt form. A single chat among plain rows would make its run a chat model. */
export function thumbsFor(all: readonly Thumb[], chat: boolean): Thumb[] {
  const rows = all.filter((thumb) => isChat(thumb) === chat);
  if (new Set(rows.map(({ label }) => label)).size === 2) return rows;
  const [own, other] = chat ? ["chats", "plain text"] : ["plain text", "chats"];
  throw new InputError(
    `This model was trained on ${own}, so your thumbs on ${other} are left out. ` +
      "Give some of its own answers a thumb up, and some a thumb down.",
  );
}
