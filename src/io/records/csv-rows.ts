// Cuts a table's text, which comes in pieces, into rows of cells. The streaming parsers that load in a worker work on
// an imitation of Node's Buffer, and take ten times as long.

import { InputError } from "../../errors.ts";
import { MAX_COLUMNS, MAX_TABLE_ROW_LENGTH } from "../../limits.ts";
import { countLineEnds } from "../text.ts";
import type { CsvHeader } from "./csv-header.ts";
import { rowTooLong } from "./shared.ts";

const QUOTING = 'A quoted cell ends with a quote, and a quote inside it is written "".';

export interface CsvRow {
  readonly where: string;
  readonly cells: string[];
  /** The file ends in it, with no line end. */
  readonly unended: boolean;
}

/** Gives the rows from the header on. */
export class CsvScanner {
  private readonly name: string;
  private readonly header: CsvHeader;
  private readonly cellEnd: RegExp;
  /** Where the row that is being read began. */
  private line = 1;
  private titlesLeft: number;
  private inTitle = false;

  private cells: string[] = [];
  private rowLength = 0;
  private rowLines = 1;
  // A cell is a part in quotes, if it opens with one, and then a bare part.
  private quoted: string | undefined;
  private inQuotes = false;
  private bare = "";

  constructor(name: string, header: CsvHeader) {
    this.name = name;
    this.header = header;
    this.titlesLeft = header.titleLines;
    this.cellEnd = new RegExp(`[\\n\\u${header.delimiter.charCodeAt(0).toString(16).padStart(4, "0")}]`, "g");
  }

  *scan(piece: string): Iterable<CsvRow> {
    for (let at = this.skipTitles(piece); at < piece.length; ) {
      const from = at;
      let endedBy: string | undefined;
      if (this.inQuotes) at = this.readQuoted(piece, at);
      else if (piece[at] === '"' && !this.bare) {
        // Straight after a closing quote, it is the second of a pair that fell across two pieces.
        this.quoted = this.quoted === undefined ? "" : `${this.quoted}"`;
        this.inQuotes = true;
        at++;
      } else if (this.isPadding(piece[at])) at++;
      else {
        this.cellEnd.lastIndex = at;
        const end = this.cellEnd.test(piece) ? this.cellEnd.lastIndex - 1 : piece.length;
        this.bare += piece.slice(at, end);
        endedBy = piece[end];
        at = Math.min(end + 1, piece.length);
      }
      this.rowLength += at - from;
      if (this.rowLength > MAX_TABLE_ROW_LENGTH) throw rowTooLong(this.where, MAX_TABLE_ROW_LENGTH);
      if (endedBy) this.endCell();
      if (endedBy === "\n") yield this.take(false);
    }
  }

  *finish(): Iterable<CsvRow> {
    if (this.inQuotes) this.refuse(`a quote is not closed, or the file is cut short. ${QUOTING}`);
    if (this.rowLength === 0) return;
    this.endCell();
    yield this.take(true);
  }

  /** Titles keep to no rule of quoting, so only their lines are counted. */
  private skipTitles(piece: string): number {
    let at = 0;
    for (; this.titlesLeft > 0 && at < piece.length; at++) {
      this.inTitle ||= piece[at].trim() !== "";
      if (piece[at] !== "\n") continue;
      this.line++;
      if (this.inTitle) this.titlesLeft--;
      this.inTitle = false;
    }
    return at;
  }

  /** A space after a separator, or the byte-order mark of a file that was appended to another. */
  private isPadding(char: string): boolean {
    if (this.bare || this.quoted !== undefined) return false;
    return (char === " " && this.header.spaced) || (char === "\uFEFF" && this.cells.length === 0);
  }

  private readQuoted(piece: string, from: number): number {
    let end = piece.indexOf('"', from);
    while (end >= 0 && piece[end + 1] === '"') end = piece.indexOf('"', end + 2);
    this.inQuotes = end < 0;
    const text = piece.slice(from, this.inQuotes ? piece.length : end);
    this.quoted += text.split('""').join('"');
    this.rowLines += countLineEnds(text);
    return this.inQuotes ? piece.length : end + 1;
  }

  private endCell(): void {
    const { quoted, bare } = this;
    if (quoted === undefined) this.cells.push(bare);
    else if (this.header.delimiter === "\t" && bare && !/[\t\n]/.test(quoted)) {
      this.cells.push(`"${quoted}"${bare}`); // TSV is often written with no quoting: "Go," he said.
    } else if (bare.trim()) this.refuse(`a cell goes on after its closing quote. ${QUOTING}`);
    else this.cells.push(quoted);
    if (this.cells.length > MAX_COLUMNS) this.refuse(`a row may have at most ${MAX_COLUMNS} cells.`);
    this.quoted = undefined;
    this.bare = "";
  }

  private take(unended: boolean): CsvRow {
    const row = { where: this.where, cells: this.cells, unended };
    this.line += this.rowLines;
    this.cells = [];
    this.rowLength = 0;
    this.rowLines = 1;
    return row;
  }

  private get where(): string {
    return `${this.name}, line ${this.line}`;
  }

  private refuse(problem: string): never {
    throw new InputError(`${this.where}: ${problem}`);
  }
}
