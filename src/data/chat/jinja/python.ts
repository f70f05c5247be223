// Python's rules for the values that a template handles: truth, equality, printing, indexing and operators. The values
// are those of a row (see io/records/values.ts). None is null, and Jinja's Undefined is undefined.

import { floatOf, numberOf, numberText } from "../../../io/records/values.ts";
import { isJsonObject } from "../../../io/text.ts";
import { MAX_TEXT_LENGTH } from "../../../limits.ts";
import { ESCAPE } from "../../tokenizers/tokenizer-json.ts";

export type Keywords = Map<string, unknown>;
export type Callable = (args: unknown[], keywords: Keywords) => unknown;

/** A template has passed a limit on its work. That is its own fault, and not a row's. */
export class Runaway extends RangeError {}

export class Tuple extends Array<unknown> {}
/** What `select` and `map` give. It counts as true even when it is empty. */
export class Generator extends Array<unknown> {}
/** The one value that a template may change: {% set ns.found = true %}. */
export class Namespace extends Map<unknown, unknown> {}

/** A row's dicts are objects. A template's own are Maps, since their keys may be numbers. */
type Dict = Record<string, unknown> | Map<unknown, unknown>;

export function isDict(value: unknown): value is Dict {
  return isJsonObject(value) && !(value instanceof Namespace);
}

export function isInteger(value: unknown): boolean {
  return typeof value === "bigint" || Number.isSafeInteger(value);
}

/** A bool is a number too. */
export function numeric(value: unknown): number | undefined {
  return typeof value === "boolean" ? Number(value) : numberOf(value);
}

export function typeName(value: unknown): string {
  if (value === undefined || value === null) return value === null ? "None" : "an undefined value";
  if (numberOf(value) !== undefined) return "a number";
  return Array.isArray(value) ? "a list" : isDict(value) ? "a dict" : `a ${typeof value}`;
}

export function itemsOf(dict: unknown): Tuple[] {
  if (!isDict(dict)) throw new TypeError(`${typeName(dict)} has no items`);
  const entries = dict instanceof Map ? [...dict] : Object.entries(dict).filter(([, value]) => value !== undefined);
  return entries.map(([key, value]) => new Tuple(key, value));
}

export function isIterable(value: unknown): boolean {
  return value === undefined || typeof value === "string" || Array.isArray(value) || isDict(value);
}

export function listOf(value: unknown): unknown[] {
  if (!isIterable(value)) throw new TypeError(`${typeName(value)} is not iterable`);
  return isDict(value) ? itemsOf(value).map(([key]) => key) : [...((value ?? []) as Iterable<unknown>)];
}

export function isTrue(value: unknown): boolean {
  if (typeof value !== "object" || value === null) return Boolean(value) || Number.isNaN(value);
  if (Array.isArray(value)) return value.length > 0 || value instanceof Generator;
  if (!isDict(value)) return numberOf(value) !== 0;
  return (value instanceof Map ? value.size : Object.keys(value).length) > 0;
}

export function equals(a: unknown, b: unknown): boolean {
  if (a === b || typeof a === "string" || typeof a === "bigint") return a === b;
  if (Array.isArray(a) && Array.isArray(b)) {
    return a instanceof Tuple === b instanceof Tuple && a.length === b.length && a.every((x, i) => equals(x, b[i]));
  }
  if (isDict(a) && isDict(b)) {
    return itemsOf(a).length === itemsOf(b).length && itemsOf(a).every(([key, x]) => equals(x, itemAt(b, key)));
  }
  return numeric(a) !== undefined && numeric(a) === numeric(b);
}

/** Negative if `a` sorts first. */
export function compare(a: unknown, b: unknown): number {
  if (typeof a === "string" && typeof b === "string") return a < b ? -1 : Number(a > b);
  if (Array.isArray(a) && Array.isArray(b)) {
    const at = a.findIndex((x, i) => i < b.length && !equals(x, b[i]));
    return at < 0 ? a.length - b.length : compare(a[at], b[at]);
  }
  const [x, y] = [numeric(a), numeric(b)];
  if (x === undefined || y === undefined) throw new TypeError(`cannot compare ${typeName(a)} with ${typeName(b)}`);
  return x === y ? 0 : x - y;
}

export function str(value: unknown): string {
  return typeof value === "string" ? value : value === undefined ? "" : repr(value);
}

function repr(value: unknown): string {
  if (typeof value === "string") return quote(value);
  if (typeof value === "boolean") return value ? "True" : "False";
  if (value === null || value === undefined) return value === null ? "None" : "Undefined";
  if (numberOf(value) !== undefined) return numberText(value).replace("NaN", "nan").replace("Infinity", "inf");
  if (value instanceof Tuple) return `(${value.map(repr).join(", ")}${value.length === 1 ? "," : ""})`;
  if (Array.isArray(value)) return `[${value.map(repr).join(", ")}]`;
  if (!isDict(value)) throw new TypeError(`${typeName(value)} cannot be printed`);
  const pairs = itemsOf(value).map(([key, item]) => `${repr(key)}: ${repr(item)}`);
  return `{${pairs.join(", ")}}`;
}

function quote(text: string): string {
  const mark = text.includes("'") && !text.includes('"') ? '"' : "'";
  const escaped = text.replace(/[\\'\p{C}\p{Z}]/gu, (char) => {
    if (char === "\\" || char === mark) return `\\${char}`;
    if (char === " " || char === "'" || char === ESCAPE) return char;
    if ("\n\r\t".includes(char)) return JSON.stringify(char).slice(1, -1);
    const hex = (char.codePointAt(0) as number).toString(16);
    const [letter, digits] = hex.length <= 2 ? ["x", 2] : hex.length <= 4 ? ["u", 4] : ["U", 8];
    return `\\${letter}${hex.padStart(digits, "0")}`;
  });
  return mark + escaped + mark;
}

/** container[key], or undefined. Nothing that JavaScript's objects inherit can be reached. */
export function itemAt(container: unknown, key: unknown): unknown {
  if (container instanceof Map) return container.get(key);
  if (isJsonObject(container)) {
    return typeof key === "string" && Object.hasOwn(container, key) ? container[key] : undefined;
  }
  const sequence = typeof container === "string" && isInteger(key) ? [...container] : container;
  return Array.isArray(sequence) && isInteger(key) ? sequence.at(Number(key)) : undefined;
}

export function slice(sequence: unknown, start?: number, stop?: number, step = 1): unknown {
  if (typeof sequence === "string") return (slice([...sequence], start, stop, step) as string[]).join("");
  if (!Array.isArray(sequence) || step === 0) throw new TypeError(`cannot slice ${typeName(sequence)}`);
  // Going backwards, index i of the sequence is index -1 - i of its reverse.
  const mirror = (index?: number): number | undefined => (index === undefined ? index : -1 - index);
  const span = step > 0 ? sequence.slice(start, stop) : sequence.toReversed().slice(mirror(start), mirror(stop));
  return span.filter((_, i) => i % step === 0);
}

export function contains(container: unknown, item: unknown): boolean {
  if (isDict(container)) return itemAt(container, item) !== undefined;
  if (typeof container !== "string") return listOf(container).some((other) => equals(other, item));
  if (typeof item !== "string") throw new TypeError(`cannot look for ${typeName(item)} in a string`);
  return container.includes(item);
}

/** "%s and %d" % values */
export function percentFormat(text: string, values: unknown[]): string {
  let next = 0;
  return text.replace(/%(.?)/gs, (found, kind: string) => {
    if (kind === "%") return kind;
    if (!/[srd]/.test(kind) || next >= values.length) throw new TypeError(`cannot format ${found}`);
    const value = values[next++];
    return kind === "s" ? str(value) : repr(kind === "d" && !isInteger(value) ? Math.trunc(Number(value)) : value);
  });
}

const ARITHMETIC: Record<string, (a: number, b: number) => number> = {
  "+": (a, b) => a + b,
  "-": (a, b) => a - b,
  "*": (a, b) => a * b,
  "/": (a, b) => a / b,
  "//": (a, b) => Math.floor(a / b),
  "%": (a, b) => a - b * Math.floor(a / b),
  "**": (a, b) => a ** b,
};

export const COMPARISONS: Record<string, (a: unknown, b: unknown) => boolean> = {
  "==": equals,
  "!=": (a, b) => !equals(a, b),
  "<": (a, b) => compare(a, b) < 0,
  "<=": (a, b) => compare(a, b) <= 0,
  ">": (a, b) => compare(a, b) > 0,
  ">=": (a, b) => compare(a, b) >= 0,
  in: (a, b) => contains(b, a),
  "not in": (a, b) => !contains(b, a),
};

export function operate(operator: string, a: unknown, b: unknown): unknown {
  if (operator === "~" || (operator === "+" && typeof a === "string" && typeof b === "string")) return str(a) + str(b);
  if (operator in COMPARISONS) return COMPARISONS[operator](a, b);
  const [x, y] = [numeric(a), numeric(b)];
  if (x !== undefined && y !== undefined) {
    const result = ARITHMETIC[operator](x, y);
    const isFloat = operator === "/" || [a, b].some((value) => !isInteger(value) && typeof value !== "boolean");
    if (!Number.isFinite(result)) throw new RangeError(`${str(a)} ${operator} ${str(b)} is not a number`);
    if (isFloat || !Number.isInteger(result)) return floatOf(result);
    if (![x, y, result].every(Number.isSafeInteger)) throw new RangeError("cannot compute with integers past 2^53");
    return result;
  }
  if (operator === "+" && Array.isArray(a) && Array.isArray(b)) return a.concat(b);
  if (operator === "%" && typeof a === "string") return percentFormat(a, b instanceof Tuple ? b : [b]);
  const [sequence, times] = x === undefined ? [a, y] : [b, x];
  if (operator === "*" && times !== undefined && (typeof sequence === "string" || Array.isArray(sequence))) {
    if (Math.max(1, sequence.length) * times > MAX_TEXT_LENGTH) throw new Runaway("a repeated value is too long");
    const count = Math.max(0, times);
    return typeof sequence === "string" ? sequence.repeat(count) : Array(count).fill(sequence).flat();
  }
  throw new TypeError(`cannot apply ${operator} to ${typeName(a)} and ${typeName(b)}`);
}
