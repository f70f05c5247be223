// A figure beside its target, and the Markdown in which every benchmark prints.

export interface Figure {
  what: string;
  value: number;
  unit: "x" | "%" | " MB" | " ms" | " s" | "";
  /** With neither bound, the figure is only stated. */
  atLeast?: number;
  atMost?: number;
}

/** The run went wrong, so it has no figures. */
export class BenchError extends Error {}

export function isMet({ value, atLeast = -Infinity, atMost = Infinity }: Figure): boolean {
  return Number.isFinite(value) && value >= atLeast && value <= atMost;
}

export function figureTable(figures: Figure[]): string {
  const target = ({ atLeast, atMost, unit }: Figure): string => {
    if (atLeast !== undefined) return `at least ${atLeast}${unit}`;
    return atMost === undefined ? "-" : `at most ${atMost}${unit}`;
  };
  return markdownTable(figures, [
    ["Measured", ({ what }) => what],
    ["Figure", ({ value, unit }) => (unit ? value.toFixed(2) + unit : whole(value))],
    ["Target", target],
    ["Met", (figure) => (!isMet(figure) ? "NO" : target(figure) === "-" ? "-" : "yes")],
  ]);
}

export type Column<Row> = [heading: string, cell: (row: Row) => string];

export function markdownTable<Row>(rows: Row[], columns: Column<Row>[]): string {
  const cells = columns.map(([heading, cell], index) => {
    const texts = [heading, ...rows.map(cell)];
    const width = Math.max(...texts.map((text) => text.length));
    const padded = texts.map((text) => (index === 0 ? text.padEnd(width) : text.padStart(width)));
    return padded.toSpliced(1, 0, "-".repeat(width));
  });
  return cells[0].map((_, line) => `| ${cells.map((column) => column[line]).join(" | ")} |`).join("\n");
}

export function median(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

export function whole(value: number): string {
  return Math.round(value).toLocaleString("en-US");
}

/** Either way, since a result that is much better than the exact one is as suspect as one that is worse. */
export function percentApart(value: number, reference: number): number {
  return 100 * Math.abs(value / reference - 1);
}
