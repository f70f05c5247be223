// Rows from CSV and TSV. Every cell is a string.

import { InputError } from "../errors.ts";
import { type CsvHeader, filledWidth, findHeader } from "./csv-header.ts";
import { checkColumnNames, type DataRecord, rowTooLong, type SkipReport } from "./records-shared.ts";
import type { ByteSource } from "./store.ts";
import { countLineEnds, decodeText, MAX_TEXT_LENGTH } from "./text.ts";

const QUOTING = 'A quoted cell ends with a quote, and a quote inside it is written "".';

interface CsvRow {
  readonly where: string;
  readonly cells: string[];
  /** The file ends in it, with no line end. */
  readonly unended: boolean;
}

/** `start` is the start of the file's text. */
export async function* readCsvRecords(
  source: ByteSource,
  start: string,
  report: SkipReport,
): AsyncIterable<DataRecord> {
  let names: string[] | undefined;
  for await (const { where, cells, unended } of readRows(source, findHeader(start))) {
    const width = filledWidth(cells);
    if (width === 0 || (cells.length === 1 && cells[0] === "```")) continue; // Blank, or the end of pasted Markdown.
    if (!names) {
      names = cells.slice(0, width).map((name, index) => name.trim() || `column ${index + 1}`);
      checkColumnNames(where, names);
    } else if (width > names.length) {
      report(
        `${where}: ${width} cells under a header of ${names.length}; a cell that holds the separator needs quotes`,
      );
    } else if (unended && cells.length < names.length) {
      report(`${where}: the file ends after ${cells.length} of ${names.length} cells, so it may be cut short`);
    } else if (cells.length === 1 && names.length > 1) {
      report(`${where}: one cell under a header of ${names.length}; a cell that holds a line break needs quotes`);
    } else if (names.length > 1 && names.every((name, index) => name === cells[index]?.trim())) {
      report(`${where}: the header again`);
    } else {
      // Excel leaves out empty cells at the end of some rows.
      yield { where, value: Object.fromEntries(names.map((name, index) => [name, cells[index] ?? ""])) };
    }
  }
}

/** The rows from the header on. */
async function* readRows(source: ByteSource, { delimiter, titleLines, spaced }: CsvHeader): AsyncIterable<CsvRow> {
  // This build is an ES module with no imports, so it loads in Node and in a worker under any bundler.
  const { Parser } = await import("csv-parse/browser/esm");
  const rows: CsvRow[] = [];
  let line = 1;
  const where = (): string => `${source.name}, line ${line}`;

  const parser = new Parser({
    delimiter,
    record_delimiter: "\n",
    ltrim: spaced,
    max_record_size: MAX_TEXT_LENGTH,
    relax_column_count: true,
    relax_quotes: true, // For the likes of: a 5" disk.
    raw: true,
    on_record(parsed: unknown) {
      const { record: cells, raw } = parsed as { record: string[]; raw: string };
      if (cells.some((cell) => isMisquoted(cell, raw, delimiter))) {
        throw new InputError(`${where()}: a cell goes on after its closing quote. ${QUOTING}`);
      }
      rows.push({ where: where(), cells, unended: !raw.endsWith("\n") });
      line += countLineEnds(raw);
      return null;
    },
  });
  const failed = new Promise<Error>((resolve) => parser.on("error", resolve));
  async function feed(send: (done: (error?: Error | null) => void) => void): Promise<void> {
    const error = await Promise.race([failed, new Promise<Error | null | undefined>(send)]);
    if (!error) return;
    if (error instanceof InputError) throw error;
    if ("code" in error && error.code === "CSV_MAX_RECORD_SIZE") throw rowTooLong(where());
    throw new InputError(`${where()}: a quote is not closed, or the file is cut short. ${QUOTING}`, { cause: error });
  }

  // Titles are dropped before the parser sees them, since they keep to no rule of quoting.
  let titlesLeft = titleLines;
  let inTitle = false;
  for await (const piece of decodeText(source)) {
    let at = 0;
    for (; titlesLeft > 0 && at < piece.length; at++) {
      if (piece[at] !== "\n") inTitle ||= piece[at].trim() !== "";
      else [line, titlesLeft, inTitle] = [line + 1, titlesLeft - Number(inTitle), false];
    }
    if (at < piece.length) await feed((done) => parser.write(piece.slice(at), done));
    yield* rows.splice(0);
  }
  await feed((done) => parser.on("end", done).resume().end());
  yield* rows;
}

/**
 * The parser keeps the quotes of a cell that goes on after them. In TSV, which is often written with no quoting, that
 * is right for: "Go," he said. Anywhere else, a stray quote has joined cells or rows that do not belong together.
 */
function isMisquoted(cell: string, raw: string, delimiter: string): boolean {
  if (!cell.startsWith('"') || raw.includes(`"${cell.replaceAll('"', '""')}"`)) return false;
  return delimiter !== "\t" || /[\t\n]/.test(cell);
}
