// A random Llama that PyTorch has trained for ten steps, for Node and Chromium to follow.

import { runPython } from "./python.ts";

const options = {
  task: "pretrain",
  tokenDtype: "u16",
  shuffle: false,
  seqLen: 37,
  batchSize: 2,
  gradAccum: 2,
  maxSteps: 10,
  lr: 3e-3,
  schedule: "cosine",
  warmupSteps: 2,
  adamBeta1: 0.9,
  adamBeta2: 0.95,
  adamEps: 1e-8,
  weightDecay: 0.1,
  gradClip: 1,
  logEvery: 1,
  tune: "off",
} as const;

export function askLlamaOracle(...args: string[]) {
  return JSON.parse(runPython(new URL("llama_oracle.py", import.meta.url), args));
}

/** Writes model/, tokens.bin, and PyTorch's result in trained/. */
export function llamaOracle(folder: string): { options: typeof options; losses: number[]; norms: number[] } {
  return { options, ...askLlamaOracle("train", folder, JSON.stringify(options)) };
}
