// Joins a prompt and an answer into one conversation, and finds the implicit prompt of a preference pair.

import { InputError } from "../../errors.ts";
import { imagesIn, type Message } from "./chat.ts";
import { sameMessage } from "./messages.ts";

export function asTurns(cell: string | Message[], role: string): Message[] {
  return typeof cell === "string" ? [{ role, content: cell }] : cell;
}

/** The prompt and then the reply, which may repeat some or all of the prompt's turns. */
export function joinTurns(prompt: Message[], reply: Message[]): Message[] {
  if (reply[0].role === "assistant" || reply[0].role === "tool") return [...prompt, ...reply];
  const repeats = (start: number): boolean =>
    prompt.slice(start, start + reply.length - 1).every((message, i) => sameMessage(message, reply[i]));
  const start = prompt.findIndex((_, i) => repeats(i));
  // A turn that is repeated without its images still has them.
  const repeated = (message: Message, i: number): Message =>
    !message.parts && i < reply.length - 1 && prompt[start + i]?.parts ? prompt[start + i] : message;
  if (start >= 0) return [...prompt.slice(0, start), ...reply.map(repeated)];
  if (prompt.at(-1)?.role === "assistant") return [...prompt, ...reply];
  if (imagesIn(prompt).length > imagesIn(reply).length)
    throw new InputError("the answer's own prompt lacks the images");
  return [...prompt.filter(({ role }) => role === "system" && reply[0].role !== "system"), ...reply];
}

/** How many turns come before the answers: those that a pair shares, or all up to the user's last. */
export function countPromptTurns([first, second]: Message[][]): number {
  if (!second) return first.findLastIndex(({ role }) => role === "user") + 1;
  let count = 0;
  while (count < Math.min(first.length, second.length) - 1 && sameMessage(first[count], second[count])) count++;
  if ([first, second].some((chat) => chat[count].role !== "assistant" && count < chat.length - 1)) {
    throw new InputError("chosen and rejected answer different prompts");
  }
  return count;
}

/** The common prefix of two texts, by TRL's rule: a space before the first difference goes to the answers. */
export function implicitPromptLength(a: string, b: string): number {
  const limit = Math.min(a.length, b.length);
  let length = 0;
  while (length < limit && a[length] === b[length]) length++;
  if (length > 0 && (length === limit || a[length - 1] === " ")) length--;
  // A surrogate pair is not split.
  return /[\uD800-\uDBFF]/.test(a.charAt(length - 1)) ? length - 1 : length;
}
