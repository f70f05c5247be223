// Measurements as text: tables in Markdown, padded so that they also read well in a terminal.

import { byKernel } from "./kernel-times.ts";
import type { RooflinePeaks } from "./roofline.ts";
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
const NO_TIMESTAMPS = "The WebGPU adapter has no timestamp queries, so each time includes a wait for the GPU.";

/** Three significant digits, but the whole integer part, and at most three decimals. */
function figure(value: number | undefined, unit = 1): string {
  if (!value || !Number.isFinite(value)) return "";
  const decimals = [100, 10, 1].filter((limit) => value / unit < limit).length;
  return (value / unit).toLocaleString("en-US", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

function percent(part: number | undefined, whole: number | undefined): string {
  return part && whole && Number.isFinite(part) ? `${((100 * part) / whole).toFixed(1)}%` : "";
}

function peaksLine({ flopsPerSecond, bytesPerSecond }: RooflinePeaks): string {
  const [flops, bytes] = [figure(flopsPerSecond, 1e9), figure(bytesPerSecond, 1e9)];
  return `Roofline peaks: ${flops} GFLOP/s in an f32 multiply-add loop, ${bytes} GB/s in a copy.`;
}

export function benchTable({ adapter, software, features, ceilings, results, running }: BenchReport): Table {
  const rows = results.map((result) => {
    const label = [result.test, result.size, result.precision];
    if (result.status !== "ok") return [...label, result.status, "", "", "", ""];
    const { ms, tokensPerSecond, flopsPerSecond: flops, peakBytes } = result;
    const arithmetic = [figure(flops, 1e9), percent(flops, ceilings?.flopsPerSecond)];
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
      ...(ceilings ? [peaksLine(ceilings)] : []),
    ],
    head: ["Test", "Size", "Precision", "ms", "Tokens/s", "GFLOP/s", "% of peak", "Peak MB"],
    labels: 3,
    rows,
    after: [...reasons, ...(running ? [`Not finished: it ends before ${running}.`] : [])],
  };
}

/** Rank 0's kernels, and a summary line for each rank. */
export function profileTable(ranks: readonly RankProfile[]): Table {
  const [{ adapter, software, clock, ceilings, steps, spans }] = ranks;
  const total = (intervals: readonly { ms: number }[]): number => intervals.reduce((sum, { ms }) => sum + ms, 0);
  const perStep = (intervals: readonly { ms: number }[]): string => figure(total(intervals) / steps.length) || "0";
  const rows = byKernel(spans, steps.length).map(({ name, dispatches, ms, flops, bytes }) => {
    const against = (perSecond: number, peak: number): string[] => [figure(perSecond, 1e9), percent(perSecond, peak)];
    const seconds = ms / 1000;
    const time = [figure(ms), percent(ms * steps.length, total(spans))];
    const rates = [
      ...against(flops / seconds, ceilings.flopsPerSecond),
      ...against(bytes / seconds, ceilings.bytesPerSecond),
    ];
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
      ...(clock === "submits" ? [NO_TIMESTAMPS] : []),
      peaksLine(ceilings),
    ],
    head: ["Kernel", "Count", "ms", "Share", "GFLOP/s", "% of peak", "GB/s", "% of peak"],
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
