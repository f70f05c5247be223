// Preload this to count a whole process, from start-up to its last save. It prints one line to standard error:
//
//   node --import tsx --import ./bench/report-counts.ts dist/server-runner/main.js pretrain ...
//
// With --expose-gc it also notes, as the run goes on, how much memory is held.

import { type Counts, counts } from "./gpu-counter.ts";

/** Bytes that are held after the garbage has been collected. The heap's include those of typed arrays. */
export type Reading = Record<"heap" | "resident" | "gpu", number>;

export interface ProcessCounts extends Counts {
  /** The most of the host's memory that the process has held. */
  peakHostBytes: number;
  /** On all threads together. */
  cpuSeconds: number;
  /** Evenly spread over the work that was submitted. */
  readings: Reading[];
}

const SUBMITS_PER_READING = 250;
const readings: Reading[] = [];

function read(): void {
  if (counts.submits < SUBMITS_PER_READING * (readings.length + 1)) return;
  globalThis.gc?.();
  const { heapUsed, arrayBuffers, rss } = process.memoryUsage();
  readings.push({ heap: heapUsed + arrayBuffers, resident: rss, gpu: counts.liveBytes });
}

if (globalThis.gc) setInterval(read, 20).unref();

process.on("exit", () => {
  const { maxRSS, userCPUTime, systemCPUTime } = process.resourceUsage();
  const cpuSeconds = (userCPUTime + systemCPUTime) / 1e6;
  const all: ProcessCounts = { ...counts, peakHostBytes: 1024 * maxRSS, cpuSeconds, readings };
  console.error(`WebGPU counts: ${JSON.stringify(all)}`);
});
