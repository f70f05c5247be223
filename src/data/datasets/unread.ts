// Refuses a row if text that was meant for the model would not reach it. Columns are judged by their names, and an
// unknown one by its length: `id`, `source` or `score` is metadata, and a paragraph is not.

import { isJsonObject } from "../../io/text.ts";
import { standsIn } from "../chat/answers.ts";
import type { ChatRow, PlainRow } from "../chat/conversation.ts";
import { parseCell } from "../chat/messages.ts";
import { REASONING_FIELDS } from "../chat/rewrites.ts";
import { type Column, isBlank, namesOf, Refusal } from "./columns.ts";

/** Only a chat has a place for these. */
const CHAT_ONLY = (["history", "tools", "reasoning"] as const).flatMap(namesOf);
const PROMPT_PARTS = (["instruction", "question", "input", "context", "system"] as const).flatMap(namesOf);
/** These may also hold an id or a label, so they count only if they hold several words or a list. */
const LIKELY_PROMPT_PARTS = `query problem instructions passage passages paragraph article document documents contexts
  background choices options schema table hint`.split(/\s+/);
const LIKELY_ANSWER_PARTS = [...namesOf("completion"), "solution", "explanation", "rationale"];
/** The last word of a longer name says what a column is, as in `sql_context` or `option_a`. */
const PROMPT_WORD = new RegExp(
  `(^|_)(${[...LIKELY_PROMPT_PARTS, "context|ctx|system|history|input|question|instruction|prompt|option|choice"].join("|")}` +
    "|story|evidence|support|abstract|dialog|dialogue|knowledge|preamble|code|content|text)s?(_?\\d+|_[a-e])?$",
);
const REASONING_WORD = /(^|_)(reasoning|think|thinking|thought|cot|scratchpad|analysis|step)s?(_trace|_content)?$/;
/** Words of names that tell where a row came from, or how good it is. */
const METADATA_WORD = new RegExp(
  `(^|_)(${`id url source(?!_text) license meta metadata info note comment tag topic category type model original raw seed
  generation judge critique feedback rating quality score chosen rejected preferred`.replace(/\s+/g, "|")})s?(_|$)`,
);
/** A text of this many characters is no label or title. */
const SHORTEST_PARAGRAPH = 200;
/** Two texts that share less than this have no prompt in them. */
const SHORTEST_IMPLICIT_PROMPT = 20;

/** `found` is the row by its own keys, and `mapped` is the `columns` option. */
export function refuseUnread(
  found: Record<string, unknown>,
  read: PlainRow | ChatRow,
  mapped: ReadonlyMap<string, string>,
): void {
  const isMapped = (...columns: Column[]): boolean => columns.some((column) => mapped.has(column));
  const turns = "chats" in read ? read.chats.flat() : [];
  const texts = "chats" in read ? turns.map(({ content }) => content) : [read.prompt ?? "", ...read.answers];
  const whole = [...texts, ...turns.flatMap((turn) => REASONING_FIELDS.map((field) => turn[field] ?? ""))].join("\n");
  const said = texts.filter((_, i) => turns[i]?.role !== "system");
  const isPair = found.chosen !== undefined || ("chats" in read ? read.chats : read.answers).length > 1;
  const hasMessages = [...namesOf("messages"), "prompt"].some((key) => Array.isArray(parseCell(found[key])));
  const isDocument = "answers" in read && read.prompt === undefined;
  /** The options of a multiple-choice question may have a column each. */
  const isOption = (name: string): boolean =>
    /^(option_?|choice_?|op)?[a-e]$/.test(name) &&
    !hasMessages &&
    !isPair &&
    [..."ab"].every((letter) => name.slice(0, -1) + letter in found);

  /** What the column would be to the model, if it is meant for it. */
  function roleOf(name: string, value: unknown): Column | undefined {
    // A column that the user named takes the place of ours of that name.
    if (isMapped(name as Column)) return undefined;
    // In preference data, `reasoning` is a judge's.
    if (name === "reasoning" && isPair) return undefined;
    if (PROMPT_PARTS.includes(name) || CHAT_ONLY.includes(name)) return "context";
    // Beside an image, `prompt` may be what it was generated from.
    if (name === "prompt")
      return "images" in read || isMapped("instruction", "question", "text") ? undefined : "context";
    if (isOption(name)) return "context";
    if (typeof value === "string" ? !isProse(value) : textsIn(value).length === 0) return undefined;
    if (LIKELY_PROMPT_PARTS.includes(name)) return "context";
    // Alpaca's `text` is the whole row, formatted.
    if (name === "text")
      return said.every((text) => !isProse(text) || standsIn(text, `${value}`)) &&
        standsIn(said.at(-1) ?? "", `${value}`)
        ? undefined
        : "context";
    // Beside a whole conversation, these are the reference that its answer was checked against.
    if (hasMessages && turns.length > 0 && (name === "solution" || name === "answer")) return undefined;
    if (LIKELY_ANSWER_PARTS.includes(name)) return isPair || isMapped("completion", "text") ? undefined : "reasoning";
    const lacksPrompt = "isImplicit" in read && (read.prompt ?? "").length < SHORTEST_IMPLICIT_PROMPT;
    if (lacksPrompt && !/chosen|rejected|preferred/.test(name)) return "prompt";
    if (isDocument) return /^(summary|target|translation)$/.test(name) && !isMapped("text") ? "completion" : undefined;
    if (/^(chosen|rejected)_(reasoning|thinking|thought|cot)/.test(name)) return "reasoning";
    if (METADATA_WORD.test(name) || "images" in read || [...mapped.values()].includes(name)) return undefined;
    if (REASONING_WORD.test(name) && !isPair) return "reasoning";
    // A conversation is complete as it is, and usually lies beside the columns that it was made from.
    if (hasMessages) return /(^|_)(context|system)$/.test(name) ? "context" : undefined;
    const isParagraph = typeof value === "string" && value.length >= SHORTEST_PARAGRAPH;
    return PROMPT_WORD.test(name) || isParagraph ? "context" : undefined;
  }

  for (const [name, value] of Object.entries(found)) {
    const column = [...mapped].find(([, theirs]) => theirs === name)?.[0] as Column | undefined;
    const role = roleOf(name, value) ?? (column && [...PROMPT_PARTS, ...CHAT_ONLY].includes(column) && column);
    if (!role || isBlank(value) || (typeof value === "string" && whole.includes(value.trim()))) continue;
    const isTools = namesOf("tools").includes(column ?? name);
    if (isTools && "chats" in read && read.variables.tools) continue;
    if (textsIn(parseCell(value)).every((text) => !isTools && standsIn(text, whole))) continue;
    const needsChat = "answers" in read && read.prompt !== undefined && CHAT_ONLY.includes(column ?? name);
    // Messages are taken as they are, so beside them only the system text can be added to.
    const free = hasMessages ? undefined : ["context", "input"].find((key) => !mapped.has(key) && isBlank(found[key]));
    const place = role === "context" ? (free ?? "system") : role;
    const mapping = `${isDocument && role === "completion" ? "instruction=text," : ""}${place}=${name}`;
    const home = isOption(name) ? "question" : isPair && role === "reasoning" && "answer";
    const move = home ? `put it in the ${home}` : `name its place, as in \`columns: ${mapping}\``;
    const remedy = needsChat ? "add `chat`" : move;
    throw new Refusal(
      `the column "${name}" would not reach the model. To train on it, ${remedy}. ` +
        `To leave it out, add \`columns: ${name}=none\``,
    );
  }
}

/** Several words, or a script that may be written without spaces. */
export function isProse(text: string): boolean {
  return /\S\s+\S|\P{ASCII}/u.test(text);
}

/** The texts in a value. Of a message or a typed part, only the content counts. */
function textsIn(value: unknown): string[] {
  if (typeof value === "string") return [value];
  if (Array.isArray(value)) return value.flatMap(textsIn);
  if (!isJsonObject(value)) return [];
  if (value.messages) return textsIn(value.messages);
  const isTyped = ["role", "from", "type"].some((key) => key in value);
  if (!isTyped) return Object.values(value).flatMap(textsIn);
  const isText = !/image|call/.test(`${value.type} ${value.role} ${value.from}`);
  return isText ? textsIn(value.content ?? value.text ?? value.value ?? value.name ?? value.function) : [];
}
