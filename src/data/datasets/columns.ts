// Finds our columns among a row's keys: through the `columns` option, else by name or alias in any case style.

import { InputError } from "../../errors.ts";
import { fieldsOf, snakeCase } from "../chat/messages.ts";

/** The columns that we read, each with its aliases. */
const COLUMNS = {
  text: [],
  messages: ["conversations", "conversation"],
  prompt: [],
  instruction: [],
  question: [],
  input: ["context"],
  history: [],
  system: ["system_prompt"],
  completion: ["output", "response", "answer"],
  chosen: ["chosen_messages", "preferred_output", "chosen_response"],
  rejected: ["rejected_messages", "non_preferred_output", "rejected_response"],
  image: ["images"],
  tools: [],
  chat_template_kwargs: [],
} satisfies Record<string, string[]>;

export type Column = keyof typeof COLUMNS;
export type Fields = Partial<Record<Column, unknown>>;

const ALIASES = Object.entries<string[]>(COLUMNS).map(([column, others]) => [column, ...others]);

/** A column is absent. The `columns` option may fix that. */
export class MissingColumn extends InputError {}

/** Part of a row would not reach the model as its author meant it. This stops the run, and does not just skip the row. */
export class Refusal extends InputError {}

/** `fields` holds the row's values by our columns, and `found` by its own keys. The two functions throw. */
export function readColumns(row: object, mapped: ReadonlyMap<string, string>) {
  const mappedKeys = [...mapped.values()];
  const found = fieldsOf(row);
  const keys = Object.keys(row).map(snakeCase);
  const missingKey = (name: string): never => {
    const has = Object.keys(row).map((key) => JSON.stringify(key));
    const state = keys.includes(name) ? "empty" : "missing";
    throw new MissingColumn(`"${name}" is ${state} (the row has ${has.join(", ") || "no columns"})`);
  };
  const namesOf = (names: string[]): string[] => {
    const theirs = mapped.get(names[0]);
    return theirs === undefined ? names.filter((name) => !mappedKeys.includes(name)) : [theirs];
  };
  const missingColumn = (column: Column): never => {
    const names = namesOf([column, ...COLUMNS[column]]);
    return missingKey(names.find((name) => keys.includes(name)) ?? names[0] ?? column);
  };
  const fields: Fields = {};
  for (const names of ALIASES) {
    const present = namesOf(names).filter((name) => Object.hasOwn(found, name));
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

/** Parses the `columns` option into a map from our column to the data's key. */
export function readMapping(columns: Record<string, string>): Map<string, string> {
  return new Map(
    Object.entries(columns).map(([ours, theirs]) => {
      const names = ALIASES.find((names) => names.includes(snakeCase(ours)));
      if (names) return [names[0], snakeCase(theirs)];
      const known = Object.keys(COLUMNS).join(", ");
      throw new InputError(`\`columns: ${ours}=${theirs}\`: the name before "=" must be one of ${known}.`);
    }),
  );
}

export function isBlank(value: unknown): boolean {
  return (
    value === undefined || (Array.isArray(value) ? value.length === 0 : typeof value === "string" && !value.trim())
  );
}
