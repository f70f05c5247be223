// From a data file to its rows.

import { InputError } from "../errors.ts";
import type { ByteSource } from "./store.ts";
import { isJsonObject, parseJson, readText } from "./text.ts";

export interface DataRecord {
  /** Such as "pairs.jsonl, line 41" or "x.parquet, row 3". */
  readonly where: string;
  /** The keys are as in the file. */
  readonly value: Record<string, unknown>;
}

/** The rows of a file. `report` is told where each skipped row is, and why it was skipped. */
export async function* readRecords(source: ByteSource, report: (message: string) => void): AsyncIterable<DataRecord> {
  const text = await readText(source);
  const rows = text.trimStart().startsWith("[")
    ? parseJson(source.name, text)
    : text.split("\n").map((line) => (line.trim() ? parseJson(source.name, line) : undefined));
  if (!Array.isArray(rows)) throw new InputError(`${source.name} holds no rows.`);
  for (const [index, value] of rows.entries()) {
    const where = `${source.name}, line ${index + 1}`;
    if (isJsonObject(value)) yield { where, value };
    else if (value !== undefined) report(`${where}: not an object`);
  }
}
