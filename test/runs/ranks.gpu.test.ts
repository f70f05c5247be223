// A run is the same on any number of ranks, at any ZeRO stage.

import { describe, expect, test, vi } from "vitest";
import { Persistent } from "../../src/gpu/storage.ts";
import { readPersistent } from "../../src/gpu/transfer.ts";
import type { Host } from "../../src/host.ts";
import { openSafetensors } from "../../src/io/safetensors.ts";
import { gradientTensors } from "../../src/runs/optimizer-state.ts";
import { planOn } from "../../src/runs/plan.ts";
import { Trainer } from "../../src/trainers/loop.ts";
import { from } from "../support/tiers.ts";
import { BASE, bytesOf, largestGap, memoryHost, metricsOf, runOn, SPECK } from "./fixtures.ts";
import { runOnRanks } from "./in-one-process.ts";
import { JOBS, onRanks } from "./uneven-jobs.ts";

async function resultOf({ store }: Host) {
  const name = (await store.list("run/final")).find((file) => file.endsWith(".safetensors"));
  const file = await openSafetensors(await store.open(`run/final/${name}`));
  const weights = await Promise.all([...file.tensors.keys()].map((key) => file.readFloats(key)));
  const lines = await metricsOf(store);
  const values = lines.flatMap((line) => Object.values<number>(line).filter((value) => value !== undefined));
  return { values, weights: weights.flatMap((tensor) => [...tensor]) };
}

const alone = new Map<string, ReturnType<typeof resultOf>>();

async function expectAsAlone(host: Host, task: string, tolerance = 1e-4): Promise<number> {
  const baseline = async () => {
    const own = await memoryHost();
    await runOn(own, onRanks(task, 1));
    return resultOf(own);
  };
  if (!alone.has(task)) alone.set(task, baseline());
  const [actual, expected] = [await resultOf(host), await (alone.get(task) as ReturnType<typeof resultOf>)];
  expect(largestGap(actual.values, expected.values)).toBeLessThan(tolerance);
  expect(largestGap(actual.weights, expected.weights)).toBeLessThan(tolerance);
  return largestGap(actual.values, expected.values);
}

const LAYOUTS = [[8, 0], [8, 3], ...[2, 3].flatMap((ranks) => [0, 1, 2, 3].map((zero) => [ranks, zero]))];

describe.each(Object.keys(JOBS))("%s", (task) => {
  // Short of the whole matrix, the three tasks share out the layouts.
  const layouts = LAYOUTS.filter((_, at) => from("full") || Object.keys(JOBS)[at % 3] === task).filter(
    ([ranks]) => ranks < 8 || from("ci"),
  );
  test.each(layouts)("on %i ranks at stage %i gives the metrics and weights of one rank", async (ranks, zero) => {
    const host = await memoryHost();
    const { all, devices } = await runOnRanks(host, ranks, { ...onRanks(task, ranks), zero });
    await expectAsAlone(host, task);
    // Fine-tuning also has programs for smaller batches, whose few kilobytes of parameters the plan leaves out.
    if (task === "pretrain") expect(devices[0].memory.peak).toBeLessThanOrEqual(all("start")[0].plan.gpuBytes);
  });

  test.runIf(from("ci"))("stops on one rank's signal, and resumes on other counts at other stages", async () => {
    const host = await memoryHost();
    const first = await runOnRanks(host, 2, { ...onRanks(task, 2), zero: 3 }, { stopAt: 1 });
    expect(first.ranks.map(({ end }) => [end.status, end.step])).toEqual(Array(2).fill(["cancelled", 1]));
    // 24 rows do not divide among 5.
    const second = await runOnRanks(host, 5, { ...onRanks(task, 2), zero: 1 }, { stopAt: 3 });
    expect(second.all("note").map(({ message }) => message)).toContainEqual(
      expect.stringContaining("global batch of 24 rows"),
    );
    await runOn(host, onRanks(task, 1));
    await expectAsAlone(host, task);
  });
});

test.each([0, 1, 2])("at stage %i all ranks hold the same bits", async (zero) => {
  const held = new Map<number, Buffer>();
  const { metrics } = Trainer.prototype;
  const spy = vi.spyOn(Trainer.prototype, "metrics").mockImplementation(async function (this: Trainer, submitted) {
    const blocks = new Set(this.model.module.parameters().map(({ region }) => region.storage));
    const parts = [...blocks]
      .filter((block) => block instanceof Persistent)
      .map(async (block) => {
        const values = new Uint32Array(block.size);
        await readPersistent(block, 0, values);
        return Buffer.from(values.buffer);
      });
    held.set(this.device.ranks.rank, Buffer.concat(await Promise.all(parts)));
    return metrics.call(this, submitted);
  });
  await runOnRanks(await memoryHost(), 3, { ...onRanks("sft", 3), zero, gradDtype: "bf16" }).finally(() =>
    spy.mockRestore(),
  );
  expect(held.get(0)?.length).toBeGreaterThan(20_000);
  expect([1, 2].map((rank) => held.get(rank)?.equals(held.get(0) as Buffer))).toEqual([true, true]);
});

test.each([0, 2])("at stage %i gradients can travel as bf16", async (zero) => {
  const host = await memoryHost();
  const { calls } = await runOnRanks(host, 3, { ...onRanks("pretrain", 3), zero, gradDtype: "bf16" });
  expect(calls.filter((call) => call.startsWith("reduceScatter"))).toEqual([]);
  expect(await expectAsAlone(host, "pretrain", 2e-2)).toBeGreaterThan(1e-6);
});

test.each([0, 1])("at stage %i gradients travel once a step, and set out while backward runs", async (zero) => {
  const sent = async (gradAccum: number) => {
    const { calls } = await runOnRanks(await memoryHost(), 2, { ...JOBS.pretrain, batchSize: 2, gradAccum, zero });
    return calls.filter((call) => /^(allReduce|reduceScatter)/.test(call));
  };
  const spy = vi.spyOn(Trainer.prototype, "programs");
  expect(await sent(3)).toEqual(await sent(1));
  const [{ plan }] = spy.mock.results[0].value as ReturnType<Trainer["programs"]>;
  spy.mockRestore();
  // Each of the buckets sets out by itself, except that the vectors go right after the embedding.
  expect(plan.exchanges.length).toBeGreaterThanOrEqual(8);
  expect(new Set(plan.exchanges.map(({ after }) => after)).size).toBe(plan.exchanges.length - 1);
  expect(plan.exchanges[0].after).toBeLessThan(0.6 * plan.dispatches.length);
});

test.each([0, 3])("at stage %i a resumed run has the unbroken run's bytes, and `loadBest` works", async (zero) => {
  const options = { ...onRanks("sft", 2), zero, loadBest: true, lr: 0.3 };
  const [whole, broken] = [await memoryHost(), await memoryHost()];
  await runOnRanks(whole, 2, options);
  await runOnRanks(broken, 2, options, { stopAt: 3 });
  await runOnRanks(broken, 2, options);
  for (const file of ["checkpoint-0000004/optimizer.safetensors", "final/model.safetensors"])
    expect(await bytesOf(broken.store, `run/${file}`)).toEqual(await bytesOf(whole.store, `run/${file}`));
});

test.each([0, 2])("at stage %i a gradient that is not finite on one rank skips the step on all", async (zero) => {
  const { step } = Trainer.prototype;
  const spy = vi.spyOn(Trainer.prototype, "step").mockImplementation(async function (this: Trainer, done, rows) {
    const piece = gradientTensors(this)[0].pieces[0];
    if (done === 1 && this.device.ranks.rank === 1) await piece.write(new Float32Array(piece.size).fill(Number.NaN));
    return step.call(this, done, rows);
  });
  const { ranks } = await runOnRanks(await memoryHost(), 2, { ...onRanks("pretrain", 2), zero }).finally(() =>
    spy.mockRestore(),
  );
  for (const { column } of ranks) {
    expect(column("skipped_steps")).toEqual([undefined, 1, 1, 1]);
    expect(column("loss").every(Number.isFinite)).toBe(true);
  }
});

test("a fault on one rank fails all, and names that rank", async () => {
  const host = await memoryHost();
  const failure = (hostOf: (rank: number) => Partial<Host>) =>
    runOnRanks(host, 3, { ...BASE, zero: 3 }, { hostOf }).catch((error) => error.errors.map(String));
  const { store: other } = await memoryHost({ "text.txt": "Quite another text, of enough length." });
  expect(await failure((rank) => (rank === 2 ? { store: other } : {}))).toEqual(
    Array(3).fill(expect.stringMatching(/InputError: Rank 2 has other data/)),
  );
  await other.remove("text.txt");
  expect(await failure((rank) => (rank === 1 ? { store: other } : {}))).toEqual(
    Array(3).fill(expect.stringMatching(/InputError: On rank 1: text.txt: no such/)),
  );
  expect(await host.store.kind("run")).toBeUndefined();

  const write = host.store.write.bind(host.store);
  vi.spyOn(host.store, "write").mockImplementation((path, content) =>
    path.endsWith("optimizer.safetensors") ? Promise.reject(new Error("The disk is full.")) : write(path, content),
  );
  expect(await failure(() => ({}))).toEqual(Array(3).fill(expect.stringContaining("The disk is full.")));
});

test.runIf(from("full"))(
  "on 4 ranks and 12 layers, ZeRO 3 takes at most 40% of stage 0's memory, as planned",
  async () => {
    const config = { ...SPECK, hidden_size: 192, intermediate_size: 512, num_hidden_layers: 12 };
    const peaks: number[] = [];
    for (const zero of [0, 3]) {
      const host = await memoryHost({ "speck.json": JSON.stringify(config) });
      // With so few tokens and checkpointing at both stages, activations are next to nothing. They are counted too.
      const options = { ...BASE, batchSize: 1, maxSteps: 1, gradCheckpoint: true, zero };
      const { gpuBytes } = await planOn(host, { ...options, gpus: 4 });
      const { devices } = await runOnRanks(host, 4, options);
      peaks.push(Math.max(...devices.map(({ memory }) => memory.peak)));
      expect(peaks.at(-1)).toBeLessThanOrEqual(gpuBytes);
      expect(peaks.at(-1)).toBeGreaterThan(0.95 * gpuBytes);
    }
    expect(peaks[1] / peaks[0]).toBeLessThan(0.4);
  },
);
