// Measurements as text: tables in Markdown, padded so that they also read well in a terminal.

import { byKernel } from "./kernel-times.ts";
import type { Ceilings } from "./roofline.ts";
import type { BenchReport } from "./suite.ts";
import type { RankProfile } from "./trace.ts";

export interface Table {
  /** The sentences above and below it. */
  readonly before: readonly string[];
  readonly after: readonly string[];
  readonly head: readonly string[];
  readonly rows: readonly (readonly string[])[];
  /** How many columns hold words. The rest hold numbers. */
  readonly labels: number;
}

const SOFTWARE = "This is a software adapter: the CPU stands in for a GPU. These are not a GPU's figures.";

/** Three digits, or all those of a whole number, and none past the thousandths. */
function figure(value: number | undefined, unit = 1): string {
  if (!value || !Number.isFinite(value)) return "";
  const decimals = [100, 10, 1].filter((limit) => value / unit < limit).length;
  return (value / unit).toLocaleString("en-US", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

function share(part: number | undefined, whole: number | undefined): string {
  return part && whole && Number.isFinite(part) ? `${((100 * part) / whole).toFixed(1)}%` : "";
}

function ceilingsLine({ flopsPerSecond, bytesPerSecond }: Ceilings): string {
  return `Ceilings: ${figure(flopsPerSecond, 1e9)} GFLOP/s in an f32 multiply-add loop, ${figure(bytesPerSecond, 1e9)} GB/s in a copy.`;
}

export function benchTable({ adapter, software, features, ceilings, results, running }: BenchReport): Table {
  const rows = results.map((result) => {
    const label = [result.test, result.size, result.precision];
    if (result.status !== "ok") return [...label, result.status, "", "", "", ""];
    const { ms, tokensPerSecond, flopsPerSecond: flops, peakBytes } = result;
    const arithmetic = [figure(flops, 1e9), share(flops, ceilings?.flopsPerSecond)];
    return [...label, figure(ms), figure(tokensPerSecond), ...arithmetic, figure(peakBytes, 1e6)];
  });
  const missing = results.filter((result) => result.status !== "ok");
  const reasons = [...new Set(missing.map(({ reason }) => reason))].map((reason) => {
    const [{ test, size, precision }, ...others] = missing.filter((result) => result.reason === reason);
    return `${test} (${size}, ${precision})${others.length > 0 ? ` and ${others.length} more` : ""}: ${reason}`;
  });
  return {
    before: [
      `Adapter: ${adapter}. Features in use: ${features.join(", ") || "none"}.`,
      ...(software ? [SOFTWARE] : []),
      ...(ceilings ? [ceilingsLine(ceilings)] : []),
    ],
    head: ["Test", "Size", "Precision", "ms", "Tokens/s", "GFLOP/s", "Of ceiling", "Peak MB"],
    labels: 3,
    rows,
    after: [...reasons, ...(running ? [`Not finished: it ends before ${running}.`] : [])],
  };
}

/** The first rank's kernels, and a line for each rank. */
export function profileTable(ranks: readonly RankProfile[]): Table {
  const [{ adapter, software, clock, ceilings, steps, spans }] = ranks;
  const total = (intervals: readonly { ms: number }[]): number => intervals.reduce((sum, { ms }) => sum + ms, 0);
  const perStep = (intervals: readonly { ms: number }[]): string => figure(total(intervals) / steps.length) || "0";
  const rows = byKernel(spans, steps.length).map(({ name, dispatches, ms, flops, bytes }) => {
    const against = (count: number, ceiling: number): string[] => [
      figure(count / (ms / 1000), 1e9),
      share(count / (ms / 1000), ceiling),
    ];
    const time = [figure(ms), share(ms * steps.length, total(spans))];
    const rates = [...against(flops, ceilings.flopsPerSecond), ...against(bytes, ceilings.bytesPerSecond)];
    return [name, `${Math.round(10 * dispatches) / 10}`, ...time, ...rates];
  });
  const sums = ranks.map((own, rank) => {
    const dispatches = `${Math.round(own.spans.length / steps.length)} dispatches`;
    return `${ranks.length > 1 ? `Rank ${rank}` : "In all"}: ${perStep(own.spans)} ms in ${dispatches}, of ${perStep(own.steps)} ms a step.`;
  });
  const which =
    steps.length > 1 ? `The mean of steps ${steps[0].step} to ${steps.at(-1)?.step}` : `Step ${steps[0].step}`;
  return {
    before: [
      `${which}, on ${ranks.length > 1 ? "rank 0, " : ""}${adapter}.`,
      ...(software ? [SOFTWARE] : []),
      ...(clock === "submits"
        ? ["The adapter has no timestamp queries, so each time includes a wait for the GPU."]
        : []),
      ceilingsLine(ceilings),
    ],
    head: ["Kernel", "Count", "ms", "Share", "GFLOP/s", "Of ceiling", "GB/s", "Of ceiling"],
    labels: 1,
    rows,
    after: sums,
  };
}

export function markdownOf({ before, head, rows, labels, after }: Table): string {
  const cells = [head, ...rows].map((row) => row.map((cell) => cell.replaceAll("|", "\\|")));
  const widths = head.map((_, column) => Math.max(3, ...cells.map((row) => row[column].length)));
  const rule = widths.map((width, column) => (column < labels ? "" : ":").padStart(width, "-"));
  const lines = cells.toSpliced(1, 0, rule).map((row) => {
    const padded = row.map((cell, column) => cell[column < labels ? "padEnd" : "padStart"](widths[column]));
    return `| ${padded.join(" | ")} |`;
  });
  const list = (sentences: readonly string[]): string =>
    sentences.map((sentence) => `- ${sentence.replace(/\s+/g, " ")}`).join("\n");
  return [list(before), lines.join("\n"), list(after)].filter(Boolean).join("\n\n");
}
