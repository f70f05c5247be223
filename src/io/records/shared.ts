// What every reader of rows shares.

import { InputError } from "../../errors.ts";
import type { BoundedCache } from "../bounded-cache.ts";

/** Reads some bytes of a data file again. `pages` keeps what had to be unpacked for that. */
export type Reread = (pages: BoundedCache) => Promise<Uint8Array>;

export interface DataRecord {
  /** Such as "pairs.jsonl, line 41" or "x.parquet, row 3". */
  readonly where: string;
  /** The keys are as in the file. */
  readonly value: Record<string, unknown>;
  /** Whether it is from CSV or TSV, which a spreadsheet may have saved. */
  readonly inTable?: boolean;
  /** For bytes among the row's values: how to get them again, so that they need not be kept. */
  reread?(bytes: Uint8Array): Reread | undefined;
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
