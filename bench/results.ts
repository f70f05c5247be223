// What a contender's process reports, whether the reports can be compared, and the table that compares them.

import { markdownTable, median, whole } from "./figures.ts";
import type { BatchShape } from "./workload.ts";

export interface StepRecord {
  loss: number;
  seconds: number;
  dispatches: number;
  submits: number;
  buffersMade: number;
}

export interface Entrant {
  name: string;
  adapter: string;
  software: boolean;
  /** What it computed on instead of the adapter. It is then shown beside the others, and is no peer. */
  native?: string;
}

export interface Measurement extends Entrant {
  steps: StepRecord[];
  peakBytes: number;
  liveBytes: number;
}

/** The first two steps compile shaders and fill buffer pools, so they are not timed. Of two steps, the second is. */
export function steadySteps({ steps }: Measurement): StepRecord[] {
  return steps.slice(Math.min(2, steps.length - 1));
}

export function stepSeconds(run: Measurement): number {
  return median(steadySteps(run).map(({ seconds }) => seconds));
}

/** In the worst steady step. */
export function most(run: Measurement, key: keyof StepRecord): number {
  return Math.max(...steadySteps(run).map((step) => step[key]));
}

/** How many times as fast as the faster peer. Undefined where no peer ran. */
export function toFasterPeer<Run extends Entrant>(
  run: Run,
  runs: Run[],
  seconds: (run: Run) => number,
): number | undefined {
  const peers = runs.filter(({ name, native }) => name !== "shadergrad" && !native);
  return peers.length > 0 ? Math.min(...peers.map(seconds)) / seconds(run) : undefined;
}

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
  const idle = measurements.find(({ steps }) => steps.some(({ loss }) => loss === 0));
  if (idle) return `${idle.name} gave a loss of 0, so its work was dropped. Is a tensor over the largest binding?`;
  const gap = lossGap(measurements);
  if (Number.isNaN(gap)) return "A loss is not finite.";
  if (gap > LOSS_TOLERANCE) return `The losses differ by ${gap.toExponential(1)}, more than ${LOSS_TOLERANCE}.`;
  return undefined;
}

/** Speed is that of the median steady step, and counts are those of the worst. */
export function table(measurements: Measurement[], { rows, length }: BatchShape): string {
  const onAdapter = (cell: (run: Measurement) => string) => (run: Measurement) => (run.native ? "-" : cell(run));
  return markdownTable(measurements, [
    [`${rows} x ${length}`, (run) => run.name],
    ["Tokens/s", (run) => whole((rows * length) / stepSeconds(run))],
    ["To faster peer", (run) => toFasterPeer(run, measurements, stepSeconds)?.toFixed(2).concat("x") ?? "-"],
    ["Dispatches", onAdapter((run) => whole(most(run, "dispatches")))],
    ["Submits", onAdapter((run) => whole(most(run, "submits")))],
    ["Buffers made", onAdapter((run) => whole(most(run, "buffersMade")))],
    ["Peak MB", onAdapter((run) => (run.peakBytes / 1e6).toFixed(1))],
    ["Live MB", onAdapter((run) => (run.liveBytes / 1e6).toFixed(1))],
    ["Last loss", (run) => run.steps[run.steps.length - 1].loss.toFixed(5)],
  ]);
}

export function heading(runs: Entrant[]): string {
  const [{ adapter, software }] = runs;
  return [
    `Adapter: ${adapter}`,
    ...(software ? ["This is a software adapter: the figures are a CPU's, and a GPU's ratios will differ."] : []),
    ...runs.flatMap(({ name, native }) => (native ? [`${name} does not use WebGPU: ${native}.`] : [])),
  ].join("\n");
}
