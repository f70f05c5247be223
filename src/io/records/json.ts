// Rows from JSON in any arrangement: one a line, indented, in an array, or in an object around that array. A scanner
// follows strings and brackets to find where each row ends, and jsonLoads reads one row at a time.

import { InputError } from "../../errors.ts";
import { MAX_NESTING } from "../../limits.ts";
import type { ByteSource } from "../store.ts";
import { countLineEnds, isJsonObject, parseJson } from "../text.ts";
import { type DataRecord, type RowParser, recordOf, type SkipReport, streamRows } from "./shared.ts";
import { jsonLoads } from "./values.ts";

interface RowText {
  readonly where: string;
  readonly text: string;
  /** How many keys the outermost object has as written. JSON.parse keeps only the last of two that are alike. */
  readonly keys: number;
  readonly inArray: boolean;
}

export async function* readJsonRecords(source: ByteSource, report: SkipReport): AsyncIterable<DataRecord> {
  let count = 0;
  let wrapper: DataRecord | undefined; // The first row is held back: if it is the only one, it may hold the real rows.
  for await (const { where, text, keys, inArray } of streamRows(source, new JsonSplitter(source.name))) {
    if (wrapper) yield wrapper;
    wrapper = undefined;
    count++;
    const value = parseRow(where, text);
    if (!isJsonObject(value)) report(`${where}: not a JSON object`);
    else if (Object.keys(value).length < keys) report(`${where}: the row has the same key twice`);
    else if (count === 1 && !inArray) wrapper = recordOf(where, value);
    else yield recordOf(where, value);
  }
  if (wrapper) yield* unwrap(source.name, wrapper, report);
}

function parseRow(where: string, text: string): unknown {
  try {
    return jsonLoads(text);
  } catch {
    return parseJson(where, text); // It throws, and says what is wrong.
  }
}

/** The rows of {"data": [...]}. An object whose lists hold messages or plain values is itself a row. */
function* unwrap(name: string, only: DataRecord, report: SkipReport): Iterable<DataRecord> {
  if (yield* readColumns(name, only.value)) return;
  const lists = Object.entries(only.value).filter(
    (entry): entry is [string, unknown[]] => Array.isArray(entry[1]) && entry[1].some(isJsonObject),
  );
  const isMessage = (item: unknown): boolean =>
    isJsonObject(item) && Object.keys(item).some((key) => /^(role|from)$/i.test(key));
  if (lists.length !== 1 || lists[0][1].some(isMessage)) return yield only;

  const [key, rows] = lists[0];
  for (const [index, value] of rows.entries()) {
    const where = `${name}, row ${index + 1} of ${JSON.stringify(key)}`;
    if (isJsonObject(value)) yield recordOf(where, value);
    else report(`${where}: not a JSON object`);
  }
}

/** The rows of {"text": {"0": ..., "1": ...}}, which pandas writes by default. Returns whether it is that. */
function* readColumns(name: string, table: Record<string, unknown>): Generator<DataRecord, boolean> {
  const columns = Object.entries(table);
  // The copy lists the labels in rising order.
  const labelsOf = (column: unknown): string => (isJsonObject(column) ? Object.keys({ ...column }).join() : "");
  const labels = labelsOf(columns[0]?.[1]);
  if (!/^[\d,]+$/.test(labels) || columns.some(([, column]) => labelsOf(column) !== labels)) return false;
  for (const label of labels.split(",")) {
    const cells = columns.map(([key, column]) => [key, (column as Record<string, unknown>)[label]]);
    yield recordOf(`${name}, row "${label}"`, Object.fromEntries(cells));
  }
  return true;
}

/** Splits a text into its top-level values, or the items of its top-level arrays. */
class JsonSplitter implements RowParser<RowText> {
  line = 1;
  private rows = 0;
  private lastRowLine = 0;
  /** The line of the bracket that opened the array of rows, while it is open. */
  private arrayLine = 0;
  private hasArrays = false;

  constructor(private readonly name: string) {}

  *parse(text: string, atEnd: boolean): Generator<RowText, string> {
    for (let at = 0; at < text.length; at++) {
      const char = text[at];
      if (char === "\n") this.line++;
      else if (char === "[" && !this.arrayLine && (this.hasArrays || this.rows === 0)) {
        this.hasArrays = true;
        this.arrayLine = this.lastRowLine = this.line;
      } else if (char === "]" && this.arrayLine) this.arrayLine = 0;
      else if (!/[\s,]/.test(char)) {
        const where = `${this.name}, line ${this.line}${this.line === this.lastRowLine ? `, row ${this.rows + 1}` : ""}`;
        const value = scanValue(where, text, at, atEnd);
        if (!value) return text.slice(at);
        at += value.text.length - 1;
        if (char === "`") continue; // A Markdown fence around pasted rows.
        yield { where, ...value, inArray: this.arrayLine > 0 };
        this.rows++;
        this.lastRowLine = this.line;
        this.line += countLineEnds(value.text);
      }
    }
    if (!atEnd || !this.arrayLine) return "";
    const problem = `the array from line ${this.arrayLine} is never closed. Is the file cut short?`;
    throw new InputError(`${this.name}, line ${this.line}: ${problem}`);
  }
}

/** The value that starts at `from`, or undefined if more text is needed. */
function scanValue(
  where: string,
  text: string,
  from: number,
  atEnd: boolean,
): Pick<RowText, "text" | "keys"> | undefined {
  const invalid = (problem: string): Error => new InputError(`${where}: not valid JSON (${problem}).`);
  let [depth, keys, inString] = [0, 0, false];
  for (let at = from; at < text.length; at++) {
    if (inString) at = skipPlainText(text, at);
    const char = text[at];
    if (inString) {
      if (char === "\n") throw invalid("a string is still open at the end of a line");
      if (char === "\\") at++;
      inString = char !== '"';
    } else if (depth === 0 && at > from && /[\s,[\]{]/.test(char)) return { text: text.slice(from, at), keys };
    else if (char === '"') inString = true;
    else if (char === ":" && depth === 1) keys++;
    else if ((char === "}" || char === "]") && --depth <= 0) return { text: text.slice(from, at + 1), keys };
    else if ((char === "{" || char === "[") && ++depth > MAX_NESTING) {
      throw new InputError(`${where}: a row may nest at most ${MAX_NESTING} levels deep. Is a bracket left open?`);
    }
  }
  if (atEnd && (depth > 0 || inString)) throw invalid("the row is never closed; is the file cut short?");
  return atEnd ? { text: text.slice(from), keys } : undefined;
}

const PLAIN_TEXT = /[^"\\\n]*/y;

/** Most of a file is inside strings, which a regular expression passes faster than a loop. */
function skipPlainText(text: string, from: number): number {
  PLAIN_TEXT.lastIndex = from;
  PLAIN_TEXT.test(text);
  return PLAIN_TEXT.lastIndex;
}
