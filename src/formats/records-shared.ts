// What every reader of rows shares.

import { InputError } from "../errors.ts";

export interface DataRecord {
  /** Such as "pairs.jsonl, line 41" or "x.parquet, row 3". */
  readonly where: string;
  /** The keys are as in the file. */
  readonly value: Record<string, unknown>;
  /** Whether it is from CSV or TSV, which a spreadsheet may have saved. */
  readonly inTable?: boolean;
}

/** Told where each skipped row is, and why it was skipped. */
export type SkipReport = (message: string) => void;

export function rowTooLong(where: string, limit: number): InputError {
  return new InputError(`${where}: a row may have at most ${limit} characters. Is a quote or bracket left open?`);
}

export function checkColumnNames(where: string, names: readonly string[]): void {
  const seen = new Set<string>();
  for (const name of names) {
    if (seen.has(name)) throw new InputError(`${where}: two columns are named ${JSON.stringify(name)}. Rename one.`);
    seen.add(name);
  }
}
