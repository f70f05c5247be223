// Renders an answer as the model would generate it: after the prompt that generation starts from, and with all of its
// text. A template's rendering of a finished chat may be neither. Mistral's moves the system text to the last
// question, and so loses it once an answer follows. DeepSeek-R1's cuts the reasoning out of every answer.

import { withoutEscapes } from "../tokenizers/tokenizer-json.ts";
import type { ChatFormat, Message } from "./chat.ts";
import { Refusal } from "./conversation.ts";
import { type Chat, partsOf, reasoningAsText } from "./rewrites.ts";

/** Noncharacters, which no template changes. */
const PLACEHOLDER = "\uFDD1\uFDD2";

export function commonPrefixLength(a: ArrayLike<unknown>, b: ArrayLike<unknown>): number {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
}

/**
 * Whether a text stands in another. It may have been trimmed, escaped or reformatted, so it is enough that its words
 * come in order. Tags and switches, such as <think> and /no_think, are not words.
 */
export function standsIn(text: string, whole: string): boolean {
  if (whole.includes(text.trim())) return true;
  const lower = withoutEscapes(whole).toLowerCase();
  let at = 0;
  for (const [word] of text.toLowerCase().matchAll(/(?<![</\p{L}\p{N}_])[\p{L}\p{N}_]+|^[^\p{L}\p{N}]+$/gu)) {
    const found = lower.indexOf(word.trim(), at);
    if (found < 0) return false;
    at = found + word.trim().length;
  }
  return true;
}

/** The answer is `messages` from `turn` on. System text, and the messages from `unchecked` on, must stand in the result. */
export function renderAnswer(
  format: ChatFormat,
  { messages, variables }: Chat,
  turn: number,
  unchecked: number,
): { prompt: string; text: string } {
  const prompt = format.render(messages.slice(0, turn), variables, true);

  function renderAfterPrompt(chat: readonly Message[]): string {
    const text = format.render(chat, variables, false);
    if (text.startsWith(prompt)) return text;
    // The two renderings are joined where the question ends, which is found by changing the question.
    const changed = chat.with(turn - 1, { ...chat[turn - 1], content: PLACEHOLDER, parts: undefined, isJson: false });
    const [inPrompt, inText] = [
      commonSuffixStart(prompt, format.render(changed.slice(0, turn), variables, true)),
      commonSuffixStart(text, format.render(changed, variables, false)),
    ];
    return prompt.slice(0, inPrompt) + text.slice(inText);
  }

  let text = renderAfterPrompt(messages);
  // An answer that the template cuts is rendered as a placeholder, which its text then replaces.
  const written = text.slice(commonPrefixLength(prompt, text));
  const isCut = (message: Message, i: number): boolean =>
    i >= turn && message.role === "assistant" && !standsIn(reasoningAsText(message).content, written);
  const cut = messages.filter(isCut).map((message) => reasoningAsText(message).content);
  if (cut.length > 0) {
    const hide = (message: Message, i: number): Message =>
      isCut(message, i) ? { ...reasoningAsText(message), content: PLACEHOLDER } : message;
    const pieces = renderAfterPrompt(messages.map(hide)).split(PLACEHOLDER);
    if (pieces.length !== cut.length + 1) refuse("an answer");
    text = pieces.reduce((before, after, i) => insertAnswer(before, format.escape(cut[i - 1]), after));
  }

  checkWritten(messages, text, unchecked);
  return { prompt, text };
}

/** Refuses a rendering that lacks system text, or a question from the message `unchecked` on. */
export function checkWritten(messages: readonly Message[], text: string, unchecked = 0): void {
  for (const [i, message] of messages.entries()) {
    if (message.role === "assistant" || (i < unchecked && message.role !== "system")) continue;
    if (partsOf(message).some((part) => part.type === "text" && !standsIn(part.text, text)))
      refuse(`the ${message.role} text ${JSON.stringify(message.content.slice(0, 40))}, or part of it`);
  }
}

/** An answer's own reasoning takes the place of the empty block that some templates write. */
function insertAnswer(before: string, answer: string, after: string): string {
  const emptyBlock = /(<think>\s*)?<\/think>\s*$/;
  return (answer.startsWith("<think>") ? before.replace(emptyBlock, "") : before) + answer + after;
}

/** Where in `text` the end that it shares with `other` begins. */
function commonSuffixStart(text: string, other: string): number {
  let start = text.length;
  while (start > 0 && text[start - 1] === other[other.length - text.length + start - 1]) start--;
  return start;
}

function refuse(what: string): never {
  throw new Refusal(`the chat template leaves out ${what}. Give another with \`chatTemplate\``);
}
