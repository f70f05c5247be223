// Splits the text of a CSV file into rows of cells with Papa Parse, and counts lines for error messages.

import type Papa from "papaparse";
import { InputError } from "../../errors.ts";
import { countLineEnds } from "../text.ts";
import type { CsvHeader } from "./csv-header.ts";
import type { RowParser } from "./shared.ts";

interface CsvRow {
  readonly where: string;
  readonly cells: string[];
  /** The file ends in this row, with no newline. */
  readonly unterminated: boolean;
}

const QUOTED = /^"[^"]*(?:""[^"]*)*"$/;

export class CsvParser implements RowParser<CsvRow> {
  line = 1;
  private titlesLeft: number;

  constructor(
    private readonly name: string,
    private readonly header: CsvHeader,
    private readonly Parser: typeof Papa.Parser,
  ) {
    this.titlesLeft = header.titleLines;
  }

  *parse(text: string, atEnd: boolean): Generator<CsvRow, string> {
    // Titles follow no quoting rule, so they are skipped line by line.
    for (let end = text.indexOf("\n"); this.titlesLeft > 0 && end >= 0; end = text.indexOf("\n")) {
      if (text.slice(0, end).trim()) this.titlesLeft--;
      text = text.slice(end + 1);
      this.line++;
    }
    const unterminated = atEnd && !text.endsWith("\n");
    const lines = unterminated ? `${text}\n` : text.slice(0, text.lastIndexOf("\n") + 1);
    const standard = toStandardCsv(lines, this.header);
    const parser = new this.Parser({ delimiter: this.header.delimiter, newline: "\n" });
    // `true` leaves an incomplete last row unparsed.
    const { data: rows, errors, meta }: Papa.ParseResult<string[]> = parser.parse(standard, 0, true);
    const [malformed, rest] = [errors.at(0)?.row, standard.slice(meta.cursor)];
    for (const [index, cells] of rows.slice(0, malformed).entries()) {
      yield { where: this.where, cells, unterminated: unterminated && !rest && index === rows.length - 1 };
      this.line += cells.reduce((count, cell) => count + countLineEnds(cell), 1);
    }
    if (malformed !== undefined) this.refuse("a cell goes on after its closing quote");
    if (atEnd && rest) this.refuse("a quote is not closed, or the file is cut short");
    return rest + text.slice(lines.length);
  }

  private get where(): string {
    return `${this.name}, line ${this.line}`;
  }

  private refuse(problem: string): never {
    const rule = 'A quoted cell ends with a quote, and a quote inside it is written "".';
    throw new InputError(`${this.where}: ${problem}. ${rule}`);
  }
}

/**
 * Rewrites three habits that Papa Parse would misread: spaces before a cell, the byte-order mark of a file that was
 * appended to another, and TSV with no quoting, where a cell may be `"Go," he said`.
 */
function toStandardCsv(text: string, { delimiter, spaced, unquoted }: CsvHeader): string {
  // A cell that is quoted correctly from end to end is left so, as pandas writes it when it saves such a table again.
  if (unquoted)
    return text.replace(/(?<=^|[\t\n])"[^\t\n]*/g, (cell) =>
      QUOTED.test(cell) ? cell : `"${cell.replaceAll('"', '""')}"`,
    );
  if (!spaced && delimiter !== "\t" && !text.includes("\uFEFF")) return text;
  const ends = `\\n\\u${delimiter.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const padding = `(?:(?<=^|\\n)\\uFEFF+)?${spaced ? " *" : ""}`;
  const cell = new RegExp(`(?<=^|[${ends}])${padding}("[^"]*(?:""[^"]*)*"?)?([^${ends}]*)`, "g");
  return text.replace(cell, (_, quoted = "", bare: string) => {
    const isLiteral = delimiter === "\t" && quoted && bare && !/[\t\n]/.test(quoted);
    return isLiteral ? `"""${quoted.slice(1, -1)}""${bare.replaceAll('"', '""')}"` : quoted + bare;
  });
}
