// Finds our columns among a row's keys: through the `columns` option, else by name or alias in any case style.

import { InputError } from "../../errors.ts";
import type { RowKind } from "../chat/conversation.ts";
import { fieldsOf, snakeCase, textOf } from "../chat/messages.ts";

export { Refusal } from "../chat/conversation.ts";

/** The columns that we read, each with its aliases. */
const COLUMNS = {
  text: [],
  messages: ["conversations", "conversation"],
  prompt: [],
  instruction: [],
  question: [],
  input: [],
  context: [],
  history: [],
  system: ["system_prompt", "system_message", "system_instruction", "system_text", "sys_prompt", "sys"],
  reasoning: ["reasoning_content", "thinking", "thought", "cot", "complex_cot", "chain_of_thought"],
  completion: ["output", "response", "answer"],
  chosen: ["chosen_messages", "preferred_output", "chosen_response"],
  rejected: ["rejected_messages", "non_preferred_output", "rejected_response"],
  image: ["images"],
  tools: ["functions"],
  chat_template_kwargs: [],
} satisfies Record<string, string[]>;

export type Column = keyof typeof COLUMNS;
export type Fields = Partial<Record<Column, unknown>>;
export type Columns = ReturnType<typeof readColumns>;

const ALIASES = Object.entries<string[]>(COLUMNS).map(([column, others]) => [column, ...others]);

/** A column named like reasoning may only say whether the answer has any, or rate it. */
const SETTING = /^(on|off|true|false|yes|no|none|low|medium|high|enabled|disabled|\d(\.\d+)?)$/i;

/** A column is absent. The `columns` option may fix that. */
export class MissingColumn extends InputError {}

/** The row is sound, but is left out: its data says so, or its question does not fit. */
export class Excluded extends InputError {}

export function namesOf(column: Column): string[] {
  return [column, ...COLUMNS[column]];
}

/** `fields` holds the row's values by our columns, and `found` by its own keys. The two functions throw. */
export function readColumns(row: object, mapped: ReadonlyMap<string, string>) {
  const mappedKeys = [...mapped.values()];
  const found = fieldsOf(row);
  const keys = Object.keys(row).map(snakeCase);
  for (const name of namesOf("reasoning"))
    if (!mappedKeys.includes(name) && SETTING.test(textOf(found[name]) ?? "")) delete found[name];
  const missingKey = (name: string): never => {
    const has = Object.keys(row).map((key) => JSON.stringify(key));
    const state = keys.includes(name) ? "empty" : "missing";
    throw new MissingColumn(`"${name}" is ${state} (the row has ${has.join(", ") || "no columns"})`);
  };
  const keysFor = (names: string[]): string[] => {
    const theirs = mapped.get(names[0]);
    return theirs === undefined ? names.filter((name) => !mappedKeys.includes(name)) : [theirs];
  };
  const missingColumn = (column: Column): never => {
    const names = keysFor(namesOf(column));
    return missingKey(names.find((name) => keys.includes(name)) ?? names[0] ?? column);
  };
  const fields: Fields = {};
  for (const names of ALIASES) {
    const present = keysFor(names).filter((name) => Object.hasOwn(found, name));
    const name = present.find((name) => !isBlank(found[name])) ?? present[0];
    if (name !== undefined && keys.indexOf(name) !== keys.lastIndexOf(name)) checkDuplicates(row, name);
    if (name !== undefined) fields[names[0] as Column] = found[name];
  }
  for (const name of mappedKeys) if (!keys.includes(name)) missingKey(name);
  return { found, keys, fields, missingKey, missingColumn };
}

/** A row with different values under "Prompt" and "prompt" is ambiguous. */
function checkDuplicates(row: object, name: string): void {
  const duplicates = Object.entries(row).filter(([key, value]) => snakeCase(key) === name && value !== null);
  if (duplicates.every(([, value]) => value === duplicates[0][1])) return;
  throw new InputError(
    `${duplicates.map(([key]) => JSON.stringify(key)).join(" and ")} name the same column. Rename one`,
  );
}

/** Parses the `columns` option: a map from our column to the data's key, and the keys that NAME=none drops. */
export function readMapping(
  columns: Record<string, string>,
  kind: RowKind,
): { mapped: Map<string, string>; dropped: Set<string> } {
  const [mapped, dropped] = [new Map<string, string>(), new Set<string>()];
  const own = kind === "labelled" ? "label" : kind === "prompts" ? "problem" : undefined;
  for (const [ours, theirs] of Object.entries(columns)) {
    const name = snakeCase(ours);
    const names = ALIASES.find((names) => names.includes(name));
    if (snakeCase(theirs) === "none") {
      for (const key of names && (names[0] === name || names[0] === "image") ? names : [name]) dropped.add(key);
    } else if (names) mapped.set(names[0], snakeCase(theirs));
    else if (name === own) mapped.set(kind === "prompts" ? "question" : name, snakeCase(theirs));
    else {
      const known = [...Object.keys(COLUMNS), ...(kind === "prompts" ? ["answer"] : own ? [own] : [])].join(", ");
      const advice = name === "label" ? " Only kto reads a label." : "";
      throw new InputError(`\`columns: ${ours}=${theirs}\`: the name before "=" must be one of ${known}.${advice}`);
    }
  }
  return { mapped, dropped };
}

export function isBlank(value: unknown): boolean {
  return (
    value === undefined || (Array.isArray(value) ? value.length === 0 : typeof value === "string" && !value.trim())
  );
}
