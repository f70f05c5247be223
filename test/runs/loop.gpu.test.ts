import { expect, test, vi } from "vitest";
import { loadModelOn } from "../../src/inference/language-model.ts";
import { asBytes } from "../../src/io/words.ts";
import { readRunRecord } from "../../src/runs/folder/run-folder.ts";
import { planOn } from "../../src/runs/plan.ts";
import { trainOn } from "../../src/runs/train.ts";
import { freshDevice } from "../support/devices.ts";
import { from } from "../support/tiers.ts";
import { BASE, bytesOf, largestGap, memoryHost, runOn, sharedDevice } from "./fixtures.ts";

test("how a step is cut into micro-batches changes neither loss nor gradient, even in an epoch's short step", async () => {
  const cuts = [{ batchSize: 4 }, { batchSize: 2, gradAccum: 2 }, { batchSize: 1, gradAccum: 4, gradCheckpoint: true }];
  const runs = [];
  const hashes = new Set();
  for (const cut of cuts) {
    const host = await memoryHost();
    runs.push(await runOn(host, { ...BASE, epochs: 2, dropout: 0.2, ...cut }));
    hashes.add((await readRunRecord(host.store, "run"))?.graph_hash);
  }
  expect(hashes.size).toBe(1);
  // The second step has one row. Divided by a whole step's tokens, its loss would be a quarter of the first.
  expect(runs[0].column("loss")).toHaveLength(4);
  expect(runs[0].column("loss")[1]).toBeGreaterThan(5);
  for (const run of runs.slice(1)) {
    for (const name of ["loss", "grad_norm"])
      expect(largestGap(run.column(name), runs[0].column(name))).toBeLessThan(1e-5);
  }
  const plain = await runOn(await memoryHost(), { ...BASE, epochs: 2, batchSize: 4 });
  expect(largestGap(plain.column("loss"), runs[0].column("loss"))).toBeGreaterThan(1e-4);
});

test("with `documentMask`, a document's loss does not depend on the one before it", async () => {
  const host = await memoryHost({ "a.txt": "abc<|endoftext|>hello", "b.txt": "xyz<|endoftext|>hello" });
  for (const name of ["a", "b"])
    await host.store.write(`${name}0.txt`, name === "a" ? "abc<|endoftext|>h" : "xyz<|endoftext|>h");
  await runOn(host, { ...BASE, maxSteps: 30 });
  const model = await loadModelOn(host, { model: "run" });
  const helloAfter = async (name: string, documentMask: boolean) => {
    const [whole, start] = [
      await model.evaluate({ valData: `${name}.txt`, documentMask }),
      await model.evaluate({ valData: `${name}0.txt`, documentMask }),
    ];
    return whole.eval_loss * whole.eval_tokens - start.eval_loss * start.eval_tokens;
  };
  expect(await helloAfter("a", true)).toBeCloseTo(await helloAfter("b", true), 4);
  expect(await helloAfter("a", false)).not.toBeCloseTo(await helloAfter("b", false), 3);
});

test("it stops when evaluation stops improving, keeps the best checkpoint, and exports that one", async () => {
  const host = await memoryHost({ "val.txt": "The quick #%&@ 0123456789 fox" });
  const options = { valData: "val.txt", evalEvery: 3, saveEvery: 100, keepLast: 1, patience: 2, loadBest: true };
  const { all, end } = await runOn(host, { ...BASE, ...options, maxSteps: 300, schedule: "constant" });
  const best = all("eval").reduce((a, b) => (b.metrics.eval_loss < a.metrics.eval_loss ? b : a));
  expect(end).toMatchObject({ status: "stopped-early", step: best.step + 6, metrics: best.metrics });
  const kept = (await host.store.list("run")).filter((name) => name.startsWith("checkpoint"));
  expect(kept.map((name) => Number(name.slice(11)))).toEqual([best.step, end.step]);
  expect(await bytesOf(host.store, "run/final/model.safetensors")).toEqual(
    await bytesOf(host.store, `run/${kept[0]}/model.safetensors`),
  );
  const exported = await (await loadModelOn(host, { model: "run" })).evaluate({ valData: "val.txt" });
  expect(exported.eval_tokens).toBe(28); // All but the first, although no whole number of windows holds them.
  expect(exported.eval_loss).toBeCloseTo(best.metrics.eval_loss, 5);
});

test("a share of the run sets the steps between evaluations and checkpoints", async () => {
  const host = await memoryHost();
  const options = { valData: "same.txt", evalEvery: 0.5, saveEvery: 0.3, keepLast: 9, keepBest: 0 };
  const { all } = await runOn(host, { ...BASE, ...options, maxSteps: 5 });
  expect(all("eval").map(({ step }) => step)).toEqual([3, 5]);
  const kept = (await host.store.list("run")).filter((name) => name.startsWith("checkpoint"));
  expect(kept.map((name) => Number(name.slice(11)))).toEqual([2, 4, 5]);
});

test("it reads from the GPU only when it logs, and a steady step makes no buffer", async () => {
  const device = await sharedDevice();
  for (const gradAccum of [1, 3]) {
    const [reads, buffers] = [vi.spyOn(GPUBuffer.prototype, "mapAsync"), vi.spyOn(device, "createBuffer")];
    for await (const event of trainOn(await memoryHost(), {
      ...BASE,
      batchSize: 1,
      gradAccum,
      maxSteps: 21,
      logEvery: 10,
    })) {
      if (event.type === "step" && event.step === 1) for (const spy of [reads, buffers]) spy.mockClear();
      if (event.type !== "step" || event.step !== 20) continue;
      expect([reads.mock.calls.length, buffers.mock.calls.length]).toEqual([2, 0]);
    }
    vi.restoreAllMocks();
  }
  expect.assertions(2);
});

test.runIf(from("ci"))(
  "the plan is the memory that a run takes, and a lost device fails the run without saving",
  async () => {
    // A dry run has no adapter, and plans a card's variants.
    const device = await freshDevice({ kernels: "gpu" });
    const host = { ...(await memoryHost()), openDevice: async () => device };
    const options = { ...BASE, maxSteps: 9, saveEvery: 2, valData: "same.txt", evalEvery: 2, keepBest: 0 };
    const { gpuBytes } = await planOn(host, options);
    const run = async () => {
      for await (const event of trainOn(host, options))
        if (event.type === "step" && event.step === 3) device.raw.destroy();
    };
    await expect(run()).rejects.toMatchObject({ reason: "lost", message: expect.stringMatching(/device was lost/) });
    expect(device.memory.peak).toBe(gpuBytes);
    expect(await host.store.list("run")).toEqual(["checkpoint-0000002", "metrics.jsonl", "run.json"]);
  },
);

test("a token file needs no tokenizer, and sets a fresh model's vocabulary", async () => {
  const ids = Uint32Array.from({ length: 41 }, (_, i) => [0, 65_535, 65_536, 70_000][i % 4]);
  const host = await memoryHost({ "ids.bin": asBytes(ids) });
  const options = { ...BASE, trainData: "ids.bin", tokenDtype: "u32", maxSteps: 2 } as const;
  await expect(planOn(host, { ...options, vocabSize: 70_000 })).rejects.toThrow("id 70000 is outside");
  const { column } = await runOn(host, options);
  expect(column("loss")[0]).toBeCloseTo(Math.log(70_001), 0);
  expect(await host.store.list("run/final")).toEqual([
    "README.md",
    "config.json",
    "generation_config.json",
    "model.safetensors",
  ]);
});

test("the evaluation before step 1 is the first model's, outlasts a resume, and decides nothing", async () => {
  const host = await memoryHost();
  await runOn(host, { ...BASE, out: "first", maxSteps: 4 });
  const expected = await (await loadModelOn(host, { model: "first" })).evaluate({ valData: "same.txt", batchSize: 2 });
  // This rate ruins the model, so no later evaluation is as good.
  const job = { ...BASE, model: "first", maxSteps: 2, lr: 1 };
  const judged = { ...job, valData: "same.txt", evalEvery: 1, loadBest: true, patience: 1 };
  const stopped = await runOn(host, judged, 1);
  const [{ metrics }] = stopped.all("initial-eval");
  expect(metrics.eval_loss).toBeCloseTo(expected.eval_loss, 5);

  const resumed = await runOn(host, judged);
  expect(resumed.all("initial-eval")).toEqual([]);
  expect(resumed.end).toMatchObject({ step: 2, initialMetrics: metrics });
  expect(resumed.end.metrics?.eval_loss).toBeGreaterThan(metrics.eval_loss);
  expect((await runOn(host, judged)).end).toMatchObject({ status: "already-finished", initialMetrics: metrics });

  expect((await runOn(host, { ...job, out: "blind" })).end.initialMetrics).toBeUndefined();
  const weightsOf = (run: string) => bytesOf(host.store, `${run}/checkpoint-0000002/model.safetensors`);
  expect(await weightsOf("run")).toEqual(await weightsOf("blind"));
});
