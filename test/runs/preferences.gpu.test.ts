// KTO, SimPO, ORPO and `refModel` in runs. test/parity/trl.test.ts checks their losses.

import { describe, expect, test, vi } from "vitest";
import { CausalLM } from "../../src/hf/causal-lm.ts";
import type { Host } from "../../src/host.ts";
import { keyOf } from "../../src/io/memory-store.ts";
import { openZip } from "../../src/io/zip.ts";
import { resolveConfig, type TrainOptions } from "../../src/runs/config/config.ts";
import { givenOptions } from "../../src/runs/config/options.ts";
import { RUN_SCHEMA } from "../../src/runs/config/schema.ts";
import { planOn, planWithoutData } from "../../src/runs/plan.ts";
import { openArchive, packRun, unpackRun } from "../../src/runs/portable/archive.ts";
import { makeTrainer } from "../../src/runs/setup.ts";
import { partnersOf } from "../../src/runs/text/mismatches.ts";
import { openText } from "../../src/runs/text/open.ts";
import { from } from "../support/tiers.ts";
import { BASE, bytesOf, largestGap, memoryHost, metricsOf, runOn, SPECK, sharedDevice } from "./fixtures.ts";
import { runOnRanks } from "./in-one-process.ts";

const PROMPTS = ["One", "Two?", "3", "Four and", "Five", "Six", "7!"];
/** With six rows a step, an epoch's second step has one. */
const VOTES = PROMPTS.map((prompt, row) => ({ prompt, completion: row % 3 ? " yes" : " NO", label: row % 3 > 0 }));
const PAIRS = PROMPTS.map((prompt, row) => ({ prompt, chosen: " yes!!".slice(0, 3 + (row % 3)), rejected: " NO" }));

const COMMON: TrainOptions = { ...BASE, model: "base", seqLen: 32, maxSteps: 4, adamEps: 1e-6, batchSize: 6 };
const KTO: TrainOptions = { ...COMMON, task: "kto", trainData: "votes.jsonl", valData: VOTES.slice(0, 5) };
const DPO: TrainOptions = { ...COMMON, task: "dpo", trainData: "pairs.jsonl" };

/** Two briefly trained models: base/, and other/, which is a layer deeper. */
async function withModels(): Promise<Host> {
  const lines = (rows: object[]): string => rows.map((row) => JSON.stringify(row)).join("\n");
  const deeper = JSON.stringify({ ...SPECK, num_hidden_layers: 3 });
  const host = await memoryHost({ "votes.jsonl": lines(VOTES), "pairs.jsonl": lines(PAIRS), "deeper.json": deeper });
  for (const [name, model] of Object.entries({ base: "speck.json", other: "deeper.json" })) {
    await runOn(host, { ...BASE, model, maxSteps: 1, out: `${name}-run` });
    await host.store.rename(`${name}-run/final`, name);
  }
  return { ...host, absolute: keyOf };
}

async function expectSameMetrics({ store }: Host, run: string, expected: string): Promise<void> {
  const [ours, theirs] = await Promise.all(
    [run, expected].map(async (each) => (await metricsOf(store, each)).flatMap(Object.values).filter(Number.isFinite)),
  );
  expect(largestGap(ours, theirs), run).toBeLessThan(1e-4);
}

async function expectSameBytes({ store }: Host, run: string, expected: string): Promise<void> {
  for (const file of ["final/model.safetensors", "checkpoint-0000004/optimizer.safetensors"])
    expect((await bytesOf(store, `${run}/${file}`)).equals(await bytesOf(store, `${expected}/${file}`))).toBe(true);
  expect(await metricsOf(store, run)).toEqual(await metricsOf(store, expected));
}

describe("KTO", () => {
  test("a row's partner is the one before it in its batch, and never itself", () => {
    expect([...partnersOf(Uint32Array.of(4, 0, 2, 1, 5, 3, 6), 3)]).toEqual([4, 3, 0, 5, 2, 1, 3]);
    expect([...partnersOf(Uint32Array.of(0, 1, 2), 1)]).toEqual([2, 0, 1]);
  });

  test("it resumes to the same bytes, and its baseline is the same however a step is divided", async () => {
    const host = await withModels();
    const { column } = await runOn(host, { ...KTO, out: "whole" });
    expect([column("loss")[0], column("kl")[0]]).toEqual([0.5, 0]);
    expect(column("kl")[2]).toBeGreaterThan(0.1);
    // The step of one row has only one label.
    expect([column("rewards/margins")[1], column("rewards/margins")[2] > 0]).toEqual([undefined, true]);

    for (const stopAt of [1, 3, undefined]) await runOn(host, KTO, stopAt);
    await expectSameBytes(host, "run", "whole");
    await runOn(host, { ...KTO, batchSize: 1, gradAccum: 6, out: "accumulated" });
    await runOnRanks(host, 3, { ...KTO, batchSize: 2, zero: 3, out: "sharded" });
    await runOnRanks(host, 2, { ...KTO, batchSize: 1, gradAccum: 3, out: "moved" }, { stopAt: 2 });
    await runOn(host, { ...KTO, out: "moved" });
    for (const run of ["accumulated", "sharded", "moved"]) await expectSameMetrics(host, run, "whole");
  });

  test("it trains on a single row, plans without data, and names its metrics", async () => {
    const host = await withModels();
    const { column } = await runOn(host, { ...KTO, trainData: [VOTES[1]], valData: undefined });
    expect(column("kl")).toEqual([0, 0, 0, 0]);
    expect(column("loss")[3]).toBeLessThan(0.5);
    expect((await planWithoutData(host, { task: "kto", model: "base" })).gpuBytes).toBeGreaterThan(0);
    const plan = (bestMetric: string) => planOn(host, { ...KTO, bestMetric, out: "new" });
    await plan("eval_rewards/margins");
    await expect(plan("eval_share")).rejects.toThrow("must be one of");
  });
});

test.each(["simpo", "orpo"] as const)("%s keeps no reference, and is the same on several ranks", async (lossType) => {
  const host = await withModels();
  await runOn(host, { ...DPO, lossType, out: "whole" });
  await runOnRanks(host, 2, { ...DPO, lossType, batchSize: 1, gradAccum: 3 });
  await expectSameMetrics(host, "run", "whole");
  expect(await host.store.list("run")).not.toContain("reference.safetensors");
});

test.each([DPO, KTO])("without a run folder, $task's reference is the model with its adapter off", async (job) => {
  const host = await withModels();
  await runOn(host, { ...job, loraR: 2, out: "tuned" });
  const tuned = { ...job, adapter: "tuned", maxSteps: 1 };
  const [expected] = (await runOn(host, { ...tuned, refModel: "base" })).column("loss");
  expect(Math.abs(expected - (job === KTO ? 0.5 : Math.LN2))).toBeGreaterThan(1e-3);

  const inputs = await openText(host, resolveConfig(givenOptions(RUN_SCHEMA, tuned)));
  const trainer = makeTrainer(inputs, await sharedDevice());
  await trainer.model.load();
  await inputs.precompute?.(trainer, undefined, {});
  const { loss } = await trainer.metrics(await trainer.step(0, await inputs.loader.read(0)));
  expect(loss).toBeCloseTo(expected, 5);
});

describe("refModel", () => {
  const JOB: TrainOptions = { ...DPO, refModel: "other" };

  test("it is freed before anything of the policy is on the GPU", async () => {
    const host = await withModels();
    const policy = (await sharedDevice()).lend();
    const [loaded, liveBytes]: [CausalLM[], number[]] = [[], []];
    const { load } = CausalLM.prototype;
    const spy = vi.spyOn(CausalLM.prototype, "load").mockImplementation(function (this: CausalLM) {
      loaded.push(this);
      if (this.device === policy) liveBytes.push(policy.memory.live, loaded[0].device.memory.live);
      return load.call(this);
    });
    await runOn({ ...host, openDevice: async () => policy }, JOB).finally(() => spy.mockRestore());
    expect(loaded.map(({ decoder }) => decoder.blocks.length)).toEqual([3, 2]);
    expect(liveBytes).toEqual([0, 0]);
  });

  test("KTO takes it too, sharded over ranks", async () => {
    const [host, job] = [await withModels(), { ...KTO, refModel: "other" }];
    expect((await runOn(host, { ...job, out: "whole" })).column("rewards/chosen")[0]).not.toBe(0);
    await runOnRanks(host, 2, { ...job, batchSize: 3, zero: 3 });
    await expectSameMetrics(host, "run", "whole");
  });

  test("a run keeps its reference, carries it in a zip, and needs it only for new scores", async () => {
    const host = await withModels();
    const { store } = host;
    await runOn(host, { ...JOB, out: "whole" });
    await runOn(host, JOB, 1);
    await runOn(host, { ...JOB, maxSteps: 1, out: "short" });
    await runOn(host, { ...DPO, out: "plain" }, 1);
    for (const changed of [DPO, { ...JOB, refModel: "base" }, { ...JOB, out: "plain" }])
      await expect(runOn(host, changed)).rejects.toThrow("(`refModel`) is another");

    await store.write("short.zip", await packRun(host, "short"));
    await store.remove("other");
    await runOn(host, { resume: "run" });
    await expectSameBytes(host, "run", "whole");
    await expect(runOn(host, { resume: "short", maxSteps: 2 })).rejects.toThrow("`refModel` is gone");
    await unpackRun(store, await openArchive(host, "short.zip", await openZip(await store.open("short.zip"))), "moved");
    await runOn(host, { resume: "moved", maxSteps: 2 });
    const scores = async (run: string) => (await bytesOf(store, `${run}/reference.safetensors`)).subarray(-56);
    expect(await scores("moved")).toEqual(await scores("whole"));
  });

  test.runIf(from("full"))("a LoRA run as the reference travels with its base", async () => {
    const host = await withModels();
    const { store } = host;
    await runOn(host, { ...DPO, model: "other", loraR: 2, out: "tuned" });
    const job = { ...DPO, refModel: "tuned", loraR: 2, quantize: "int8", schedule: "constant" } as const;
    await runOn(host, { ...job, out: "whole" });
    await runOn(host, { ...job, maxSteps: 1 });
    await store.write("run.zip", await packRun(host, "run"));
    for (const folder of ["other", "tuned", "base"]) await store.remove(folder);
    await unpackRun(store, await openArchive(host, "run.zip", await openZip(await store.open("run.zip"))), "moved");
    await runOn(host, { resume: "moved", maxSteps: 4 });
    await expectSameMetrics(host, "moved", "whole");
  });

  test("one that cannot score the rows is refused before anything is written", async () => {
    const host = await withModels();
    await runOn(host, { ...BASE, vocabSize: 260, maxSteps: 1, seqLen: 4, out: "merged" });
    await expect(runOn(host, { ...JOB, refModel: "merged" })).rejects.toThrow("the same token ids");
    await expect(runOn(host, { ...JOB, refModel: "speck.json" })).rejects.toThrow("has no weights");
    await expect(runOn(host, { ...JOB, refModel: "typo" })).rejects.toThrow("typo: no such file");
    expect(await host.store.kind("run")).toBeUndefined();
  });
});
