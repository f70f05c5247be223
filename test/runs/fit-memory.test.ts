import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { ROOT } from "../../scripts/commands.ts";
import { BASELINE, Device } from "../../src/gpu/device.ts";
import { Decoder } from "../../src/models/decoder.ts";
import { resolveConfig, type TrainOptions } from "../../src/runs/config/config.ts";
import { planOn, planWithoutData } from "../../src/runs/plan.ts";
import { openText } from "../../src/runs/text/open.ts";
import { SPOKEN, spokenHost } from "../speech/fixture.ts";
import { from } from "../support/tiers.ts";
import { memoryHost } from "./fixtures.ts";

const GIB = 2 ** 30;
const JOB: TrainOptions = { task: "pretrain", model: "speck.json", seqLen: 1024 };
const host = await memoryHost();
const plan = (options: TrainOptions, device?: Device) => planWithoutData(host, { ...JOB, ...options }, device);
const bytes = async (options: TrainOptions) => (await plan(options)).gpuBytes as number;
/** The size of GPU whose usable share holds this and no more. */
const justFor = async (options: TrainOptions) => ((await bytes(options)) + 1) / 0.9 / GIB;

test.runIf(from("ci"))("LoRA on Qwen3-0.6B, with rows of 1,024 tokens, fits 8 GB by itself", async () => {
  const host = await memoryHost({
    "qwen/config.json": readFileSync(join(ROOT, "bench/models/qwen3-0.6b.json"), "utf8"),
    "qwen/generation_config.json": "{}",
  });
  const { gpuBytes, tokensPerStep, notes } = await planWithoutData(host, { task: "sft", model: "qwen", loraR: 16 });
  expect((gpuBytes as number) / 1e9).toBeCloseTo(6.7, 0);
  expect(tokensPerStep).toBe(8 * 1024);
  expect(notes.join("\n")).toMatch(/To fit 8 GiB .*assumed.*`batchSize: 2` and `gradAccum: 4`.*\nOn a smaller GPU/);
});

test.runIf(from("ci")).each([
  [{}, { batchSize: 4 }],
  [{}, { batchSize: 1 }],
  [{}, { batchSize: 1, gradCheckpoint: true }],
  [{ batchSize: 8 }, { gradCheckpoint: true }],
  [{ valSplit: 0.1 }, { batchSize: 2 }],
])("with %j, a run shrinks no further than to %j", async (given, layout) => {
  const fitted = await plan({ ...given, gpuMemory: await justFor({ ...given, ...layout }) });
  expect(fitted).toMatchObject({ gpuBytes: await bytes({ ...given, ...layout }), tokensPerStep: 8 * 1024 });
});

test("what the user has set stays, even where it does not fit", async () => {
  const given = { batchSize: 8, gradCheckpoint: false };
  const { gpuBytes, notes } = await plan({ ...given, gpuMemory: 1e-3 });
  expect(gpuBytes).toBe(await bytes(given));
  expect(notes.at(-1)).toMatch(/^The run needs .* more than 0.001 GiB of GPU memory/);
});

test.runIf(from("ci"))("long validation rows split only the evaluation", async () => {
  const rows = (length: number) => Array(8).fill({ prompt: "?", completion: "a".repeat(length) });
  const job = { task: "sft", model: "speck.json", trainData: rows(4), valData: rows(2000) } as const;
  const { gpuBytes } = await planOn(host, { ...job, evalBatchSize: 2 });
  const fitted = await planOn(host, { ...job, gpuMemory: (gpuBytes + 1) / 0.9 / GIB });
  expect(fitted.gpuBytes).toBe(gpuBytes);
  expect(fitted.notes.at(-1)).toContain("takes `evalBatchSize: 2`.");
});

test.runIf(from("ci"))("speech is checkpointed, but batch norm keeps it from being split", async () => {
  const [host, job] = [await spokenHost(), { ...SPOKEN, batchSize: undefined }];
  const { gpuBytes } = await planOn(host, { ...job, gradCheckpoint: true });
  const fitted = await planOn(host, { ...job, gpuMemory: 1e-3 });
  expect(fitted.gpuBytes).toBe(gpuBytes);
  expect(fitted.notes.join()).toContain("the run takes `gradCheckpoint`.");
});

test("a micro-batch that the adapter cannot bind is split", async () => {
  const device = () => new Device("a GPU", { ...BASELINE, bindingBytes: 2 ** 20 });
  await expect(plan({ batchSize: 8 }, device())).rejects.toThrow("binds at most");
  expect((await plan({}, device())).notes.at(-1)).toContain("`batchSize: 4`");
});

test("a plan that fits is traced once, besides the one row that names its metrics", async () => {
  const forward = vi.spyOn(Decoder.prototype, "forward");
  await plan({});
  expect(forward).toHaveBeenCalledTimes(2);
  forward.mockRestore();
});

test("pretraining a preset has the usual recipe, unless it is told otherwise", async () => {
  const trainData = [new File(["a".repeat(2000)], "a.txt")];
  const open = async (given: object) =>
    (await openText(host, resolveConfig({ trainData, maxSteps: 500, ...given }))).config;
  const usual = { adamBeta2: 0.95, weightDecay: 0.1, warmupSteps: 50 };
  expect(await open({})).toMatchObject({ ...usual, lr: 2e-3, seqLen: 128 });
  expect(await open({ model: "medium" })).toMatchObject({ ...usual, lr: 6e-4, seqLen: 1024 });
  expect(await open({ maxSteps: 1e6 })).toMatchObject({ warmupSteps: 2000 });
  expect(await open({ warmupSteps: 0, lr: 1e-5 })).toMatchObject({ warmupSteps: 0, lr: 1e-5 });
  expect(await open({ model: "speck.json" })).toMatchObject({ adamBeta2: 0.999, lr: 1e-3, seqLen: 128 });
});
