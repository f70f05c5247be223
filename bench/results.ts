// What a contender's process reports, whether the reports can be compared, and the table that compares them.

import type { BatchShape } from "./workload.ts";

export interface Job {
  contender: string;
  shape: BatchShape;
  steps: number;
}

export interface StepRecord {
  loss: number;
  seconds: number;
  dispatches: number;
  submits: number;
  buffersMade: number;
}

export interface Measurement {
  name: string;
  adapter: string;
  software: boolean;
  steps: StepRecord[];
  peakBytes: number;
  liveBytes: number;
}

/** These steps compile shaders and fill buffer pools. Their losses and memory count, and their time does not. */
export const WARM_UP_STEPS = 2;

/** Well above the drift that the order of f32 sums causes, and well below the effect of a wrong gradient. */
export const LOSS_TOLERANCE = 1e-3;

/** The widest spread of losses at any step. NaN if any loss is not finite. */
export function lossGap(measurements: Measurement[]): number {
  const gaps = measurements[0].steps.map((_, step) => {
    const losses = measurements.map(({ steps }) => steps[step].loss);
    return losses.every(Number.isFinite) ? Math.max(...losses) - Math.min(...losses) : Number.NaN;
  });
  return Math.max(...gaps);
}

/** Why these figures must not be compared, if there is a reason. */
export function objection(measurements: Measurement[]): string | undefined {
  const adapters = new Set(measurements.map(({ adapter }) => adapter));
  if (adapters.size > 1) return `The contenders ran on different adapters: ${[...adapters].join("; ")}.`;
  const gap = lossGap(measurements);
  if (Number.isNaN(gap)) return "A loss is not finite.";
  if (gap > LOSS_TOLERANCE) return `The losses differ by ${gap.toExponential(1)}, more than ${LOSS_TOLERANCE}.`;
  return undefined;
}

/** In Markdown. Speed is that of the median steady step, and counts are those of the worst. */
export function table(measurements: Measurement[], { rows, length }: BatchShape): string {
  const steady = ({ steps }: Measurement): StepRecord[] => steps.slice(WARM_UP_STEPS);
  const speed = (run: Measurement): number => (rows * length) / median(steady(run).map(({ seconds }) => seconds));
  const most = (run: Measurement, key: keyof StepRecord): string =>
    whole(Math.max(...steady(run).map((step) => step[key])));
  const fastestPeer = Math.max(...measurements.filter(({ name }) => name !== "shadergrad").map(speed));

  const columns: [string, (run: Measurement) => string][] = [
    [`${rows} x ${length}`, (run) => run.name],
    ["Tokens/s", (run) => whole(speed(run))],
    ["To faster peer", (run) => (fastestPeer > 0 ? `${(speed(run) / fastestPeer).toFixed(2)}x` : "-")],
    ["Dispatches", (run) => most(run, "dispatches")],
    ["Submits", (run) => most(run, "submits")],
    ["Buffers made", (run) => most(run, "buffersMade")],
    ["Peak MB", (run) => (run.peakBytes / 1e6).toFixed(1)],
    ["Live MB", (run) => (run.liveBytes / 1e6).toFixed(1)],
    ["Last loss", (run) => run.steps[run.steps.length - 1].loss.toFixed(5)],
  ];
  const cells = columns.map(([heading, cell], index) => {
    const texts = [heading, ...measurements.map(cell)];
    const width = Math.max(...texts.map((text) => text.length));
    const padded = texts.map((text) => (index === 0 ? text.padEnd(width) : text.padStart(width)));
    return padded.toSpliced(1, 0, "-".repeat(width));
  });
  return cells[0].map((_, line) => `| ${cells.map((column) => column[line]).join(" | ")} |`).join("\n");
}

function median(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

function whole(value: number): string {
  return Math.round(value).toLocaleString("en-US");
}
