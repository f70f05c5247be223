// From a data file to its rows. The content tells the format, and the extension only breaks ties.

import { InputError } from "../../errors.ts";
import { latin1 } from "../encodings.ts";
import type { ByteSource } from "../store.ts";
import { readStart } from "../text.ts";
import type { DataRecord, SkipReport } from "./shared.ts";

export type { DataRecord, SkipReport };

/** The magic numbers of formats that people bring but that are not read, with what to do instead. */
const UNSUPPORTED: [RegExp, string][] = [
  [/^PK\cC\cD/, "a zip archive or a workbook. Unpack it, or save the sheet as CSV"],
  [/^\xd0\xcf\cQ\xe0/, "an Excel workbook. Save the sheet as CSV"],
  [/^(ARROW1|\xff{4})/, "an Arrow file. Save the data set with to_parquet() or to_json()"],
  [/^(\(\xb5\/\xfd|\xfd7zXZ|BZh\d1AY&SY)/, "compressed, but not with gzip. Unpack it"],
  [/^version https:\/\/git-lfs/, "a Git LFS pointer, not the data. Fetch that with: git lfs pull"],
];

/** The rows of a file. `report` is told where each skipped row is, and why it was skipped. */
export async function* readRecords(source: ByteSource, report: SkipReport): AsyncIterable<DataRecord> {
  const { format, start } = await sniffFormat(source);
  // Dynamic imports: a web page downloads only the reader that it needs.
  if (format === "parquet") yield* (await import("./parquet.ts")).readParquetRecords(source);
  else if (format === "json") yield* (await import("./json.ts")).readJsonRecords(source, report);
  else if (format === "csv") yield* (await import("./csv.ts")).readCsvRecords(source, start, report);
}

/** The format in which a file's rows would be read, and the start of its text. */
export async function sniffFormat(
  source: ByteSource,
): Promise<{ format: "parquet" | "json" | "csv" | "empty"; start: string }> {
  const magic = latin1(await source.read(0, Math.min(32, source.size)));
  if (magic.startsWith("PAR1") && /[^\t\n\r -\xff]/.test(magic)) return { format: "parquet", start: "" };
  const unsupported = UNSUPPORTED.find(([pattern]) => pattern.test(magic));
  if (unsupported) throw new InputError(`${source.name} is ${unsupported[1]}.`);

  const start = await readStart(source);
  if (!start) return { format: "empty", start };
  return { format: isJson(source.name, start) ? "json" : "csv", start };
}

/** A table's title may open with a bracket too, and JSON with a damaged start must not pass as a table. */
function isJson(name: string, start: string): boolean {
  if (/^[[\s]*\{\s*["}]/.test(start)) return true;
  if (/\.[ct]sv(\.gz)?$/i.test(name)) return false;
  const isNamedJson = /\.(jsonl?|ndjson|jsonlines)(\.gz)?$/i.test(name);
  // Excel's "Unicode Text" is a table named .txt, and a line within a cell may open with anything.
  if (!isNamedJson && /^"?[\w ]+"?[,;\t][\w ",;\t]+\n/.test(start)) return false;
  return /^[[{]/m.test(start) || (isNamedJson && !/^"?[\w ]+"?[,;\t]/.test(start));
}
