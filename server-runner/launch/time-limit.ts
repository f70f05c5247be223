// `--time-limit`: stops a run early enough that its last step and its checkpoint still fit.

import { z } from "zod";
import type { MonitorEvent, Reporter } from "../../src/runs/index.ts";

const UNITS = /^(?:(\d+)d)?(?:([\d.]+)h)?(?:([\d.]+)m)?(?:([\d.]+)s)?$/;
/** Slurm's long form. Its short ones are left out, since 1:30 means 90 seconds there and 90 minutes to most people. */
const CLOCK = /^(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)$/;

/** A slow network disk. This estimate holds until a save has been timed. */
const SAVED_BYTES_PER_SECOND = 50e6;
const EXIT_SECONDS = 2;
const POLL_MS = 200;
/** More steps than pass while a checkpoint is written. */
const REMEMBERED_STEPS = 10_000;

/** NaN if the text is no duration. */
export function secondsOf(text: string): number {
  const parts = (UNITS.exec(text) ?? CLOCK.exec(text))?.slice(1) ?? [Number.NaN];
  return parts.reduce<number>((sum, part, at) => sum + Number(part ?? 0) * [86_400, 3600, 60, 1][at], 0);
}

export const DURATION = {
  schema: z.string().refine((text) => secondsOf(text) > 0),
  expected: "a duration such as 90m, 2h or 1:30:00",
  kind: "text",
  placeholder: "TIME",
} as const;

/** Its times are in seconds since the process started. */
export class TimeLimit implements Reporter<MonitorEvent> {
  #step = 0;
  #save = 0;
  /** When each step ended. Its save begins then, and may end some steps later. */
  readonly #ends = new Map<number, number>();
  #last: { type: MonitorEvent["type"]; at: number } | undefined;

  constructor(private readonly seconds: number) {}

  /** Learns from the gaps between events how long a step and a save take. */
  report(event: MonitorEvent, at = process.uptime()): void {
    const gap = at - (this.#last?.at ?? at);
    // The first step's gap also holds the loading and compiling.
    const warm = ["step", "progress", "eval", "checkpoint"].includes(this.#last?.type ?? "");
    if (event.type === "start") this.#save = event.plan.checkpointBytes / SAVED_BYTES_PER_SECOND;
    if (event.type === "checkpoint") this.#save = at - (this.#ends.get(event.step) ?? at - this.#save);
    if (event.type === "step" || event.type === "progress" || event.type === "eval")
      this.#ends.set(event.step, at).delete(event.step - REMEMBERED_STEPS);
    if (warm && (event.type === "step" || event.type === "progress")) this.#step = Math.max(this.#step, gap);
    this.#last = { type: event.type, at };
  }

  /** Twice what the ending should take is kept free, but never over half the time, so that each launch trains. */
  get stopAt(): number {
    return this.seconds - Math.min(this.seconds / 2, 2 * (this.#step + this.#save) + EXIT_SECONDS);
  }

  whenDue(stop: () => void): void {
    const timer = setInterval(() => {
      if (process.uptime() < this.stopAt) return;
      clearInterval(timer);
      stop();
    }, POLL_MS).unref();
  }
}
