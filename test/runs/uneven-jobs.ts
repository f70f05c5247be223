// A job of each task whose rows differ in length, and do not divide among the ranks. All have 24 rows a step.

import type { TrainOptions } from "../../src/runs/config/config.ts";

export const ROWS_PER_STEP = 24;

const words = (row: number, count: number): string =>
  "the sea was calm and grey that day".slice(row % 9, (row % 9) + count);
const rows = (count: number): object[] =>
  Array.from({ length: count }, (_, row) => {
    const chosen = words(row + 2, 1 + ((row * 5) % 7));
    return {
      prompt: words(row, 1 + (row % 4)),
      completion: chosen,
      chosen,
      rejected: words(row + 5, 1 + (row % 3)).toUpperCase(),
    };
  });
const only = (count: number, ...keys: string[]): object[] =>
  rows(count).map((row) => Object.fromEntries(Object.entries(row).filter(([key]) => keys.includes(key))));
const text = (windows: number, extra: number): object[] => [
  { text: "Call me Ishmael. Some years ago, ".repeat(20).slice(0, 8 * windows + extra) },
];

const COMMON: TrainOptions = {
  model: "speck.json",
  out: "run",
  maxSteps: 4,
  lr: 1e-2,
  adamEps: 1e-6,
  evalEvery: 2,
  logEvery: 1,
  tune: "off",
};

/** The second step of each epoch has one row. */
export const JOBS: Record<string, TrainOptions> = {
  pretrain: { ...COMMON, task: "pretrain", seqLen: 8, dropout: 0.1, trainData: text(25, 2), valData: text(4, 3) },
  sft: {
    ...COMMON,
    task: "sft",
    trainData: only(25, "prompt", "completion"),
    valData: only(5, "prompt", "completion"),
  },
  dpo: {
    ...COMMON,
    task: "dpo",
    loraR: 2,
    trainData: only(25, "prompt", "chosen", "rejected"),
    valData: only(5, "prompt", "chosen", "rejected"),
  },
};

/** The same 24 rows a step, in micro-batches of a size that depends on the ranks. */
export function onRanks(task: string, ranks: number): TrainOptions {
  const batchSize = ranks === 8 ? 3 : 4;
  return { ...JOBS[task], batchSize, gradAccum: ROWS_PER_STEP / ranks / batchSize };
}
