// Finds a CSV file's header and its delimiter. Spreadsheets choose the delimiter by locale, and people put titles above
// the header, so both are found together: the header is the first line of names whose width the rows below share.

export interface CsvHeader {
  readonly delimiter: string;
  /** Whether it is typed as "a, b, c", so that the space after a delimiter is no part of a cell. */
  readonly spaced: boolean;
  /** How many non-blank lines are above it. */
  readonly titleLines: number;
  /** Its writer quotes no cell, so a quote in one is text, as under Python's QUOTE_NONE. */
  readonly unquoted?: boolean;
}

const DELIMITERS = ["\t", ",", ";", "|"];
const MAX_TITLE_LINES = 20;
const SAMPLE_ROWS = 50;
/** For a table of one column: no text holds it. */
const NO_DELIMITER = "\0";

/** A line that may be the header. */
interface Candidate extends CsvHeader {
  readonly width: number;
  /** Most of the rows below have its width. */
  readonly fits: boolean;
  /** Its names are in snake_case, which makes it a header even above ragged rows. */
  readonly snakeCase: boolean;
  /** Its names are like "Prompt,Chosen Response". A space after each delimiter would suggest a sentence. */
  readonly labels: boolean;
}

/** `start` is the start of the file's text, and may end anywhere. */
export function findHeader(start: string): CsvHeader {
  const lines = start.split("\n").filter((line) => line.trim());
  // Common Voice's tables, many of whose sentences open a quote and never close it.
  if (lines[0]?.startsWith("client_id\tpath\t"))
    return { delimiter: "\t", spaced: false, titleLines: 0, unquoted: true };
  const declared = /^"?sep=(.)"?[,;\s]*$/i.exec(lines[0])?.[1];
  const first = declared ? 1 : 0;
  const candidates = (index: number): Candidate[] =>
    (declared ? [declared] : DELIMITERS)
      .flatMap((delimiter) => asHeader(lines, index, delimiter) ?? [])
      .sort((a, b) => b.width - a.width);
  const likely = (index: number) => candidates(index).find(({ fits, snakeCase }) => fits || snakeCase);
  const oneColumn = (titleLines: number): CsvHeader => ({
    delimiter: declared ?? delimiterBesideOneName(lines[titleLines]) ?? NO_DELIMITER,
    titleLines,
    spaced: false,
  });

  for (let index = first; index < Math.min(lines.length, MAX_TITLE_LINES + 1); index++) {
    // These columns make a dataset by themselves, and their cells may hold any delimiter. But a title may read the same.
    if (/^[,;\t]*"?(text|messages|conversations?)"?[\s,;]*$/i.test(lines[index].replace(/^"",/, ","))) {
      const below = likely(index + 1);
      const beside = delimiterBesideOneName(lines[index]);
      // Programs name the column "text" in lowercase, so only snake_case names below outweigh that spelling.
      const namesBelow = below?.snakeCase || (below?.labels && !/^"?text\b/.test(lines[index]));
      const isTitle = beside
        ? below?.delimiter === beside && !lines[index].startsWith(beside)
        : namesBelow && below?.fits;
      if (!isTitle) return oneColumn(index);
    }
    const found = likely(index);
    if (!found) continue;
    // A title such as "Pairs, May" can fit by chance. Then the line below it is the better header.
    const next = found.snakeCase ? undefined : likely(index + 1);
    if (!next?.fits || !(next.width > found.width || (next.snakeCase && found.spaced && !next.spaced))) return found;
  }
  return candidates(first)[0] ?? oneColumn(lines[first]?.startsWith("#TYPE ") ? first + 1 : first);
}

/** As in ",text", after pandas' unnamed index, or "text;;", before a spreadsheet's empty columns. */
function delimiterBesideOneName(line = ""): string | undefined {
  return DELIMITERS.find(
    (delimiter) => line.includes(delimiter) && line.split(delimiter).filter((name) => /[^\s"]/.test(name)).length === 1,
  );
}

function asHeader(lines: readonly string[], index: number, delimiter: string): Candidate | undefined {
  const line = lines[index] ?? "";
  const [names] = sampleRows(line, delimiter);
  if (names.filter((name) => /\p{L}/u.test(name)).length < 2 || names.some((name) => name.length > 100)) return;
  const width = filledWidth(names);
  const rows = sampleRows(lines.slice(index + 1).join("\n"), delimiter).filter((row) => filledWidth(row) > 0);
  // A truncated last row does not count against a header on the first line.
  const isTruncated = (at: number): boolean => index === 0 && at === rows.length - 1;
  const fitting = rows.filter((row, at) => (row.length >= width || isTruncated(at)) && filledWidth(row) <= width);
  const spaced = line.split(delimiter).every((name, at) => at === 0 || name.startsWith(" "));
  return {
    delimiter,
    titleLines: index,
    spaced,
    width,
    fits: 2 * fitting.length > rows.length,
    snakeCase: names.slice(0, width).every((name) => /^[a-z_][a-z_\d]*$/.test(name)),
    labels: !spaced && names.slice(0, width).every((name) => /^[a-z_][\w -]*$/i.test(name)),
  };
}

/** How many cells a row has without the empty ones at its end, with which a spreadsheet pads it. */
export function filledWidth(cells: readonly string[]): number {
  return cells.findLastIndex((cell) => cell.trim()) + 1;
}

/** Enough to count cells. With a wrong delimiter or below a title, a real parser would merge rows at a stray quote. */
function sampleRows(text: string, delimiter: string): string[][] {
  const quoted = new RegExp(
    `(?<=(?:^|\\u{${delimiter.codePointAt(0)?.toString(16)}}) ?)"((?:[^"]|"")*)(?:"|(?![^]))`,
    "gmu",
  );
  return text
    .replace(quoted, (_, cell: string) => cell.replaceAll(delimiter, " ").replaceAll("\n", " "))
    .split("\n", SAMPLE_ROWS)
    .map((row) => row.split(delimiter).map((cell) => cell.trim()));
}
