// Which records release 0.1 kept. Its runs held out the last share of those, and keep them (runs/val-split.ts). It kept
// what is kept today, and what is `Excluded` today, but for the records below.

import { isJsonObject } from "../../io/text.ts";
import { fieldsOf, snakeCase } from "../chat/messages.ts";

const ANSWERING_ROLE = /^(assistant|gpt|bot|model|function_call)$/;
const LATER_ALIAS = /^(ai|chatbot|chatgpt|bing|bard|tool_call)$/;

export function wasSkippedInRelease1(record: unknown, columns: Record<string, string> = {}, pairs = false): boolean {
  const fields = isJsonObject(record) ? fieldsOf(record) : {};
  const valuesOf = (...names: string[]): unknown[] =>
    names.map((name) => fields[snakeCase(columns[name] ?? name)]).filter((value) => value !== undefined);
  const answers = valuesOf(...(pairs ? ["chosen", "rejected"] : ["completion", "output", "response", "answer"]));
  const label = `${fields.label}`;
  if (!pairs && (fields.label === false || (answers.length > 0 && /^(false|0|0\.0)$/i.test(label)))) return true;
  const turns = [...answers, ...valuesOf("messages", "conversations", "conversation")].filter(isStructured).flat();
  const speakers = turns.filter(isJsonObject).map(({ role, from }) => snakeCase(`${role ?? from}`));
  const wasUnanswered =
    answers.length === 0 && speakers.length > 0 && !speakers.slice(1).some((speaker) => ANSWERING_ROLE.test(speaker));
  return !turns.every(wasMessage) || (wasUnanswered && speakers.some((speaker) => LATER_ALIAS.test(speaker)));
}

function isStructured(value: unknown): boolean {
  return Array.isArray(value) || isJsonObject(value);
}

/** A message had a role, and text or tool calls. An object as an answer was none, nor was most JSON as a tool's result. */
function wasMessage(item: unknown): boolean {
  const { role, from, value, content = value, tool_calls, function_call } = isJsonObject(item) ? fieldsOf(item) : {};
  if ((role ?? from) === undefined) return false;
  if (function_call && !content && !tool_calls) return false;
  const wasPart = (part: unknown): boolean =>
    !isStructured(part) || ["text", "value", "content", "type"].some((key) => key in (part as object));
  return (role ?? from) === "function_call" || [content].flat().every(wasPart);
}
