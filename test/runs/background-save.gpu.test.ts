// Checkpoints that are written while training goes on.

import { expect, test } from "vitest";
import type { Host } from "../../src/host.ts";
import { checkpointSteps } from "../../src/runs/folder/checkpoints.ts";
import { trainOn } from "../../src/runs/train.ts";
import { BASE, bytesOf, memoryHost, runOn } from "./fixtures.ts";
import { runOnRanks } from "./in-one-process.ts";

const JOB = { ...BASE, maxSteps: 8, saveEvery: 4 };
const FILES = ["model.safetensors", "optimizer.safetensors", "state.json"].map(
  (name) => `run/checkpoint-0000004/${name}`,
);

/** A host on which the weights of step 4 are written only after `before`. */
async function slowHost(before: () => Promise<unknown>): Promise<Host> {
  const host = await memoryHost();
  const write = host.store.write.bind(host.store);
  host.store.write = async (path, content) => {
    if (path.endsWith("checkpoint-0000004/model.safetensors")) await before();
    return write(path, content);
  };
  return host;
}

const sleep = (): Promise<void> => new Promise((resolve) => setTimeout(resolve, 300));

async function expectSameCheckpoint(one: Host, other: Host) {
  for (const file of FILES)
    expect((await bytesOf(one.store, file)).equals(await bytesOf(other.store, file))).toBe(true);
}

test("training goes on during a write, which holds its own step's state and is announced once it is whole", async () => {
  let release = (): void => {};
  const host = await slowHost(() => new Promise<void>((resolve) => (release = resolve)));
  const seen: string[] = [];
  const job = { ...JOB, valData: "same.txt", evalEvery: 5, keepBest: 0 };
  for await (const event of trainOn(host, job)) {
    if (event.type === "checkpoint") expect(await checkpointSteps(host.store, "run")).toContain(event.step);
    if (event.type === "step" || event.type === "checkpoint") seen.push(`${event.type} ${event.step}`);
    if (event.type !== "step" || event.step !== 7) continue;
    expect(await checkpointSteps(host.store, "run")).toEqual([]);
    release();
    await expect.poll(() => checkpointSteps(host.store, "run")).toEqual([4]);
    await sleep();
  }
  expect(seen.slice(5)).toEqual(["step 6", "step 7", "checkpoint 4", "step 8", "checkpoint 8"]);
  const streamed = { ...(await memoryHost()), spareMemory: undefined };
  await runOn(streamed, job);
  await expectSameCheckpoint(host, streamed);
});

test("a model that is too large to hold is written before the next step", async () => {
  const host = { ...(await slowHost(sleep)), spareMemory: () => 1000 };
  for await (const event of trainOn(host, JOB)) {
    if (event.type === "step" && event.step === 5) expect(await checkpointSteps(host.store, "run")).toEqual([4]);
  }
  expect.assertions(1);
});

test("a stop waits for the write, and so does leaving the loop", async () => {
  const [stopped, left] = [await slowHost(sleep), await slowHost(sleep)];
  expect((await runOn(stopped, JOB, 5)).all("checkpoint").map(({ step }) => step)).toEqual([4, 5]);
  for await (const event of trainOn(left, JOB)) if (event.type === "step" && event.step === 5) break;
  for (const { store } of [stopped, left]) expect(await checkpointSteps(store, "run")).toEqual([5, 4]);
});

test.each([1, 2])(
  "a failed write ends a run of %i ranks with its error, and leaves nothing of itself",
  async (size) => {
    const host = await slowHost(() => sleep().then(() => Promise.reject(new Error("disk full"))));
    const { errors } = await runOnRanks(host, size, JOB).catch((error) => error);
    expect(errors.map(String)).toEqual(Array(size).fill(expect.stringContaining("disk full")));
    expect(await host.store.list("run")).toEqual(["metrics.jsonl", "run.json"]);
  },
);

test("under ZeRO 3, the checkpoint is that of a run which waits for it", async () => {
  const [host, streamed] = [await slowHost(sleep), { ...(await memoryHost()), spareMemory: undefined }];
  const { ranks } = await runOnRanks(host, 2, { ...JOB, zero: 3 });
  await runOnRanks(streamed, 2, { ...JOB, zero: 3 });
  for (const { all } of ranks) expect(all("checkpoint").map(({ step }) => step)).toEqual([4, 8]);
  await expectSameCheckpoint(host, streamed);
});
