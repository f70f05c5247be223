// Rows from CSV and TSV. Every cell is a string.

import { InputError } from "../../errors.ts";
import { loadCsvParser } from "../../lazy/index.ts";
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
  const header = findHeader(start);
  const { Papa } = await loadCsvParser();
  const parser = new CsvParser(source.name, header, Papa.Parser);
  let headerWidth = 0;
  let names: string[] | undefined;
  for await (const { where, cells, unterminated } of streamRows(source, parser)) {
    const width = filledWidth(cells);
    if (width === 0 || (cells.length === 1 && cells[0] === "```")) continue; // Blank, or the end of pasted Markdown.
    if (!names) {
      names = cells.slice(0, width).map((name, index) => name.trim() || `column ${index + 1}`);
      checkColumnNames(where, names);
      headerWidth = cells.length;
    } else if (header.delimiter === "\t" && hidesCells(cells, headerWidth)) {
      const advice =
        'If the quote is part of the text, put the cell in quotes and write that one as "". If not, save the file as CSV.';
      throw new InputError(`${where}: a cell opens with a quote, and takes in the cells or rows after it. ${advice}`);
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

/**
 * Many TSV files have no quoting, so a stray quote pairs up with another further on. The sign is that each line between
 * them is a whole row by itself. A line that starts with a tab is taken for indented code.
 */
function hidesCells(cells: readonly string[], width: number): boolean {
  const [cell, another] = cells.filter((text) => /[\t\n]/.test(text));
  if (!cell?.includes("\t") || cell.includes("\n\t") || another) return false;
  const lines = cells.join("\t").split(/\n+/);
  return lines.every((line) => line.split("\t").length === width);
}
