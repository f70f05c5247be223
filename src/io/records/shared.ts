// What the readers of CSV, JSON and Parquet share.

import { InputError } from "../../errors.ts";
import { MAX_TEXT_LENGTH } from "../../limits.ts";
import type { BoundedCache } from "../bounded-cache.ts";
import type { ByteSource } from "../store.ts";
import { decodeText } from "../text.ts";

/** Reads some bytes of a data file again. `pages` caches the Parquet pages that had to be decompressed for that. */
export type Reread = (pages: BoundedCache) => Promise<Uint8Array>;

export interface DataRecord {
  /** Such as "pairs.jsonl, line 41" or "x.parquet, row 3". */
  readonly where: string;
  /** The keys are as in the file, and the values keep their form: see values.ts. */
  readonly value: Record<string, unknown>;
  /** Whether it is from CSV or TSV, which a spreadsheet may have saved. */
  readonly inTable?: boolean;
  /** For bytes among the row's values: how to get them again, so that they need not be kept. */
  reread?(bytes: Uint8Array): Reread | undefined;
}

/** pandas writes NaN for an empty cell. */
export function recordOf(where: string, value: Record<string, unknown>): DataRecord {
  for (const key in value) if (Number.isNaN(value[key])) value[key] = null;
  return { where, value };
}

/** Told where each skipped row is, and why it was skipped. */
export type SkipReport = (message: string) => void;

export interface RowParser<Row> {
  /** The line on which the next row starts. */
  readonly line: number;
  /** Yields the complete rows at the start of `text`, and returns the rest. */
  parse(text: string, atEnd: boolean): Generator<Row, string>;
}

/** Streams a file through a parser. A row that spans chunks is parsed again once its text has doubled. */
export async function* streamRows<Row>(source: ByteSource, parser: RowParser<Row>): AsyncIterable<Row> {
  let [text, retryAt] = ["", 0];
  for await (const chunk of decodeText(source)) {
    text += chunk;
    if (text.length <= retryAt) continue;
    text = yield* parser.parse(text, false);
    retryAt = Math.min(2 * text.length, MAX_TEXT_LENGTH);
    if (text.length > MAX_TEXT_LENGTH) {
      const problem = `a row may have at most ${MAX_TEXT_LENGTH} characters. Is a quote or bracket left open?`;
      throw new InputError(`${source.name}, line ${parser.line}: ${problem}`);
    }
  }
  yield* parser.parse(text, true);
}

export function checkColumnNames(where: string, names: readonly string[]): void {
  const twice = names.toSorted().find((name, index, sorted) => name === sorted[index + 1]);
  if (twice !== undefined)
    throw new InputError(`${where}: two columns are named ${JSON.stringify(twice)}. Rename one.`);
}
