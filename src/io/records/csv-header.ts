// Where a table's header is, and what separates its cells. Spreadsheets choose the separator by locale, and people put
// titles above the header, so both are found together: the header is the first line of names that the rows below fit.

export interface CsvHeader {
  readonly delimiter: string;
  /** How many lines that are not blank stand above it. */
  readonly titleLines: number;
  /** Whether it is typed as "a, b, c", so that the space after a separator is no part of a cell. */
  readonly spaced: boolean;
}

const DELIMITERS = ["\t", ",", ";", "|"];
const MAX_TITLE_LINES = 20;
const SAMPLE_ROWS = 50;

/** For a table of one column: no text holds it. */
const NO_DELIMITER = "\0";

/** A line read as a header. */
interface Candidate extends CsvHeader {
  readonly width: number;
  /** Most of the rows below have its width. */
  readonly fits: boolean;
  /** Its names are as programs write them, which makes it a header even above ragged rows. */
  readonly plain: boolean;
  /** Its names are as people write them: "Prompt,Chosen Response". A space after each separator suggests prose. */
  readonly worded: boolean;
}

/** `start` is the start of the file's text, and may end anywhere. */
export function findHeader(start: string): CsvHeader {
  const lines = start.split("\n").filter((line) => line.trim());
  const declared = /^"?sep=(.)"?[,;\s]*$/i.exec(lines[0])?.[1];
  const first = declared ? 1 : 0;
  const candidates = (index: number): Candidate[] =>
    (declared ? [declared] : DELIMITERS)
      .flatMap((delimiter) => asHeader(lines, index, delimiter) ?? [])
      .sort((a, b) => b.width - a.width);
  const likely = (index: number): Candidate | undefined => candidates(index).find(({ fits, plain }) => fits || plain);
  const oneColumn = (titleLines: number): CsvHeader => ({
    delimiter: declared ?? besideOnlyName(lines[titleLines]) ?? NO_DELIMITER,
    titleLines,
    spaced: false,
  });

  for (let index = first; index < Math.min(lines.length, MAX_TITLE_LINES + 1); index++) {
    // The columns that are a row by themselves. Their cells may hold what looks like any separator.
    if (/^[,;\t]*"?(text|messages|conversations?)"?[\s,;]*$/i.test(lines[index].replace(/^"",/, ","))) {
      const below = likely(index + 1);
      const beside = besideOnlyName(lines[index]);
      // Lowercase "text" is how programs name the column, so only names like it outweigh it.
      const namesBelow = below?.plain || (below?.worded && !/^"?text\b/.test(lines[index]));
      const isTitle = beside
        ? below?.delimiter === beside && !lines[index].startsWith(beside)
        : namesBelow && below?.fits;
      if (!isTitle) return oneColumn(index);
    }
    const found = likely(index);
    if (!found) continue;
    // A title such as "Pairs, May" can fit by chance. Then the line below it is the better header.
    const next = found.plain ? undefined : likely(index + 1);
    if (!next?.fits || !(next.width > found.width || (next.plain && found.spaced && !next.spaced))) return found;
  }
  return candidates(first)[0] ?? oneColumn(lines[first]?.startsWith("#TYPE ") ? first + 1 : first);
}

/** The separator of a header with one name: after pandas' nameless index, or before a spreadsheet's empty columns. */
function besideOnlyName(line = ""): string | undefined {
  return DELIMITERS.find(
    (delimiter) => line.includes(delimiter) && line.split(delimiter).filter((name) => /[^\s"]/.test(name)).length === 1,
  );
}

function asHeader(lines: readonly string[], index: number, delimiter: string): Candidate | undefined {
  const line = lines[index] ?? "";
  const [names] = roughRows(line, delimiter);
  if (names.filter((name) => /\p{L}/u.test(name)).length < 2 || names.some((name) => name.length > 100))
    return undefined;
  const width = filledWidth(names);
  const rows = roughRows(lines.slice(index + 1).join("\n"), delimiter).filter((row) => filledWidth(row) > 0);
  // The text may end within its last row, which then does not speak against a header on the first line.
  const isCut = (at: number): boolean => index === 0 && at === rows.length - 1;
  const fitting = rows.filter((row, at) => (row.length >= width || isCut(at)) && filledWidth(row) <= width);
  const spaced = line.split(delimiter).every((name, at) => at === 0 || name.startsWith(" "));
  return {
    delimiter,
    titleLines: index,
    spaced,
    width,
    fits: 2 * fitting.length > rows.length,
    plain: names.slice(0, width).every((name) => /^[a-z_][a-z_\d]*$/.test(name)),
    worded: !spaced && names.slice(0, width).every((name) => /^[a-z_][\w -]*$/i.test(name)),
  };
}

/** How many cells a row has without the empty ones at its end, with which a spreadsheet pads it. */
export function filledWidth(cells: readonly string[]): number {
  return cells.findLastIndex((cell) => cell.trim()) + 1;
}

/** The first rows, good enough to count cells: what is in quotes loses its separators, and nothing is an error. */
function roughRows(text: string, delimiter: string): string[][] {
  const quoted = new RegExp(
    `(?<=(?:^|\\u{${delimiter.codePointAt(0)?.toString(16)}}) ?)"((?:[^"]|"")*)(?:"|(?![^]))`,
    "gmu",
  );
  return text
    .replace(quoted, (_, cell: string) => cell.replaceAll(delimiter, " ").replaceAll("\n", " "))
    .split("\n", SAMPLE_ROWS)
    .map((row) => row.split(delimiter).map((cell) => cell.trim()));
}
