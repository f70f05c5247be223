// Normalises the message formats that datasets use: OpenAI's role/content, ShareGPT's from/value, and typed parts.

import { InputError } from "../../errors.ts";
import { isJsonObject, parseJson } from "../../io/text.ts";
import { readImageRef } from "../../vision/rows/parts.ts";
import { describeMangling } from "../datasets/mangled-cells.ts";
import type { Message, Part } from "./chat.ts";

const ROLE_ALIASES = new Map(
  Object.entries({
    human: "user",
    gpt: "assistant",
    bot: "assistant",
    model: "assistant",
    function_call: "assistant",
    observation: "tool",
    function: "tool",
    developer: "system",
  }),
);

export const STANDARD_ROLES = ["system", "user", "assistant", "tool"];
/** The keys of a message that are recognised in any case style. */
const MESSAGE_KEYS = ["role", "from", "content", "value", "name", "tool_calls", "tool_call_id", "reasoning_content"];

/** "System Prompt", "systemPrompt" and "system-prompt" are all "system_prompt". */
export function snakeCase(key: string): string {
  if (/^[a-z_]*$/.test(key)) return key;
  return key
    .normalize("NFKC")
    .trim()
    .replace(/(?<=[a-z])(?=[A-Z])|[\s-]+/g, "_")
    .toLowerCase();
}

/** The non-null fields, with snake_case keys. Given `known`, other keys stay as written, for a template to read. */
export function fieldsOf(object: object, known?: readonly string[]): Record<string, unknown> {
  const entries = Object.entries(object).filter(([, value]) => value !== null && value !== undefined);
  const nameOf = (key: string): string => (!known || known.includes(snakeCase(key)) ? snakeCase(key) : key);
  return Object.fromEntries(entries.map(([key, value]) => [nameOf(key), value]));
}

/** Parses the JSON in which a CSV cell holds a list or an object. Any other value is returned as it is. */
export function parseCell(value: unknown): unknown {
  // Windows PowerShell's ConvertTo-Json wraps some lists.
  if (isJsonObject(value) && Array.isArray(value.value) && value.Count === value.value.length) return value.value;
  if (typeof value !== "string" || !/^\s*[[{]/.test(value)) return value;
  try {
    return parseJson("A cell", value);
  } catch {
    return value;
  }
}

export function textOf(value: unknown): string | undefined {
  return ["string", "number", "bigint", "boolean"].includes(typeof value) ? String(value) : undefined;
}

/** A column's value as text, or as messages: a list of them, one alone, or either in JSON. */
export function readCell(value: unknown, column: string, inTable = false): string | Message[] {
  const inner = parseCell(value);
  const items: unknown[] = Array.isArray(inner) ? inner : [inner];
  const mangling = describeMangling(value, inTable);
  if (mangling) throw new InputError(`"${column}" ${mangling}`);
  // Text may itself be JSON, as when a model is taught to answer in it. It is read as messages only if it is a list of
  // them, or one assistant message.
  if (typeof value === "string" && !(inner === items && items.length > 0 && items.every(isMessage))) {
    if (!(isMessage(inner) && readRole(fieldsOf(inner)) === "assistant")) return value;
  }
  return textOf(inner) ?? items.map((item) => readMessage(item, column));
}

function isMessage(value: unknown): value is object {
  if (!isJsonObject(value)) return false;
  const fields = fieldsOf(value);
  if ("role" in fields) return "content" in fields || "tool_calls" in fields;
  return "value" in fields && STANDARD_ROLES.includes(readRole(fields));
}

function readRole({ role, from }: Record<string, unknown>): string {
  const written = textOf(role ?? from) ?? "";
  const name = snakeCase(written);
  return ROLE_ALIASES.get(name) ?? (!name || STANDARD_ROLES.includes(name) ? name : written);
}

function readMessage(item: unknown, column: string): Message {
  const fields = isJsonObject(item) ? fieldsOf(item, MESSAGE_KEYS) : {};
  const { from, value, content = value, tool_calls: listed, parts: _, ...rest } = fields;
  const role = readRole(fields);
  const calls = [parseCell(listed)].flat().filter(Boolean);
  if (!role || (content === undefined && calls.length === 0)) {
    throw new InputError(`"${column}" must hold text, or messages that each have "role" and "content"`);
  }
  const isCall = snakeCase(String(fields.role ?? from)) === "function_call";
  const parts: Part[] = [];
  for (const part of isCall ? [{ type: "tool_call", value: content }] : [content ?? ""].flat()) {
    const typed = isJsonObject(part) ? fieldsOf(part) : { text: part };
    const { type = "text", text: body = typed.value ?? typed.content } = typed;
    const called = type === "tool_call" ? [parseCell(body)].flat() : [];
    if (called.length > 0 && called.every(isJsonObject)) {
      calls.push(...called.map((call) => ({ type: "function", function: call })));
    } else if (/^(\w+_)?text$|^tool_call$/.test(String(type)) && textOf(body) !== undefined) {
      parts.push({ type: "text", text: String(body) });
    } else if (/^(input_)?image(_url)?$/.test(String(type))) {
      const image = [typed.image, typed.image_url, typed.path, typed.url, typed.value].find(Boolean);
      parts.push({ type: "image", image: readImageRef(image, column) });
    } else if (type === "reasoning") rest.reasoning_content = body;
    else throw new InputError(`"${column}" has content that is not text${type === "text" ? "" : ` (${type})`}`);
  }
  const text = parts.map((part) => (part.type === "text" ? part.text : "")).join("");
  const hasImages = parts.some(({ type }) => type === "image");
  return { ...rest, role, content: text, ...(calls.length > 0 && { tool_calls: calls }), ...(hasImages && { parts }) };
}

export function sameMessage(a: Message, b: Message): boolean {
  const rest = (message: Message): string => JSON.stringify([message.tool_calls, message.reasoning_content], noBigInt);
  return a.role === b.role && a.content === b.content && rest(a) === rest(b);
}

function noBigInt(_: string, value: unknown): unknown {
  return typeof value === "bigint" ? Number(value) : value;
}
