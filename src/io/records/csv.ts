// Rows from CSV and TSV. Every cell is a string.

import type { ByteSource } from "../store.ts";
import { filledWidth, findHeader } from "./csv-header.ts";
import { CsvParser } from "./csv-rows.ts";
import { checkColumnNames, type DataRecord, type SkipReport, streamRows } from "./shared.ts";

/** `start` is the start of the file's text. */
export async function* readCsvRecords(
  source: ByteSource,
  start: string,
  report: SkipReport,
): AsyncIterable<DataRecord> {
  const parser = new CsvParser(source.name, findHeader(start));
  let names: string[] | undefined;
  for await (const { where, cells, unterminated } of streamRows(source, parser)) {
    const width = filledWidth(cells);
    if (width === 0 || (cells.length === 1 && cells[0] === "```")) continue; // Blank, or the end of pasted Markdown.
    if (!names) {
      names = cells.slice(0, width).map((name, index) => name.trim() || `column ${index + 1}`);
      checkColumnNames(where, names);
    } else if (width > names.length) {
      report(
        `${where}: ${width} cells under a header of ${names.length}; a cell that holds the separator needs quotes`,
      );
    } else if (unterminated && cells.length < names.length) {
      report(`${where}: the file ends after ${cells.length} of ${names.length} cells, so it may be cut short`);
    } else if (cells.length === 1 && names.length > 1) {
      report(`${where}: one cell under a header of ${names.length}; a cell that holds a line break needs quotes`);
    } else if (names.length > 1 && names.every((name, index) => name === cells[index]?.trim())) {
      report(`${where}: the header again`);
    } else {
      // Excel leaves out empty cells at the end of some rows.
      yield { where, value: Object.fromEntries(names.map((name, index) => [name, cells[index] ?? ""])), inTable: true };
    }
  }
}
