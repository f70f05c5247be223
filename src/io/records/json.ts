// Rows from JSON in any arrangement: one a line, indented, in an array, or in an object around that array. A scanner
// follows strings and brackets to find where each row ends, and JSON.parse reads one row at a time.

import { InputError } from "../../errors.ts";
import { MAX_NESTING, MAX_TEXT_LENGTH } from "../../limits.ts";
import type { ByteSource } from "../store.ts";
import { decodeText, isJsonObject, parseJson } from "../text.ts";
import { type DataRecord, rowTooLong, type SkipReport } from "./shared.ts";

const STRING_STOP = /["\\\n]/g;

interface RowText {
  readonly where: string;
  readonly text: string;
  /** How many keys the outermost object has as written. JSON.parse keeps only the last of two that are alike. */
  readonly keys: number;
  readonly inArray: boolean;
}

export async function* readJsonRecords(source: ByteSource, report: SkipReport): AsyncIterable<DataRecord> {
  const scanner = new RowScanner(source.name);
  let count = 0;
  let wrapper: DataRecord | undefined; // The first row, while it may prove to be the only one and hold the others.

  function* read(rows: Iterable<RowText>): Iterable<DataRecord> {
    for (const { where, text, keys, inArray } of rows) {
      if (wrapper) yield wrapper;
      wrapper = undefined;
      count++;
      const value = parseJson(where, text);
      if (!isJsonObject(value)) report(`${where}: not a JSON object`);
      else if (Object.keys(value).length < keys) report(`${where}: the row has the same key twice`);
      else if (count === 1 && !inArray) wrapper = { where, value };
      else yield { where, value };
    }
  }

  for await (const piece of decodeText(source)) yield* read(scanner.scan(piece));
  yield* read(scanner.finish());
  if (wrapper) yield* unwrap(source.name, wrapper, report);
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
    if (isJsonObject(value)) yield { where, value };
    else report(`${where}: not a JSON object`);
  }
}

/** The rows of {"text": {"0": ..., "1": ...}}, which pandas writes by default. Returns whether it is that. */
function* readColumns(name: string, table: Record<string, unknown>): Generator<DataRecord, boolean> {
  const columns = Object.entries(table);
  const labelsOf = (column: unknown): string => (isJsonObject(column) ? Object.keys(column).join() : "");
  const labels = labelsOf(columns[0]?.[1]);
  if (!/^[\d,]+$/.test(labels) || columns.some(([, column]) => labelsOf(column) !== labels)) return false;
  for (const label of labels.split(",")) {
    const cells = columns.map(([key, column]) => [key, (column as Record<string, unknown>)[label]]);
    yield { where: `${name}, row "${label}"`, value: Object.fromEntries(cells) };
  }
  return true;
}

/** Cuts a text that comes in pieces into the values at its top, or in the arrays at its top. */
class RowScanner {
  private readonly name: string;
  private line = 1;
  private rows = 0;
  private lastRowLine = 0;
  /** The line of the bracket that opened the array of rows, while it is open. */
  private arrayLine = 0;
  private hasArrays = false;
  /** In the "```json" that comes with rows pasted from a chat. */
  private inFence = false;

  // The row that is being read. `where` is empty between rows.
  private where = "";
  private text = "";
  private keys = 0;
  private depth = 0;
  private inString = false;
  private escaped = false;

  constructor(name: string) {
    this.name = name;
  }

  *scan(piece: string): Iterable<RowText> {
    for (let at = 0; at < piece.length; ) {
      if (!this.where && !this.opensRow(piece[at])) {
        at++;
        continue;
      }
      const end = this.findEnd(piece, at);
      this.text += piece.slice(at, end);
      if (this.text.length > MAX_TEXT_LENGTH) throw rowTooLong(this.where, MAX_TEXT_LENGTH);
      if (end === undefined) return;
      yield this.take();
      at = end;
    }
  }

  *finish(): Iterable<RowText> {
    if (this.depth > 0 || this.inString) this.refuse("the row is never closed; is the file cut short?");
    if (this.arrayLine) {
      throw new InputError(
        `${this.name}, line ${this.line}: the array from line ${this.arrayLine} is never closed. Is the file cut short?`,
      );
    }
    if (this.where) yield this.take();
  }

  /** Takes one character between rows. Commas may be there or not, since either way the rows are the same. */
  private opensRow(char: string): boolean {
    this.inFence = char === "`" || (this.inFence && /\w/.test(char));
    if (this.inFence) return false;
    if (char === "\n") this.line++;
    else if (char === "[" && !this.arrayLine && (this.hasArrays || this.rows === 0)) {
      this.hasArrays = true;
      this.arrayLine = this.lastRowLine = this.line;
    } else if (char === "]" && this.arrayLine) this.arrayLine = 0;
    else if (!/[\s,]/.test(char)) {
      this.rows++;
      this.where = `${this.name}, line ${this.line}${this.line === this.lastRowLine ? `, row ${this.rows}` : ""}`;
      this.lastRowLine = this.line;
    }
    return this.where !== "";
  }

  /** The index after the row's last character, if that is in this piece. */
  private findEnd(piece: string, from: number): number | undefined {
    for (let at = from; at < piece.length; at++) {
      if (this.inString && !this.escaped) {
        STRING_STOP.lastIndex = at;
        if (!STRING_STOP.test(piece)) return undefined;
        at = STRING_STOP.lastIndex - 1;
      }
      const char = piece[at];
      if (this.inString) {
        if (char === "\n") this.refuse(`a string is still open at the end of line ${this.line}`);
        if (this.escaped) this.escaped = false;
        else if (char === "\\") this.escaped = true;
        else if (char === '"') this.inString = false;
      } else if (this.depth === 0 && (at > from || this.text) && /[\s,\]]/.test(char)) {
        return at; // The end of a bare value.
      } else if (char === '"') this.inString = true;
      else if (char === "\n") this.line++;
      else if (char === ":" && this.depth === 1) this.keys++;
      else if (char === "{" || char === "[") this.open();
      else if ((char === "}" || char === "]") && --this.depth <= 0) return at + 1;
    }
    return undefined;
  }

  private open(): void {
    if (++this.depth <= MAX_NESTING) return;
    throw new InputError(`${this.where}: a row may nest at most ${MAX_NESTING} levels deep. Is a bracket left open?`);
  }

  private take(): RowText {
    const row = { where: this.where, text: this.text, keys: this.keys, inArray: this.arrayLine > 0 };
    this.where = this.text = "";
    this.keys = this.depth = 0;
    return row;
  }

  private refuse(problem: string): never {
    throw new InputError(`${this.where}: not valid JSON (${problem}).`);
  }
}
