// The methods, filters, tests and functions that a template can call. Each table's keys are Python's signatures, by
// which keyword arguments find their place. What is not here is refused by name.

import { floatOf, integerOf, jsonDumps, numberOf } from "../../../io/records/values.ts";
import { ESCAPE } from "../../tokenizers/tokenizer-json.ts";
import type { Callable, Keywords } from "./python.ts";
import * as py from "./python.ts";

const { Generator, isTrue, itemsOf, listOf, str } = py;

type Builtin = (subject: unknown, args: unknown[], keywords: Keywords) => unknown;

/** "name(a, b)" takes those arguments. "name(*)" is handed the list of arguments and the keywords as they are. */
function table<Subject>(definitions: Record<string, (subject: Subject, ...args: never[]) => unknown>) {
  const builtins = new Map<string, Builtin>();
  for (const [signature, definition] of Object.entries(definitions)) {
    const [name, ...parameters] = signature.split(/[(), ]+/).filter(Boolean);
    const run = definition as (...values: unknown[]) => unknown;
    const bind: Builtin = (subject, args, keywords) => {
      if (args.length > parameters.length || [...keywords.keys()].some((key) => !parameters.includes(key))) {
        throw new TypeError(`wrong arguments for ${signature}`);
      }
      return run(subject, ...parameters.map((key, i) => (i < args.length ? args[i] : keywords.get(key))));
    };
    builtins.set(name, parameters[0] === "*" ? run : bind);
  }
  return builtins;
}

/** Python's whitespace. JavaScript's lacks \x1c to \x1f and \x85, and has the byte-order mark. */
const SPACE =
  "\t\n\v\f\r\x1c\x1d\x1e\x1f \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u2028\u2029\u202f\u205f\u3000";
const WORD = new RegExp(`[^${SPACE}]+`, "g");
const LINE_END = new RegExp(`(?<=[${"\n\v\f\x1c-\x1e\x85\u2028\u2029"}]|\r(?!\n))`);

function lstrip(text: string, characters?: string | null): string {
  let start = 0;
  for (const char of text) {
    if (!(characters ?? SPACE).includes(char)) break;
    start += char.length;
  }
  return text.slice(start);
}

function rstrip(text: string, characters?: string | null): string {
  for (;;) {
    const last = [...text.slice(-2)].at(-1);
    if (last === undefined || !(characters ?? SPACE).includes(last)) return text;
    text = text.slice(0, -last.length);
  }
}

const strip = (text: string, characters?: string | null): string => lstrip(rstrip(text, characters), characters);
const capitalize = (text: string): string => text.toLowerCase().replace(/^./u, (first) => first.toUpperCase());
const reversed = (text: string): string => [...text].reverse().join("");
const isLower = (text: string): boolean => text === text.toLowerCase() && text !== text.toUpperCase();
const isUpper = (text: string): boolean => text === text.toUpperCase() && text !== text.toLowerCase();
const positionOf = (text: string, index: number): number => (index < 0 ? index : [...text.slice(0, index)].length);

function split(text: string, separator?: string | null, most = -1): string[] {
  if (separator === "") throw new TypeError("cannot split at an empty separator");
  if (separator) {
    const parts = text.split(separator);
    return most < 0 || parts.length <= most ? parts : [...parts.slice(0, most), parts.slice(most).join(separator)];
  }
  const words = [...text.matchAll(WORD)].slice(0, most < 0 ? undefined : most + 1);
  return words.map((word, i) => (i === most ? text.slice(word.index) : word[0]));
}

function splitLines(text: string, keepEnds = false): string[] {
  const lines = text ? text.split(LINE_END) : [];
  return keepEnds ? lines : lines.map((line) => rstrip(line, "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"));
}

const STRING_METHODS = table<string>({
  "strip(chars)": strip,
  "lstrip(chars)": lstrip,
  "rstrip(chars)": rstrip,
  "split(sep, maxsplit)": split,
  "rsplit(sep, maxsplit)": (text, separator?: string, most?: number) =>
    split(reversed(text), separator && reversed(separator), most)
      .map(reversed)
      .reverse(),
  "splitlines(keepends)": splitLines,
  "partition(sep)": (text, separator: string) => {
    const [before, after] = split(text, separator, 1);
    return py.Tuple.of(before, after === undefined ? "" : separator, after ?? "");
  },
  "replace(old, new, count)": (text, old: string, other: string, count = -1) => split(text, old, count).join(other),
  "startswith(prefix)": (text, prefixes: string[]) => [prefixes].flat().some((prefix) => text.startsWith(prefix)),
  "endswith(suffix)": (text, suffixes: string[]) => [suffixes].flat().some((suffix) => text.endsWith(suffix)),
  "removeprefix(prefix)": (text, prefix: string) => (text.startsWith(prefix) ? text.slice(prefix.length) : text),
  "removesuffix(suffix)": (text, end: string) => (text.endsWith(end) ? text.slice(0, text.length - end.length) : text),
  "find(sub)": (text, part: string) => positionOf(text, text.indexOf(part)),
  "rfind(sub)": (text, part: string) => positionOf(text, text.lastIndexOf(part)),
  "count(sub)": (text, part: string) => split(text, part).length - 1,
  "join(iterable)": (text, items: unknown) => listOf(items).map(str).join(text),
  "format(*)": (text, args: unknown[], keywords: Keywords) => {
    let next = 0;
    return text.replace(/\{\{|\}\}|\{(.*?)\}/g, (found, field?: string) => {
      if (field === undefined) return found[0];
      if (!/^\w*$/.test(field)) throw new TypeError(`cannot format ${found}`);
      return str(/^\d*$/.test(field) ? args[field ? Number(field) : next++] : keywords.get(field));
    });
  },
  upper: (text) => text.toUpperCase(),
  lower: (text) => text.toLowerCase(),
  title: (text) => text.replace(/\p{Cased}+/gu, capitalize),
  capitalize,
  islower: isLower,
  isupper: isUpper,
  isdigit: (text) => /^\p{Nd}+$/u.test(text),
  isspace: (text) => text !== "" && lstrip(text) === "",
});

const DICT_METHODS = table({
  "get(key, default)": (dict, key: unknown, other: unknown = null) =>
    py.contains(dict, key) ? py.itemAt(dict, key) : other,
  items: itemsOf,
  keys: listOf,
  values: (dict) => itemsOf(dict).map(([, value]) => value),
  copy: (dict) => dict,
});

export function methodOf(subject: unknown, name: unknown): Callable | undefined {
  const methods = typeof subject === "string" ? STRING_METHODS : py.isDict(subject) ? DICT_METHODS : undefined;
  const method = methods?.get(name as string);
  return method && ((args, keywords) => method(subject, args, keywords));
}

const { COMPARISONS } = py;
const TESTS = table({
  defined: (value) => value !== undefined,
  undefined: (value) => value === undefined,
  none: (value) => value === null,
  true: (value) => value === true,
  false: (value) => value === false,
  boolean: (value) => typeof value === "boolean",
  string: (value) => typeof value === "string",
  callable: (value) => typeof value === "function",
  number: (value) => py.numeric(value) !== undefined,
  float: (value) => numberOf(value) !== undefined && !py.isInteger(value),
  integer: py.isInteger,
  mapping: py.isDict,
  iterable: py.isIterable,
  sequence: (value) => py.isIterable(value) && !(value instanceof Generator),
  lower: (value) => isLower(str(value)),
  upper: (value) => isUpper(str(value)),
  odd: (value) => isTrue(py.operate("%", value, 2)),
  even: (value) => !isTrue(py.operate("%", value, 2)),
  "divisibleby(num)": (value, by: unknown) => !isTrue(py.operate("%", value, by)),
  "sameas(other)": (value, other: unknown) => value === other,
  ...Object.fromEntries(
    Object.entries({
      ...COMPARISONS,
      ...{ eq: py.equals, equalto: py.equals, ne: COMPARISONS["!="], le: COMPARISONS["<="], ge: COMPARISONS[">="] },
      ...{ lt: COMPARISONS["<"], lessthan: COMPARISONS["<"], gt: COMPARISONS[">"], greaterthan: COMPARISONS[">"] },
    }).map(([name, test]) => [`${name.replace(" ", "_")}(other)`, test]),
  ),
});

/** The value at a path such as "function.name". */
function attributeOf(item: unknown, path: unknown): unknown {
  if (path === undefined || path === null) return item;
  const keys = str(path).split(".");
  return keys.reduce((value, key) => py.itemAt(value, /^\d+$/.test(key) ? Number(key) : key), item);
}

function sortKey(item: unknown, caseSensitive?: boolean, attribute?: unknown): unknown {
  const key = attributeOf(item, attribute);
  return typeof key === "string" && !caseSensitive ? key.toLowerCase() : key;
}

function sort(items: unknown, reverse = false, caseSensitive?: boolean, attribute?: unknown): unknown[] {
  const keyOf = (item: unknown): unknown => sortKey(item, caseSensitive, attribute);
  return listOf(items).sort((a, b) => (reverse ? -1 : 1) * py.compare(keyOf(a), keyOf(b)));
}

function select(items: unknown, wanted: boolean, [attribute, test, ...args]: unknown[]): unknown[] {
  const passes = (value: unknown) => (test ? applyFilter(`is ${test}`, value, args, new Map()) : isTrue(value));
  return Generator.from(listOf(items || []).filter((item) => passes(attributeOf(item, attribute)) === wanted));
}

function parseNumber(value: unknown): number | undefined {
  return typeof value === "string" && /^\s*[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?\s*$/i.test(value)
    ? Number(value)
    : py.numeric(value);
}

const length = (value: unknown): number => (Array.isArray(value) ? value : listOf(value)).length;
const orDefault = (value: unknown, other: unknown = "", ifFalse = false): unknown =>
  value === undefined || (ifFalse && !isTrue(value)) ? other : value;

const FILTERS = table({
  string: str,
  safe: str,
  list: listOf,
  length,
  count: length,
  "default(default_value, boolean)": orDefault,
  "d(default_value, boolean)": orDefault,
  "trim(chars)": (value, characters?: string) => strip(str(value), characters),
  upper: (value) => str(value).toUpperCase(),
  lower: (value) => str(value).toLowerCase(),
  capitalize: (value) => capitalize(str(value)),
  title: (value) => str(value).replace(/[^-\s({[<]+/g, capitalize),
  "replace(old, new, count)": (value, old: unknown, other: unknown, count?: number) =>
    split(str(value), str(old), count ?? -1).join(str(other)),
  "format(*)": (value, args: unknown[]) => py.percentFormat(str(value), args),
  "indent(width, first, blank)": (value, width: number | string = 4, first = false, blank = false) => {
    const margin = typeof width === "string" ? width : " ".repeat(width);
    const indent = (line: string, i: number): string => ((i === 0 ? first : line || blank) ? margin + line : line);
    return splitLines(`${str(value)}\n`)
      .map(indent)
      .join("\n");
  },
  // transformers' own, which leaves HTML and the order of keys alone.
  "tojson(ensure_ascii, indent, separators, sort_keys)": (
    value,
    ascii?: boolean,
    width?: number | string | null,
    separators?: string[],
    sortKeys?: boolean,
  ) => {
    const indent = typeof width === "number" ? " ".repeat(width) : (width ?? undefined);
    const text = jsonDumps(value, { indent, separators, sortKeys });
    const escaped = (char: string): string => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`;
    return ascii ? text.replace(/[\x7f-\uffff]/g, (char) => (char === ESCAPE ? char : escaped(char))) : text;
  },
  "int(default)": (value, other: unknown = 0) => {
    if (/^-?\d+$/.test(str(value))) return integerOf(BigInt(str(value)));
    const number = parseNumber(value);
    return number === undefined ? other : Math.trunc(number);
  },
  "float(default)": (value, other: unknown = floatOf(0)) => {
    const number = parseNumber(value);
    return number === undefined ? other : floatOf(number);
  },
  abs: (value) => (py.compare(value, 0) < 0 ? py.operate("-", 0, value) : value),
  first: (items) => listOf(items)[0],
  last: (items) => listOf(items).at(-1),
  reverse: (items) => (typeof items === "string" ? reversed(items) : listOf(items).reverse()),
  items: (dict) => Generator.from(dict === undefined ? [] : itemsOf(dict)),
  "join(d, attribute)": (items, between: unknown, attribute: unknown) =>
    Array.from(listOf(items), (item) => str(attributeOf(item, attribute))).join(str(between)),
  "sum(attribute, start)": (items, attribute: unknown, start: unknown = 0) =>
    listOf(items).reduce((sum, item) => py.operate("+", sum, attributeOf(item, attribute)), start),
  "sort(reverse, case_sensitive, attribute)": sort,
  "min(case_sensitive, attribute)": (items, cased?: boolean, attribute?: unknown) =>
    sort(items, false, cased, attribute)[0],
  "max(case_sensitive, attribute)": (items, cased?: boolean, attribute?: unknown) =>
    sort(items, true, cased, attribute)[0],
  "dictsort(case_sensitive, by, reverse)": (dict, cased?: boolean, by?: string, reverse?: boolean) =>
    sort(itemsOf(dict), reverse, cased, by === "value" ? 1 : 0),
  "unique(case_sensitive, attribute)": (items, cased?: boolean, attribute?: unknown) => {
    const all = listOf(items);
    const keys = all.map((item) => sortKey(item, cased, attribute));
    return Generator.from(all.filter((_, i) => keys.findIndex((key) => py.equals(key, keys[i])) === i));
  },
  "select(*)": (items, args: unknown[]) => select(items, true, [null, ...args]),
  "reject(*)": (items, args: unknown[]) => select(items, false, [null, ...args]),
  "selectattr(*)": (items, args: unknown[]) => select(items, true, args),
  "rejectattr(*)": (items, args: unknown[]) => select(items, false, args),
  "map(*)": (items, [filter, ...args]: unknown[], keywords: Keywords) =>
    Generator.from(listOf(items || []), (item) => {
      if (filter) return applyFilter(str(filter), item, args, keywords);
      const value = attributeOf(item, keywords.get("attribute"));
      return value === undefined ? keywords.get("default") : value;
    }),
});

for (const [name, test] of TESTS) {
  FILTERS.set(`is ${name}`, test).set(`is not ${name}`, (...given) => !test(...given));
}

/** A test is a filter too, with a name such as "is defined". */
export function applyFilter(name: string, subject: unknown, args: unknown[], keywords: Keywords): unknown {
  const filter = FILTERS.get(name);
  if (!filter) throw new TypeError(`the filter or test "${name}" is not supported`);
  return filter(subject, args, keywords);
}

/** The limit of Jinja's sandbox. */
const MAX_RANGE = 100_000;

function entriesOf([given]: unknown[], keywords: Keywords): [unknown, unknown][] {
  return [...(py.isDict(given) ? itemsOf(given) : listOf(given)), ...keywords] as [unknown, unknown][];
}

/** `date` is YYYY-MM-DD. Without one, strftime_now reads the clock. */
export function globalsOf(date?: string): Record<string, unknown> {
  const functions: Record<string, Callable> = {
    dict: (args, keywords) => new Map(entriesOf(args, keywords)),
    namespace: (args, keywords) => new py.Namespace(entriesOf(args, keywords)),
    strftime_now: ([format]) => strftime(str(format), date ? new Date(`${date}T00:00`) : new Date()),
    raise_exception([message]) {
      throw new Error(str(message));
    },
    range(args) {
      if (!args.every(py.isInteger)) throw new TypeError("range takes integers");
      const [start, stop, step = 1] = (args.length === 1 ? [0, ...args] : args) as number[];
      const length = Math.ceil((stop - start) / step);
      if (length > MAX_RANGE) throw new py.Runaway(`it asks for a range of ${length} numbers`);
      return Array.from({ length }, (_, i) => start + i * step);
    },
  };
  return { ...functions, true: true, false: false, none: null, True: true, False: false, None: null };
}

function strftime(format: string, time: Date): string {
  const name = (options: Intl.DateTimeFormatOptions): string => time.toLocaleDateString("en-US", options);
  const fields: Record<string, () => string | number> = {
    Y: () => time.getFullYear(),
    y: () => time.getFullYear() % 100,
    m: () => time.getMonth() + 1,
    d: () => time.getDate(),
    e: () => String(time.getDate()).padStart(2),
    H: () => time.getHours(),
    I: () => time.getHours() % 12 || 12,
    M: () => time.getMinutes(),
    S: () => time.getSeconds(),
    p: () => (time.getHours() < 12 ? "AM" : "PM"),
    B: () => name({ month: "long" }),
    b: () => name({ month: "short" }),
    A: () => name({ weekday: "long" }),
    a: () => name({ weekday: "short" }),
    F: () => strftime("%Y-%m-%d", time),
    T: () => strftime("%H:%M:%S", time),
    "%": () => "%",
  };
  return format.replace(/%(-?)(.)/g, (found, unpadded: string, letter: string) => {
    const value = fields[letter]?.();
    if (value === undefined) throw new TypeError(`strftime_now does not support ${found}`);
    return typeof value === "number" && !unpadded ? String(value).padStart(2, "0") : String(value);
  });
}
