// The benchmark of a long run: the smallest preset on tiny batches, so that whatever a step, an evaluation, a sample
// or a save leaves behind adds up soon.

import { writeFileSync } from "node:fs";
import { mobyDick } from "../src/generated/moby-dick.ts";
import { BenchError, type Figure, median } from "./figures.ts";
import type { Reading } from "./report-counts.ts";
import { runner, scratchPath } from "./whole-run.ts";

export const PLACES: string[] = ["node", "chromium"];

const TEXT = mobyDick.slice(0, 200_000);
const JOB = {
  model: "nano",
  batchSize: 1,
  seqLen: 32,
  valSplit: 0.001,
  evalEvery: 50,
  saveEvery: 50,
  sampleEvery: 50,
  sampleTokens: 8,
  tune: "off",
} as const;

/** Compiled code still grows a little. In a run of 5,000 steps, 350 bytes a step would add this much. */
const HEAP_MB = 1;
/** Allocators keep some of what is freed. */
const RESIDENT_MB = 20;

export async function longRun(maxSteps: number, places: string[]): Promise<Figure[]> {
  const figures: Figure[] = [];
  if (places.includes("node")) figures.push(...gains("Node", inNode(maxSteps)));
  if (places.includes("chromium")) {
    const { inChromium } = await import("./long-run-chromium.ts");
    figures.push(...gains("Chromium", await inChromium({ ...JOB, maxSteps }, TEXT)));
  }
  return figures;
}

function inNode(maxSteps: number): Reading[] {
  const [trainData, out] = ["long-run.txt", "long-run"].map(scratchPath);
  writeFileSync(trainData, TEXT);
  const flags = Object.entries({ ...JOB, maxSteps, trainData, out }).map(([name, value]) => [
    name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`),
    value,
  ]);
  return runner("pretrain", Object.fromEntries(flags), ["--expose-gc"]).readings;
}

/** From the second fifth of the run, by when all is compiled, to the last. A median ignores a save that is under way. */
function gains(place: string, readings: Reading[]): Figure[] {
  const fifth = Math.floor(readings.length / 5);
  if (fifth === 0) throw new BenchError(`In ${place}, memory was read only ${readings.length} times.`);
  const gain = (what: string, kind: keyof Reading, atMost: number): Figure[] => {
    const megabytes = readings.map((reading) => reading[kind] / 1e6);
    console.error(`${place}, ${what} in MB: ${megabytes.map((value) => value.toFixed(1)).join(" ")}`);
    const [early, late] = [megabytes.slice(fifth, 2 * fifth), megabytes.slice(-fifth)].map(median);
    if (!(early > 0)) throw new BenchError(`In ${place}, the ${what} could not be read.`);
    return [
      { what: `${place}, ${what}: early in the run`, value: early, unit: " MB" },
      { what: `${place}, ${what}: gained by the end`, value: late - early, unit: " MB", atMost },
    ];
  };
  return [
    ...gain("heap", "heap", HEAP_MB),
    ...gain("resident size", "resident", RESIDENT_MB),
    ...gain("GPU buffers", "gpu", 0),
  ];
}
