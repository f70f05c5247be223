// Preload this to count a whole process, from start-up to its last save. It prints one line to standard error:
//
//   node --import tsx --import ./bench/report-counts.ts dist/server-runner/main.js pretrain ...

import { counts } from "./gpu-counter.ts";

process.on("exit", () => console.error(`WebGPU counts: ${JSON.stringify(counts)}`));
