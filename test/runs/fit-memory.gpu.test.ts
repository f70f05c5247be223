import { expect, test } from "vitest";
import type { TrainOptions } from "../../src/runs/config/config.ts";
import { type RunRecord, readRunRecord, writeRunRecord } from "../../src/runs/folder/run-folder.ts";
import { planOn } from "../../src/runs/plan.ts";
import { BASE, bytesOf, largestGap, memoryHost, runOn, sharedDevice, TEXT } from "./fixtures.ts";
import { runOnRanks } from "./in-one-process.ts";

const host = {
  ...(await memoryHost({ "text.txt": TEXT.repeat(20) })),
  openDevice: async () => (await sharedDevice()).lend(),
};
const JOB: TrainOptions = { ...BASE, batchSize: undefined, seqLen: 32, maxSteps: 3, selfTest: false };
const recordOf = async (run: string) => (await readRunRecord(host.store, run)) as RunRecord;
const weightsOf = (run: string) => bytesOf(host.store, `${run}/final/model.safetensors`);

test("a fitted run learns the same, and keeps its choice when it resumes on a larger GPU", async () => {
  const least = { ...JOB, out: "none", batchSize: 1, gradCheckpoint: true };
  const { gpuBytes } = await planOn(host, least, { device: (await sharedDevice()).lend() });
  const small = { ...host, gpuMemory: async () => gpuBytes };
  const whole = await runOn(host, { ...JOB, out: "whole" });
  const fitted = await runOn(small, { ...JOB, out: "fitted" });
  expect(fitted.all("start")[0].plan.gpuBytes).toBe(gpuBytes);
  expect(fitted.all("note")[0].message).toContain("`batchSize: 1`, `gradAccum: 8` and `gradCheckpoint`");
  expect(largestGap(fitted.column("loss"), whole.column("loss"))).toBeLessThan(1e-4);

  await runOn(small, { ...JOB, out: "cut" }, 1);
  await runOn(host, { ...JOB, out: "cut" }, 2);
  await runOn(host, { resume: "cut", selfTest: false });
  expect((await recordOf("cut")).fit).toEqual({ batch_size: 1, grad_checkpoint: true });
  expect((await weightsOf("cut")).equals(await weightsOf("fitted"))).toBe(true);

  await runOn(host, { ...JOB, out: "moved" }, 1);
  await runOn(small, { resume: "moved", selfTest: false });
  expect((await recordOf("moved")).fit).toEqual({ batch_size: 1, grad_checkpoint: true });
});

test("all ranks choose for the smallest GPU among them", async () => {
  const job = { ...JOB, zero: 2, maxSteps: 1, out: "ranks" };
  const { gpuBytes } = await planOn(host, { ...job, batchSize: 4, gpus: 2 }, { device: (await sharedDevice()).lend() });
  const hostOf = (rank: number) => ({ gpuMemory: async () => (rank === 1 ? gpuBytes / 0.89 : 2 ** 30) });
  const { ranks } = await runOnRanks(host, 2, job, { hostOf });
  for (const { all } of ranks) expect(all("note")[0].message).toContain("`batchSize: 4` and `gradAccum: 2`.");
});

test("a software adapter refuses what exceeds its memory", async ({ skip }) => {
  if (!(await sharedDevice()).capabilities.software) skip();
  const tooSmall = { ...host, gpuMemory: async () => 2 ** 10 };
  await expect(runOn(tooSmall, { ...JOB, out: "refused" })).rejects.toThrow(
    /needs .* GiB, and this software adapter has/,
  );
  expect(await host.store.kind("refused")).toBeUndefined();
});

test("a preset's run from before the recipe goes on with its own settings, under the same command", async () => {
  const command = { model: "nano", trainData: "text.txt", batchSize: 1, maxSteps: 20, logEvery: 1, out: "old" };
  const quick = { ...command, tune: "off", selfTest: false } as const;
  const old = { lr: 1e-3, adamBeta2: 0.999, weightDecay: 0.01, warmupSteps: 0 };
  await runOn(host, { ...quick, ...old }, 1);
  const { fit, config, ...record } = await recordOf("old");
  await writeRunRecord(host.store, "old", {
    ...record,
    release: "0.1.0",
    config: { ...config, warmup_steps: undefined },
  });
  expect((await runOn(host, quick, 2)).all("start")[0].step).toBe(1);
  const now = (await recordOf("old")).config;
  expect(now).toMatchObject({ lr: 1e-3, adam_beta2: 0.999, weight_decay: 0.01 });
  expect(now.warmup_steps).toBeUndefined();
});
