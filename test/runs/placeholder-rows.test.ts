import { expect, test } from "vitest";
import type { TrainOptions } from "../../src/runs/config/config.ts";
import { planOn, planWithoutData } from "../../src/runs/plan.ts";
import { memoryHost } from "./fixtures.ts";

const JOB = { model: "speck.json", seqLen: 64, batchSize: 2, gradAccum: 3, gpus: 2 };
const LONG = { prompt: "?", completion: "a".repeat(99), chosen: "b".repeat(99), rejected: "c".repeat(99) };
const rowsOf = (...keys: (keyof typeof LONG)[]): object[] =>
  Array(30).fill(Object.fromEntries(keys.map((key) => [key, LONG[key]])));

test.each([
  ["pretrain", [{ text: "a".repeat(2000) }]],
  ["sft", rowsOf("prompt", "completion")],
  ["dpo", rowsOf("prompt", "chosen", "rejected")],
] as const)("%s on placeholder rows is planned as on real rows of full length", async (task, trainData) => {
  const host = await memoryHost();
  const options = { ...JOB, task, valSplit: 0.2, maxSteps: 2 };
  const { gpuBytes, parameters, tokensPerStep, totalTokens } = await planOn(host, { ...options, trainData });
  expect(await planWithoutData(host, options)).toMatchObject({
    ...{ gpuBytes, parameters, tokensPerStep, totalTokens, totalSteps: 2 },
    ...{ rows: null, skippedRows: null, truncatedRows: null, tokens: null, scoredTokens: null },
    notes: expect.arrayContaining([expect.stringContaining("placeholder rows of the full 64 tokens")]),
  });
});

test("says nothing of the length of a run that is counted in epochs", async () => {
  const host = await memoryHost();
  for (const schedule of [{ warmupSteps: 5000 }, { schedule: "noam", warmupRatio: 0.1 }] satisfies TrainOptions[]) {
    const plan = await planWithoutData(host, { ...JOB, task: "pretrain", ...schedule });
    expect(plan).toMatchObject({
      totalSteps: null,
      totalTokens: null,
      notes: [expect.stringContaining("placeholder")],
    });
  }
});

test.each([{ valData: "gone" }, { chatTemplate: "gone" }, { tokenizer: "gone" }, { model: "gone" }])(
  "refuses %j, which is not there",
  async (change) =>
    expect(planWithoutData(await memoryHost(), { ...JOB, task: "sft", ...change })).rejects.toThrow("gone"),
);
