// A user's task on a pretrained model.

import { expect, test } from "vitest";
import example from "../../examples/preference-loss.mjs";
import { tensor } from "../../src/index.ts";
import type { Packed } from "../../src/models/packing.ts";
import { fromPretrainedOn } from "../../src/pretrained.ts";
import type { RunOptions } from "../../src/runs/built-in.ts";
import type { PretrainedTask } from "../../src/runs/custom/definition.ts";
import { customTask } from "../../src/runs/custom/open.ts";
import { planOn, rowOn } from "../../src/runs/plan.ts";
import { hostWithBase, PAIRS, writeBase } from "../inference/pretrained-fixture.ts";
import { bytesOf, largestGap, runOn, sharedDevice } from "./fixtures.ts";
import { runOnRanks } from "./in-one-process.ts";

const SETTINGS = { out: "run", loraR: 2, batchSize: 2, lr: 0.02, maxSteps: 4, logEvery: 1, tune: "off" } as const;
const ADAPTER = "final/adapter_model.safetensors";

const DPO: PretrainedTask<Record<string, Uint32Array>, Packed> = {
  model: "base",
  data: "pairs",
  batch: (_, pairs, { model }) =>
    model.pack(pairs.map(({ prompt, chosen, rejected }) => ({ prompt, answers: [chosen, rejected] }))),
  loss(model, batch) {
    const ratios = model.answerLogProbs(batch).sub(model.withoutAdapter(() => model.answerLogProbs(batch)));
    const [chosen, rejected] = [0, 1].map((side) => ratios.reshape([-1, 2]).slice(side, side + 1, 1));
    return chosen.sub(rejected).mul(0.1).logSigmoid().neg().sum();
  },
};

const job = (task: object = {}, options: RunOptions = {}): RunOptions => ({
  task: customTask({ ...DPO, ...task }, "task.mjs"),
  trainData: PAIRS,
  selfTest: false,
  ...SETTINGS,
  ...options,
});

test("DPO, written by a user, trains as the built-in one, resumes to the same bytes, and exports its adapter", async () => {
  const host = await hostWithBase();
  const builtIn = await runOn(host, job({}, { task: "dpo", model: "base", out: "built-in" }));
  const losses = (await runOn(host, job())).column("loss");
  expect(losses[3]).toBeLessThan(Math.LN2 - 0.01);
  expect(largestGap(losses, builtIn.column("loss"))).toBeLessThan(1e-5);

  expect((await runOn(host, job({}, { out: "cut" }), 2)).end).toMatchObject({ status: "cancelled", step: 2 });
  const otherLoss: typeof DPO.loss = (model, batch) => model.answerLogProbs(batch).sum();
  await expect(runOn(host, job({ loss: otherLoss }, { out: "cut" }))).rejects.toThrow("has another model or loss");
  await runOn(host, { task: job().task, resume: "cut", trainData: PAIRS, selfTest: false });
  expect(await bytesOf(host.store, `cut/${ADAPTER}`)).toEqual(await bytesOf(host.store, `run/${ADAPTER}`));

  const scores = async (run: string) => {
    const model = await fromPretrainedOn(host, await sharedDevice(), run);
    return model.answerLogProbs(model.pack([{ prompt: [51], answers: [[32, 121]] }])).read();
  };
  expect(largestGap(await scores("run"), await scores("built-in"))).toBeLessThan(1e-3);

  for (const zero of [2, 3]) {
    const ranks = await runOnRanks(host, 2, job({}, { out: `zero${zero}`, zero, batchSize: 1 }));
    expect(largestGap(ranks.column("loss"), losses)).toBeLessThan(1e-5);
  }
});

test("the example's loss is DPO-Positive, and the run's model overrides its own", async () => {
  const host = await hostWithBase();
  const options = { model: "base", chat: false, batchSize: 4, schedule: "constant", lr: 0.05, maxSteps: 2 } as const;
  const { column } = await runOn(host, job(example, { ...options, saveEvery: 1 }));
  // The second step's loss is that of the first checkpoint.
  const model = await fromPretrainedOn(host, await sharedDevice(), "run/checkpoint-0000001");
  const { encode } = model.tokenizer;
  const rows = PAIRS.map(({ prompt, chosen, rejected }) => ({
    prompt: encode(prompt),
    answers: [chosen, rejected].map((text) => [...encode(text), 255]),
  }));
  const batch = model.pack(rows);
  const ratios = await model
    .answerLogProbs(batch)
    .sub(model.withoutAdapter(() => model.answerLogProbs(batch)))
    .read();
  const losses = PAIRS.map((_, i) => {
    const [chosen, rejected] = ratios.slice(2 * i);
    return Math.log1p(Math.exp(-0.3 * (chosen - rejected - 50 * Math.max(0, -chosen))));
  });
  expect(
    ratios.some((ratio, i) => i % 2 === 0 && ratio < 0),
    "No chosen answer is penalized.",
  ).toBe(true);
  expect(largestGap(column("loss"), [Math.LN2, losses.reduce((a, b) => a + b) / 4])).toBeLessThan(1e-4);
});

test("a task with its own rows and a rollout raises its reward, and saves a whole model", async () => {
  type Row = { prompt: number[]; samples?: number[][] };
  const reward = ([id]: number[]): number => Number(id < 128);
  const samplesOf = ({ samples = Array(16).fill([0]) }: Row): number[][] => samples;
  const task: PretrainedTask<Row, { packed: Packed; rewards: ReturnType<typeof tensor> }> = {
    model: "base",
    data: ({ tokenizer, trainData }) => ({ train: trainData.map((text) => ({ prompt: tokenizer.encode(text) })) }),
    async rollout(model, rows, keys) {
      const groups = await model.sampleGroups(
        rows.map(({ prompt }) => prompt),
        { keys, count: 16, maxNewTokens: 1 },
      );
      return rows.map((row, i) => ({ ...row, samples: groups[i] }));
    },
    batch: (device, rows, { model }) => ({
      packed: model.pack(rows.map((row) => ({ prompt: row.prompt, answers: samplesOf(row) }))),
      rewards: tensor(device, rows.flatMap(samplesOf).map(reward)),
    }),
    loss: (model, { packed, rewards }) => ({
      loss: model.answerLogProbs(packed).mul(rewards.sub(0.5)).sum().neg(),
      reward: rewards.sum().div(16),
    }),
  };
  const host = await hostWithBase();
  const options = { trainData: ["no file", "nor this"], loraR: 0, maxSteps: 10, lr: 0.05 };
  const rewards = (await runOn(host, job(task, options))).column("reward");
  expect(rewards[9]).toBeGreaterThan(rewards[0] + 0.2);
  expect(await host.store.list("run/final")).toEqual(expect.arrayContaining(["config.json", "model.safetensors"]));
  await expect(planOn(host, job(task, { ...options, zero: 3, gpus: 2 }))).rejects.toThrow("Use `zero: 2`");
  const short = { ...task, rollout: async () => [] };
  await expect(runOn(host, job(short, { ...options, out: "short" }))).rejects.toThrow("one row for each that it gets");
});

test("a mean is refused before anything is written", async () => {
  const host = await hostWithBase();
  const loss: typeof DPO.loss = (model, batch) => model.answerLogProbs(batch).mean();
  await expect(runOn(host, job({ loss }))).rejects.toThrow("loss() gives loss as a mean");
  expect(await host.store.list("run")).toEqual([]);
});

test.each([
  [
    "sequences",
    { prompt: "a", completion: "b" },
    { ids: Uint32Array.of(97, 98, 255), lossMask: Uint8Array.of(0, 1, 1) },
    3,
  ],
  [
    "labelled",
    { prompt: "a", completion: "b", label: false },
    { completion: Uint32Array.of(98, 255), label: false },
    3,
  ],
  ["prompts", { prompt: "a", level: 2 }, { prompt: Uint32Array.of(97), source: { row: { level: 2 } } }, 1],
])("data: %s gives batch() the reader's rows", async (data, row, expected, tokens) => {
  const seen: unknown[] = [];
  const batch: typeof DPO.batch = (_, rows, { model }) => {
    seen.push(...rows);
    return model.pack([{ prompt: [1], answers: [[2], [3]] }]);
  };
  const plan = await planOn(await hostWithBase(), job({ data, batch }, { trainData: [row, row] }));
  expect(plan).toMatchObject({ rows: 2, tokens: 2 * tokens });
  expect(seen[0]).toMatchObject(expected);
});

test("a row can be shown, and `gradCheckpoint` reaches the model without a word from the task", async () => {
  const host = await hostWithBase();
  expect(await rowOn(host, job(), 0)).toContain("One« yes");
  await writeBase(host, "deep", 0, 6);
  const bytes = async (gradCheckpoint?: boolean) =>
    (await planOn(host, job({}, { model: "deep", gradCheckpoint, gpuMemory: 1e-6 }))).gpuBytes;
  expect(await bytes(true)).toBeLessThan(await bytes(false));
  expect(await bytes(), "Left unset, it is turned on when memory is short.").toBe(await bytes(true));
});

test.each<[string, object, RunOptions?]>([
  ['data must be a function or one of sequences, pairs, labelled, prompts, not "pair"', { data: "pair" }],
  ['data "pairs" needs a tokenizer', { model: () => {} }],
  ["task.mjs has nothing to train on", {}, { trainData: undefined }],
  ["`beta` is for the built-in tasks. task.mjs has a loss of its own", {}, { beta: 0.5 }],
  ["`columns` is for the built-in tasks, and for one whose data", { data: () => {} }, { columns: { a: "b" } }],
  ["task.mjs: loss() failed: withoutAdapter needs a model with LoRA", {}, { loraR: 0 }],
  ["`bestMetric` must be one of eval_loss", {}, { bestMetric: "eval_reward" }],
])("%s", async (message, task, options) => {
  const host = await hostWithBase();
  await expect(async () => planOn(host, job(task, options))).rejects.toThrow(message);
});
