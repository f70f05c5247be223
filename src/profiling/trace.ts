// A profile in Chrome's JSON trace format, which Perfetto opens. Each rank is a process with two tracks: the host's
// steps, and the GPU's dispatches. An "X" event is a slice, with its start and length in microseconds.

import type { Span } from "./kernel-times.ts";
import type { RooflinePeaks } from "./roofline.ts";
import type { Clock, Interval } from "./timer.ts";

/** One rank's measurements. */
export interface RankProfile {
  readonly adapter: string;
  readonly software: boolean;
  readonly clock: Clock;
  readonly ceilings: RooflinePeaks;
  /** From the host's first work on each step until the GPU has finished it. */
  readonly steps: readonly (Interval & { readonly step: number })[];
  readonly spans: readonly Span[];
}

type Slice = Interval & { readonly name: string; readonly args?: Record<string, number> };

/** Perfetto drops a slice that overlaps another on its track, and rounding could make neighbours do that. */
const GAP_NS = 2;

export function traceText(ranks: readonly RankProfile[]): string {
  const events = ranks.flatMap(({ adapter, steps, spans }, rank) => {
    // Perfetto reserves the id 0, and needs thread ids to be unique across processes.
    const pid = 1 + 2 * rank;
    // The ranks' clocks differ, but they begin a step together.
    const zero = steps[0].start;
    const onHost = steps.map(({ step, ...interval }) => ({ ...interval, name: `step ${step}` }));
    const onGpu = spans.map(({ flops, bytes, ...span }) => ({ ...span, args: { flops, bytes } }));
    return [
      { ph: "M", name: "process_name", pid, args: { name: `rank ${rank}: ${adapter}` } },
      ...track("steps", { pid, tid: pid }, onHost, zero),
      ...track("kernels", { pid, tid: pid + 1 }, onGpu, zero),
    ];
  });
  return `{"traceEvents":[\n${events.map((event) => JSON.stringify(event)).join(",\n")}\n]}\n`;
}

function track(title: string, ids: { pid: number; tid: number }, slices: readonly Slice[], zero: number): object[] {
  let free = 0;
  const events = slices.map(({ name, start, ms, args }) => {
    const [begins, lasts] = [Math.max(free, Math.round((start - zero) * 1e6)), Math.round(ms * 1e6)];
    free = begins + lasts + GAP_NS;
    return { ph: "X", name, ...ids, ts: begins / 1000, dur: lasts / 1000, args };
  });
  return [{ ph: "M", name: "thread_name", ...ids, args: { name: title } }, ...events];
}
