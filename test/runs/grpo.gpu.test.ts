// GRPO as a run. Its losses are compared with TRL's in test/parity/grpo.test.ts.

import { expect, test, vi } from "vitest";
import { byteTokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import type { Host } from "../../src/host.ts";
import type { TrainOptions } from "../../src/runs/config/config.ts";
import type { Reward } from "../../src/runs/config/reward-function.ts";
import { advantagesOf } from "../../src/trainers/tasks/grpo.ts";
import { from } from "../support/tiers.ts";
import { bytesOf, largestGap, memoryHost, runOn } from "./fixtures.ts";
import { runOnRanks } from "./in-one-process.ts";

const ROWS = ["a", "bb", "ccc", "dddd", "eeeee"].map((prompt, level) => ({ prompt, answer: "x", level }));
/** The share of a completion's ids that lie in the lower half of the bytes. */
const lowIds: Reward = ({ completionIds }) => completionIds.filter((id) => id < 128).length / completionIds.length;

const JOB: TrainOptions = {
  ...{ task: "grpo", model: "speck.json", trainData: ROWS, out: "run", reward: lowIds },
  ...{ numGenerations: 4, maxCompletionLength: 4, batchSize: 2, maxSteps: 4, lr: 1e-2, logEvery: 1, tune: "off" },
};

const samplesOf = ({ all }: Awaited<ReturnType<typeof runOn>>) => all("completions").flatMap(({ groups }) => groups);
const weightsOf = ({ store }: Host) => bytesOf(store, "run/final/model.safetensors");

test("advantages are relative to the group, and equal rewards have none", () => {
  expect(advantagesOf([0, 1, 5], "none")).toEqual([-2, -1, 3]);
  expect(advantagesOf([0, 2], "group")[1]).toBeCloseTo(1 / (Math.SQRT2 + 1e-4), 12);
  expect(advantagesOf([0.1, 0.1, 0.1], "group")).toEqual([0, 0, 0]);
});

test("the reward rises, and rewards, lengths and completions are logged", async () => {
  const job = { ...JOB, maxSteps: 20, numGenerations: 32, lr: 5e-2, valData: [{ prompt: "f" }, { prompt: "gg" }] };
  const run = await runOn(await memoryHost(), job);
  const rewards = run.column("reward");
  expect(rewards[0]).toBeLessThan(0.7);
  expect(run.end.metrics?.eval_reward).toBeGreaterThan(0.85);
  expect(run.column("completions/mean_length")[0]).toBeCloseTo(4, 0);
  expect(run.column("rollout_share").every((share) => share > 0 && share < 1)).toBe(true);
  const logged = run.all("completions")[0].groups.flatMap(({ completions }) => completions.map(({ reward }) => reward));
  expect(logged.reduce((sum, reward) => sum + reward) / 64).toBeCloseTo(rewards[0], 6);
});

test("a reward gets the row, and ids that end with the stop token if one was drawn", async () => {
  const reward = vi.fn<Reward>(async ({ completionIds }) => completionIds.length);
  await runOn(await memoryHost(), { ...JOB, reward, numGenerations: 16, maxCompletionLength: 24, maxSteps: 2 });
  const samples = reward.mock.calls.map(([sample]) => sample);
  expect(samples).toHaveLength(64);
  for (const { prompt, row } of samples) expect(row).toEqual(ROWS.find((each) => each.prompt === prompt));
  const stopped = samples.filter(({ completionIds }) => completionIds.length < 24);
  expect(new Set(stopped.map(({ completionIds }) => completionIds.at(-1)))).toEqual(new Set([byteTokenizer().eosId]));
  for (const { completion } of stopped) expect(completion).not.toContain("<|endoftext|>");
});

test.each<[string, TrainOptions]>([
  ["the defaults", {}],
  ["a KL term and two iterations", { beta: 0.1, numIterations: 2 }],
])("with %s, a resumed run has the same bytes", async (_, given) => {
  const [whole, halted] = [await memoryHost(), await memoryHost()];
  const expected = samplesOf(await runOn(whole, { ...JOB, ...given }));
  const first = await runOn(halted, { ...JOB, ...given }, 2);
  const second = await runOn(halted, { ...JOB, ...given });
  expect([...samplesOf(first), ...samplesOf(second)]).toEqual(expected);
  expect(await weightsOf(halted)).toEqual(await weightsOf(whole));
});

test.runIf(from("ci")).each([
  [2, 0],
  [3, 1],
  [2, 2],
])(
  "%i ranks at ZeRO stage %i score the same samples as one rank, and resume to the same bytes",
  async (ranks, zero) => {
    async function scored(train: (options: TrainOptions) => ReturnType<typeof runOn>) {
      const reward = vi.fn(lowIds);
      const { column } = await train({ ...JOB, reward, beta: 0.1, batchSize: 1 });
      const samples = reward.mock.calls.map(([{ prompt, completionIds }]) => `${prompt} ${completionIds}`).sort();
      return { samples, values: ["loss", "kl", "reward", "grad_norm"].flatMap(column) };
    }
    const [single, whole, halted] = [await memoryHost(), await memoryHost(), await memoryHost()];
    const expected = await scored((options) => runOn(single, { ...options, gradAccum: ranks }));
    const actual = await scored((options) => runOnRanks(whole, ranks, { ...options, zero }));
    expect(actual.samples).toEqual(expected.samples);
    expect(largestGap(actual.values, expected.values)).toBeLessThan(1e-4);

    for (const stopAt of [2, undefined])
      await runOnRanks(halted, ranks, { ...JOB, beta: 0.1, batchSize: 1, zero }, { stopAt });
    expect(await weightsOf(halted)).toEqual(await weightsOf(whole));
  },
);

test.each<[string, () => unknown]>([
  ["failed: no such test", () => Promise.reject(new Error("no such test"))],
  ["must be a finite number, not NaN", () => Number.NaN],
  ["must be a finite number, not undefined", () => {}],
  ['must be a finite number, not "1"', () => "1"],
])("a reward that %s stops the run, names the row, and loses no step", async (problem, wrong) => {
  const host = await memoryHost({ "rows.jsonl": ROWS.map((row) => JSON.stringify(row)).join("\n") });
  const job = { ...JOB, trainData: "rows.jsonl", shuffle: false };
  const reward = ((sample) => (sample.prompt === "eeeee" ? wrong() : lowIds(sample))) as Reward;
  await expect(runOn(host, { ...job, reward })).rejects.toThrow(`rows.jsonl, line 5: the reward ${problem}`);
  expect((await runOn(host, job)).all("step").map(({ step }) => step)).toEqual([3, 4]);
});

test("the exact reward compares a completion with the row's answer", async () => {
  const job = { ...JOB, reward: "exact", shuffle: false, maxSteps: 1, maxCompletionLength: 1, temperature: 1e-4 };
  const host = await memoryHost();
  const [first, second] = samplesOf(await runOn(host, job)).map(({ completions }) => completions[0]);
  expect([first.reward, second.reward]).toEqual([0, 0]);
  const trainData = [{ prompt: "a", answer: ` ${first.text}\n` }, ROWS[1]];
  expect((await runOn(host, { ...job, trainData, out: "other" })).column("reward")).toEqual([0.5]);
});

test.each<[TrainOptions, string]>([
  [{ reward: undefined }, "grpo needs `reward`"],
  [{ reward: "exact", trainData: [{ prompt: "a" }] }, "the row has no answer"],
  [{ reward: "score.mjs" }, 'In a page, `reward` is "exact" or a function'],
  [{ numGenerations: 1 }, "numGenerations"],
  [{ temperature: 0 }, "temperature"],
  [{ lossType: "sigmoid" }, "dapo"],
])("%o is refused before training", async (given, message) => {
  await expect(runOn(await memoryHost(), { ...JOB, ...given })).rejects.toThrow(message);
});

test("ZeRO 3 is refused", async () => {
  await expect(runOnRanks(await memoryHost(), 2, { ...JOB, zero: 3 })).rejects.toThrow("Use `zero: 2`");
});
