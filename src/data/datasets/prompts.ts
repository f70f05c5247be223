// The rows of GRPO: which column is the prompt, and what the reward gets beside it, the answer and the whole record.

import { isJsonObject } from "../../io/text.ts";
import type { Prompt } from "../../trainers/tasks/grpo.ts";
import type { ChatRow, PlainRow } from "../chat/conversation.ts";
import { fieldsOf, parseCell, readCell } from "../chat/messages.ts";
import { type Column, type Columns, isBlank, namesOf } from "./columns.ts";

const PROMPTS: Column[] = ["prompt", "messages", "instruction", "question"];
/** Data sets with rewards also call their question by these names. */
const QUESTION_NAMES = ["problem", "query"];

/** Where a row has several, the bare result comes before a worked solution. */
const ANSWER_NAMES = `answer ground_truth final_answer expected_answer correct_answer reference_answer gold_answer gold
  expected expected_output target solution completion output response label`.split(/\s+/);

/** A noncharacter: the key of an object that stands for a value that JSON lacks. */
const TAG = "\uFDD0";

/**
 * Returns the column that holds the prompt, and leaves in `fields` only what belongs to it. `mapped` is the `columns`
 * option. As in TRL, `prompt` is the whole prompt: an `input` beside it may be that of a test.
 */
export function choosePrompt(
  { found, keys, fields, missingKey }: Columns,
  mapped: ReadonlyMap<string, string>,
  fileHas: (name: string) => boolean,
  note: (message: string) => void,
): Column {
  const has = (name: string): boolean => keys.includes(name) || fileHas(name);
  const other = QUESTION_NAMES.find((name) => has(name) && ![...mapped.values()].includes(name));
  if (other && !has("question") && !mapped.has("question")) fields.question = found[other];
  const named = PROMPTS.filter((column) => mapped.has(column));
  const column = (named.length > 0 ? named : PROMPTS).find((column) => !isBlank(fields[column]));
  if (!column) {
    const empty = mapped.get(named[0]) ?? [...PROMPTS.flatMap(namesOf), ...QUESTION_NAMES].find(has);
    return empty || isBlank(fields.input) ? missingKey(empty ?? "prompt") : "input";
  }
  for (const part of ["input", "context"] as const) {
    if (column !== "prompt" || typeof fields.prompt !== "string" || isBlank(fields[part]) || mapped.has(part)) continue;
    note(`"${part}" is left to the reward. To put it in the prompt, add \`columns: ${part}=${part}\`.`);
    fields[part] = undefined;
  }
  return column;
}

/** `found` is the row by its own keys. */
export function readAnswer(
  found: Record<string, unknown>,
  mapped: ReadonlyMap<string, string>,
  inTable?: boolean,
): string | undefined {
  // verl's data keeps the answer in an object.
  const wrapped = parseCell(found.reward_model);
  const fields = { ...(isJsonObject(wrapped) && fieldsOf(wrapped)), ...found };
  const isFree = (name: string): boolean => ![...mapped.values()].includes(name);
  const name = mapped.get("completion") ?? ANSWER_NAMES.find((name) => isFree(name) && !isBlank(fields[name]));
  if (name === undefined || isBlank(fields[name])) return undefined;
  // pandas turns a column of integers into floats as soon as one cell is empty, and 72.0 then means 72.
  const value = fields[name] instanceof Number ? Number(fields[name]) : fields[name];
  const answer = readCell(value, "completion", inTable);
  return typeof answer === "string" ? answer : answer.at(-1)?.content;
}

/** The record's values become plain JavaScript. The bytes of its images are left out, so that they need not be kept. */
export function sourceOf(read: PlainRow | ChatRow, record: object, where: string): Prompt["source"] {
  const prompt = "chats" in read ? read.chats[0].map(({ parts: _, isJson: __, ...message }) => message) : read.prompt;
  const text = toJson({ prompt, row: record, where, answer: read.answer }, "chats" in read ? read.images : []);
  return fromJson(text) as Prompt["source"];
}

/** JSON that also holds what a Parquet file can: integers past 2^53, bytes, NaN and infinities. */
export function toJson(value: unknown, omitted: readonly unknown[] = []): string {
  return JSON.stringify(value, function (this: Record<string, unknown>, key, item) {
    const given = this[key]; // `item` has been through toJSON, which a Buffer has.
    if (given instanceof Uint8Array) return omitted.includes(given) ? null : { [TAG]: ["bytes", [...given]] };
    if (typeof item === "bigint") return { [TAG]: ["bigint", `${item}`] };
    return typeof item === "number" && !Number.isFinite(item) ? { [TAG]: ["number", `${item}`] } : item;
  });
}

export function fromJson(text: string): unknown {
  if (!text.includes(TAG)) return JSON.parse(text);
  return JSON.parse(text, (_, item) => {
    if (!Array.isArray(item?.[TAG])) return item;
    const [type, value] = item[TAG];
    return type === "bytes" ? Uint8Array.from(value) : type === "bigint" ? BigInt(value) : Number(value);
  });
}
