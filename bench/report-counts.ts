// Preload this to count a whole process, from start-up to its last save. It prints one line to standard error:
//
//   node --import tsx --import ./bench/report-counts.ts dist/server-runner/main.js pretrain ...

import { type Counts, counts } from "./gpu-counter.ts";

export interface ProcessCounts extends Counts {
  /** The most of the host's memory that the process has held. */
  peakHostBytes: number;
}

process.on("exit", () => {
  const all: ProcessCounts = { ...counts, peakHostBytes: 1024 * process.resourceUsage().maxRSS };
  console.error(`WebGPU counts: ${JSON.stringify(all)}`);
});
