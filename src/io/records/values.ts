// JSON values as Python reads and writes them. JSON.parse turns 20.0 into 20, rounds integers past 2^53, and moves keys
// such as "2024" to the front. A model that learns to call tools would be taught those changes. So in a row:
//
//   a whole float, such as 20.0      is a Float
//   an integer past 2^53             is a bigint
//   an object with keys like "2024"  comes from objectOf(), and lists its keys as they were written

import { isJsonObject } from "../text.ts";

/** A float that JavaScript would take for an integer. Number() gives its value, and String() gives "20.0". */
export class Float extends Number {
  override toString(): string {
    return floatText(this.valueOf());
  }
}

export function floatOf(value: number): number | Float {
  return Number.isInteger(value) ? new Float(value) : value;
}

export function integerOf(value: bigint): number | bigint {
  return Number.isSafeInteger(Number(value)) ? Number(value) : value;
}

/** The value of a number in any of its forms. Undefined for anything else. */
export function numberOf(value: unknown): number | undefined {
  return typeof value === "number" || typeof value === "bigint" || value instanceof Number ? Number(value) : undefined;
}

/** Object.fromEntries that keeps the order of all keys. A copy made with `...` does not. */
export function objectOf(entries: readonly (readonly [string, unknown])[]): Record<string, unknown> {
  const object = Object.fromEntries(entries);
  if (!entries.some(([key]) => startsWithDigit(key))) return object;
  const keys = entries.map(([key]) => key);
  const ownKeys = () => [...new Set([...keys, ...Reflect.ownKeys(object)])];
  return new Proxy(object, { ownKeys });
}

function startsWithDigit(key: string): boolean {
  return key[0] <= "9" && key[0] >= "0";
}

/** The same value, with every string changed. Keys are strings too. */
export function mapStrings(value: unknown, change: (text: string) => string): unknown {
  if (typeof value === "string") return change(value);
  if (value instanceof Date) return value.toJSON();
  if (Array.isArray(value)) return value.map((item) => mapStrings(item, change));
  if (!isJsonObject(value) || ArrayBuffer.isView(value)) return value;
  return objectOf(Object.entries(value).map(([key, item]) => [change(key), mapStrings(item, change)]));
}

/** As Python's json.loads, which also reads NaN and Infinity. Throws a SyntaxError. */
export function jsonLoads(text: string): unknown {
  try {
    const value = JSON.parse(text);
    if (!mayHaveChanged(value, text)) return value;
  } catch (error) {
    if (!/NaN|Infinity/.test(text)) throw error;
  }
  // Each string and number becomes a string with a tag in front, which JSON.parse has no reason to change.
  const token = /"[^"\\]*(?:\\.[^"\\]*)*"|(?:NaN|-?Infinity|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?)(?!\s*:)/g;
  return untag(JSON.parse(text.replace(token, (found) => (found[0] === '"' ? `"s${found.slice(1)}` : `"n${found}"`))));
}

function mayHaveChanged(parsed: unknown, text: string): boolean {
  let hasIntegers = false;
  function hasNumberKeys(value: unknown): boolean {
    hasIntegers ||= Number.isInteger(value);
    if (Array.isArray(value)) return value.some(hasNumberKeys);
    if (isJsonObject(value))
      for (const key in value) if (startsWithDigit(key) || hasNumberKeys(value[key])) return true;
    return false;
  }
  return hasNumberKeys(parsed) || (hasIntegers && /(^|[:,[])\s*-?(\d+[.eE]|\d{16})/.test(text));
}

function untag(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(untag);
  if (isJsonObject(value)) return objectOf(Object.entries(value).map(([key, item]) => [key.slice(1), untag(item)]));
  if (typeof value !== "string") return value;
  const text = value.slice(1);
  if (value[0] === "s") return text;
  return /^-?\d+$/.test(text) ? integerOf(BigInt(text)) : floatOf(Number(text));
}

export interface JsonStyle {
  readonly indent?: string;
  /** What follows an item, and what follows a key. */
  readonly separators?: readonly string[];
  readonly sortKeys?: boolean;
}

/** As Python's json.dumps with ensure_ascii=False: {"deg": 20.0, "at": [1, 2]}. */
export function jsonDumps(value: unknown, { indent, separators, sortKeys }: JsonStyle = {}): string {
  const [comma, colon] = separators ?? [indent === undefined ? ", " : ",", ": "];
  function write(item: unknown, margin: string): string {
    if (numberOf(item) !== undefined) return numberText(item);
    if (item === undefined || typeof item === "function") throw new TypeError("an undefined value has no JSON form");
    if (typeof item !== "object" || item === null || item instanceof Date) return JSON.stringify(item);
    const inner = margin + (indent ?? "");
    const enclose = ([open, close]: string, parts: string[]): string =>
      parts.length > 0 ? open + inner + parts.join(comma + inner) + margin + close : open + close;
    const writeEntry = ([key, field]: [string, unknown]): string =>
      JSON.stringify(`${key}`) + colon + write(field, inner);
    const writeItem = (element: unknown): string => write(element, inner);
    if (Array.isArray(item)) return enclose("[]", item.map(writeItem));
    const entries = (item instanceof Map ? [...item] : Object.entries(item)).filter(([, field]) => field !== undefined);
    if (sortKeys) entries.sort(([a], [b]) => (a < b ? -1 : 1));
    return enclose("{}", entries.map(writeEntry));
  }
  return write(value, indent === undefined ? "" : "\n");
}

export function numberText(value: unknown): string {
  return typeof value === "bigint" || Number.isSafeInteger(value) ? String(value) : floatText(Number(value));
}

/** Python's repr: the shortest digits that read back the same, with an exponent outside 1e-4 to 1e16. */
function floatText(value: number): string {
  if (!Number.isFinite(value)) return String(value);
  if (value === 0) return Object.is(value, -0) ? "-0.0" : "0.0";
  if (Math.abs(value) < 1e-4 || Math.abs(value) >= 1e16) return value.toExponential().replace(/e(.)(\d)$/, "e$10$2");
  return Number.isInteger(value) ? `${value}.0` : String(value);
}
