// Normalises the message formats that datasets use: OpenAI's role/content, ShareGPT's from/value, and typed parts.

import { InputError } from "../../errors.ts";
import { jsonDumps, jsonLoads, numberOf } from "../../io/records/values.ts";
import { isJsonObject } from "../../io/text.ts";
import { readImageRef } from "../../vision/rows/parts.ts";
import { describeMangling } from "../datasets/mangled-cells.ts";
import { type Message, type Part, Refusal, Unsupported } from "./conversation.ts";

const ROLE_ALIASES = new Map(
  Object.entries({
    human: "user",
    gpt: "assistant",
    bot: "assistant",
    ai: "assistant",
    chatbot: "assistant",
    chatgpt: "assistant",
    bing: "assistant",
    bard: "assistant",
    tool_call: "assistant",
    tool_response: "tool",
    model: "assistant",
    function_call: "assistant",
    observation: "tool",
    function: "tool",
    developer: "system",
  }),
);

export const STANDARD_ROLES = ["system", "user", "assistant", "tool"];
/** The keys of a message that are recognised in any case style. */
const MESSAGE_KEYS = [
  "role",
  "from",
  "content",
  "value",
  "name",
  "tool_calls",
  "function_call",
  "tool_call_id",
  "reasoning_content",
  "reasoning",
  "thinking",
];
const TEXT_TYPE = /^(\w+_)?text$/;
const IMAGE_TYPE = /^(input_)?image(_url)?$/;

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
  const entries = Object.entries(object).filter(
    ([, value]) => value !== null && value !== undefined && !Number.isNaN(value),
  );
  const nameOf = (key: string): string => (!known || known.includes(snakeCase(key)) ? snakeCase(key) : key);
  return Object.fromEntries(entries.map(([key, value]) => [nameOf(key), value]));
}

/** Parses the JSON in which a CSV cell holds a list or an object. Any other value is returned as it is. */
export function parseCell(value: unknown): unknown {
  // Windows PowerShell's ConvertTo-Json wraps some lists.
  if (isJsonObject(value) && Array.isArray(value.value) && value.Count === value.value.length) return value.value;
  if (typeof value !== "string" || !/^\s*[[{]/.test(value)) return value;
  try {
    return jsonLoads(value);
  } catch {
    return value;
  }
}

export function textOf(value: unknown): string | undefined {
  return ["string", "boolean"].includes(typeof value) || numberOf(value) !== undefined ? String(value) : undefined;
}

/**
 * A column's value as text, or as messages: a list of them, one alone, or either in JSON. An answer, input or context that
 * is other data, such as {"city": "Oslo"}, gives its JSON text.
 */
export function readCell(value: unknown, column: string, inTable = false): string | Message[] {
  const inner = parseCell(value);
  const items: unknown[] = Array.isArray(inner) ? inner : [inner];
  const mangling = describeMangling(value, inTable);
  if (mangling) throw new InputError(`"${column}" ${mangling}`);
  const isAnswerOrInput = column === "completion" || column === "input";
  if (typeof value === "string") {
    // A model may be taught to answer in JSON, even with a message. But a table has no other way to hold messages.
    const isList = inner === items && items.length > 0 && items.every(isMessage);
    const isReply = isMessage(inner) && readRole(fieldsOf(inner)) === "assistant";
    if (!(isList || isReply) || (isAnswerOrInput && !inTable)) return value;
  }
  // Retrieved passages.
  if (column === "context" && items.every((item) => typeof item === "string")) return items.join("\n\n");
  const mayBeData =
    isAnswerOrInput || column === "context" || ((column === "chosen" || column === "rejected") && inner !== items);
  const text = textOf(inner) ?? (mayBeData && !items.some(resemblesMessage) ? jsonDumps(inner) : undefined);
  return text ?? items.map((item) => readMessage(item, column));
}

function isMessage(value: unknown): value is object {
  if (!isJsonObject(value)) return false;
  const fields = fieldsOf(value);
  if ("role" in fields) return ["content", "tool_calls", "function_call"].some((key) => key in fields);
  return "value" in fields && STANDARD_ROLES.includes(readRole(fields));
}

/** A message that lacks a field, a typed part or bytes must be refused, and not pass for data. */
function resemblesMessage(value: unknown): boolean {
  if (!isJsonObject(value)) return false;
  const fields = fieldsOf(value);
  const isBare = Object.keys(fields).join() === "content" || TEXT_TYPE.test(`${fields.type}`);
  return isMessage(value) || STANDARD_ROLES.includes(readRole(fields)) || isBare || ArrayBuffer.isView(value);
}

function readRole({ role, from }: Record<string, unknown>): string {
  const written = textOf(role ?? from) ?? "";
  const name = snakeCase(written);
  return ROLE_ALIASES.get(name) ?? (!name || STANDARD_ROLES.includes(name) ? name : written);
}

function readMessage(item: unknown, column: string): Message {
  const fields = isJsonObject(item) ? fieldsOf(item, MESSAGE_KEYS) : {};
  const { from, value, content = value, tool_calls: listed, function_call: single, parts: _, ...rest } = fields;
  const role = readRole(fields);
  const calls = [parseCell(listed), parseCell(single)].flat().filter(Boolean);
  if (!role || (content === undefined && calls.length === 0)) {
    throw new InputError(`"${column}" must hold text, or messages that each have "role" and "content"`);
  }
  const isCall = /^(function|tool)_call$/.test(snakeCase(String(fields.role ?? from)));
  const isJson = !isCall && isData(content, role);
  if (isJson && role === "tool") rest.isJson = true;
  const given = isCall ? { type: "tool_call", value: content } : isJson ? jsonDumps(content) : (content ?? "");
  const parts: Part[] = [];
  for (const part of [given].flat()) {
    const typed = isJsonObject(part) ? fieldsOf(part) : { text: part };
    const { type = "text", text: body = typed.value ?? typed.content } = typed;
    if ([typed.train, typed.loss].includes(false) || typed.weight === 0)
      throw new Refusal(`"${column}" marks a part of a turn, and only whole turns can stay out of the loss`);
    const called = type === "tool_call" ? [parseCell(body)].flat() : [];
    if (called.length > 0 && called.every(isJsonObject)) calls.push(...called);
    else if ((TEXT_TYPE.test(String(type)) || type === "tool_call") && textOf(body) !== undefined) {
      parts.push({ type: "text", text: String(body) });
    } else if (IMAGE_TYPE.test(String(type))) {
      const image = [typed.image, typed.image_url, typed.path, typed.url, typed.value].find(Boolean);
      parts.push({ type: "image", image: readImageRef(image, column) });
    } else if (type === "reasoning" && typeof body === "string") {
      rest.reasoning_content = [rest.reasoning_content, body].filter(Boolean).join("\n");
    } else if (type === "text") throw new InputError(`"${column}" has content that is not text`);
    else throw new Unsupported(`"${column}" has content that is not text (${type})`);
  }
  const text = parts.map((part) => (part.type === "text" ? part.text : "")).join("");
  const hasImages = parts.some(({ type }) => type === "image");
  const tool_calls = calls.map((call) => readCall(call, column));
  return { ...rest, role, content: text, ...(calls.length > 0 && { tool_calls }), ...(hasImages && { parts }) };
}

/** Whether a message's content is data, such as {"value": 7, "unit": "kg"} or [3, 14], and not typed parts. */
function isData(content: unknown, role: string): boolean {
  if (!Array.isArray(content) && !isJsonObject(content)) return false;
  const items: unknown[] = [content].flat();
  const objects = items.filter(isJsonObject).map((item) => fieldsOf(item));
  const isText = ({ type, ...others }: Record<string, unknown>): boolean =>
    (type === undefined ? role !== "tool" : TEXT_TYPE.test(`${type}`)) &&
    /^(text|value|content)$/.test(`${Object.keys(others).filter((key) => !/^(annotations|cache_control)$/.test(key))}`);
  // What a tool returns may have a "type" of its own.
  if (role === "tool")
    return objects.length === 0 || !objects.every((part) => isText(part) || IMAGE_TYPE.test(`${part.type}`));
  if (objects.length === 0) return items.length > 1 || items.some((item) => typeof item !== "string");
  return objects.every((part) => part.type === undefined && !isText(part) && !("image" in part));
}

/** A call in the form that transformers documents: {type: "function", function: {name, arguments}}. */
function readCall(given: unknown, column: string): unknown {
  const call = parseCell(given);
  if (!isJsonObject(call)) throw new InputError(`"${column}" has a tool call that is not a JSON object`);
  const wrapped = parseCell(call.function);
  if (isJsonObject(wrapped)) return { ...call, function: wrapped };
  const { id, type: _, ...called } = call;
  // Llama's calls have "parameters", and LangChain's "args".
  const nameOf = (key: string): string => (/^(parameters|args)$/.test(key) && !called.arguments ? "arguments" : key);
  const entries = Object.entries(called).map(([key, value]) => [nameOf(key), value]);
  return { ...(id !== undefined && { id }), type: "function", function: Object.fromEntries(entries) };
}

export function sameMessage(a: Message, b: Message): boolean {
  const rest = ({ tool_calls, reasoning_content }: Message): string => jsonDumps({ tool_calls, reasoning_content });
  return a.role === b.role && a.content === b.content && rest(a) === rest(b);
}
