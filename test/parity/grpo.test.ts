// Three steps of GRPO against TRL's trainer, from the same weights and on the same completions.

import { expect, test } from "vitest";
import type { TrainOptions } from "../../src/runs/config/config.ts";
import type { Reward } from "../../src/runs/config/reward-function.ts";
import { runOn } from "../runs/fixtures.ts";
import { oracle } from "./oracle.ts";
import { expectClose, host, newPath, tinyModel } from "./tiny-models.ts";

const ask = oracle("grpo_oracle.py");

const PROMPTS = ["the sea is", "Name a colour.", "2 + 2?", "is the grass blue in the sun and the sea green?"];

test.each<[string, "all weights" | "LoRA", TrainOptions]>([
  ["llama", "all weights", {}],
  ["llama", "LoRA", { beta: 0.5 }],
  ["llama", "LoRA", { lossType: "grpo" }],
  ["llama", "all weights", { lossType: "grpo", beta: 0.5 }],
  ["llama", "all weights", { lossType: "dr_grpo", scaleRewards: "none" }],
  ["gemma3", "LoRA", { lossType: "dr_grpo", beta: 0.5 }],
  ["llama", "all weights", { beta: 0.5, numIterations: 2, epsilon: 0.1, epsilonHigh: 0.15 }],
])("GRPO of %s, on %s with %o, follows TRL", async (family, tuning, given) => {
  const model = await tinyModel(ask, family);
  const adapter = tuning === "LoRA" ? newPath() : undefined;
  if (adapter) await ask("write_adapter", adapter, model, { r: 4, target_modules: "all-linear" }, false);
  // The rewards of the row with level 0 are all equal.
  const trainData = PROMPTS.map((content, level) => ({
    prompt: adapter ? [{ role: "user", content }] : content,
    level,
  }));
  const options = {
    ...{ task: "grpo", model, adapter, trainData, shuffle: false, batchSize: 2, gradAccum: 2, maxSteps: 3 },
    ...{ numGenerations: 4, maxCompletionLength: 40, temperature: 1.3, numIterations: 1, logEvery: 1, tune: "off" },
    ...{ lr: adapter ? 1e-2 : 1e-3, schedule: "constant", weightDecay: 0, adamBeta1: 0 },
    // The last gradients must be taken at the same weights, and a small epsilon magnifies the rounding of earlier ones.
    adamEps: 1e-4,
    ...given,
  } satisfies TrainOptions;
  const sampled: number[][] = [];
  const reward: Reward = ({ completionIds, row }) => {
    sampled.push(completionIds);
    return (row.level as number) * (completionIds.reduce((sum, id) => sum + id) % 5);
  };
  const { all, column } = await runOn(host, { ...options, reward, out: newPath() });
  expect(new Set(sampled.map(({ length }) => length)).size).toBeGreaterThan(1);

  const completions = [0, 16, 32].map((first) => sampled.slice(first, first + 16));
  type Result = { updates: Record<string, number>[]; gaps: number[] };
  const { updates, gaps } = await ask<Result>("train", options, completions, all("checkpoint").at(-1)?.path);
  // TRL logs each update, and the rewards with the first on a rollout. We log a step's last update.
  const theirs = (name: string, update: number) =>
    updates.filter((_, index) => index % options.numIterations === update).map((metrics) => metrics[name]);
  for (const name of ["loss", "grad_norm", ...(given.beta ? ["kl"] : [])])
    expectClose(name, column(name), theirs(name, options.numIterations - 1));
  for (const name of ["reward", "frac_reward_zero_std", "completions/mean_length"])
    expectClose(name, column(name), theirs(name, 0));
  expectClose("gradients, relative to the largest", gaps, Array(gaps.length).fill(0));
  if (given.beta) expect(column("kl")[2]).toBeGreaterThan(1e-3);
  if (given.numIterations) expect(column("clip_ratio/region_mean")[2]).toBeGreaterThan(0.05);
});
