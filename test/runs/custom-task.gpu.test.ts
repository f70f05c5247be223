// A task of the user's own, in the one loop.

import { expect, test } from "vitest";
import type { Host } from "../../src/host.ts";
import { concat, type Device, defineOperation, GpuError, nn, parameter, type Tensor } from "../../src/index.ts";
import { openSafetensors } from "../../src/io/safetensors.ts";
import { openZip } from "../../src/io/zip.ts";
import { loadWeightsOn } from "../../src/runs/custom/load-weights.ts";
import { planOn } from "../../src/runs/plan.ts";
import { openArchive, packRun, unpackRun } from "../../src/runs/portable/archive.ts";
import { from } from "../support/tiers.ts";
import { jobOf, Net, rowsOf, TASK } from "./custom-fixture.ts";
import { BASE, bytesOf, largestGap, memoryHost, metricsOf, runOn, sharedDevice } from "./fixtures.ts";
import { runOnRanks } from "./in-one-process.ts";

const FINAL = "run/final/model.safetensors";

async function resultOf({ store }: Host) {
  const file = await openSafetensors(await store.open(FINAL));
  const weights = await Promise.all([...file.tensors.keys()].map((name) => file.readFloats(name)));
  const values = (await metricsOf(store)).flatMap((line) => Object.values<number>(line).filter((x) => x !== undefined));
  return { file, numbers: [...values, ...weights.flatMap((tensor) => [...tensor])] };
}

const alone = await memoryHost();
const first = await runOn(alone, jobOf());
const expected = await resultOf(alone);

test("final/ names each weight once by its path, frozen ones stay, and it loads into a model that scores the same", async () => {
  const layers = ["0.bias", "0.weight", "1.bias", "1.weight"].map((name) => `layers.${name}`);
  expect([...expected.file.tensors.keys()].sort()).toEqual([
    "fixed.mix",
    "fixed.shift",
    "gain",
    ...layers,
    "table.weight",
  ]);
  const sines = Float32Array.from({ length: 8 }, (_, i) => Math.sin(i));
  expect(await expected.file.readFloats("fixed.shift")).toEqual(sines);
  expect(largestGap(await expected.file.readFloats("gain"), sines)).toBeGreaterThan(0.01);

  const device = await sharedDevice();
  const model = new Net(device, () => 0);
  await loadWeightsOn(alone.store, model, "run");
  const rows = rowsOf(7, 2);
  const sums = TASK.loss(model, TASK.batch(device, rows, {})) as Record<string, Tensor>;
  for (const name of ["loss", "distance"])
    expect((await sums[name].item()) / rows.flat().length).toBeCloseTo(first.end.metrics?.[`eval_${name}`] ?? 0, 5);
  await expect(loadWeightsOn(alone.store, model.layers[0], FINAL)).rejects.toThrow(
    'no tensor "weight", which the model',
  );
});

test.each([2, 3].flatMap((ranks) => [0, 3].map((zero) => [ranks, zero])))(
  "%i ranks at stage %i give the metrics and weights of one",
  async (ranks, zero) => {
    const host = await memoryHost();
    await runOnRanks(host, ranks, jobOf({}, { batchSize: 6 / ranks, zero }));
    expect(largestGap((await resultOf(host)).numbers, expected.numbers)).toBeLessThan(1e-4);
  },
);

test.runIf(from("ci")).each([2, 3])(
  "at stage %i, a rank whose batch broadcasts nothing keeps in step with the others",
  async (zero) => {
    const model = (device: Device) =>
      Object.assign(new nn.Module(), {
        table: new nn.Embedding(device, 7, 8),
        matrices: [8, 100, 200].map((width) => new nn.Linear(device, 8, width, { bias: false })),
        biases: [8, 100, 200].map((width) => parameter(device, new Float32Array(width).fill(0.1))),
      });
    const loss = ({ table, matrices, biases }: ReturnType<typeof model>, { ids }: { ids: Tensor }) => {
      const x = table.forward(ids);
      const products = matrices.map((matrix) => matrix.forward(x));
      return concat(
        products.map((y, i) => y.add(biases[i])),
        1,
      )
        .pow(2)
        .mean(1)
        .sum();
    };
    const lossesOn = async (ranks: number) => {
      // The first row has one id, and the second has two.
      const options = { batchSize: 2 / ranks, shuffle: false, maxSteps: 2, zero };
      const job = jobOf({ model, loss, data: () => ({ train: rowsOf(2) }) }, options);
      return (await runOnRanks(await memoryHost(), ranks, job)).column("loss");
    };
    expect(largestGap(await lossesOn(2), await lossesOn(1))).toBeLessThan(1e-4);
  },
);

test.each([0, 3])("at stage %i, all ranks start from the first one's random weights", async (zero) => {
  const host = await memoryHost();
  const model: typeof TASK.model = (device) => new Net(device, device.ranks.rank === 0 ? Math.sin : Math.random);
  await runOnRanks(host, 3, jobOf({ model }, { batchSize: 2, zero }));
  expect(largestGap((await resultOf(host)).numbers, expected.numbers)).toBeLessThan(1e-4);
});

test("rows that are read on demand train as an array does, and the seed decides the layers' weights", async () => {
  const lazy = (rows: number[][]) => ({ length: rows.length, read: async (index: number) => rows[index] });
  const host = await memoryHost();
  await runOn(host, jobOf({ data: () => ({ train: lazy(rowsOf(13)), validation: lazy(rowsOf(7, 2)) }) }));
  expect(await bytesOf(host.store, FINAL)).toEqual(await bytesOf(alone.store, FINAL));
  const untrained = async (seed: number) =>
    (await runOn(await memoryHost(), jobOf({}, { seed, lr: 0, maxSteps: 1 }))).end.metrics?.eval_loss;
  expect(await untrained(1)).not.toBe(await untrained(0));
});

test("rows that differ between ranks are refused", async () => {
  const data = () => ({ train: [...rowsOf(5), Array(1 + calls++).fill(0)] });
  let calls = 0;
  await expect(runOnRanks(await memoryHost(), 2, jobOf({ data }))).rejects.toThrow("Rank 1 has other data");
});

test.each([1, 2])("on %i ranks, a resumed run has the unbroken run's bytes", async (ranks) => {
  const options = jobOf({}, { batchSize: 6 / ranks, zero: 3 });
  const [whole, broken] = [await memoryHost(), await memoryHost()];
  await runOnRanks(whole, ranks, options);
  expect((await runOnRanks(broken, ranks, options, { stopAt: 1 })).end.status).toBe("cancelled");
  // These first weights must all be replaced, frozen ones too.
  const again = jobOf({ model: (device) => new Net(device, Math.random) }, { resume: "run" });
  expect((await runOnRanks(broken, ranks, again)).all("start")[0].step).toBe(1);
  for (const file of [FINAL, "run/checkpoint-0000004/optimizer.safetensors"])
    expect(await bytesOf(broken.store, file)).toEqual(await bytesOf(whole.store, file));
});

test.each<[Partial<typeof TASK>, string]>([
  [{ loss: (model, { ids }) => model.forward(ids).abs().sum() }, "task.mjs has another model or loss"],
  [{ data: () => ({ train: rowsOf(13, 1), validation: rowsOf(7, 2) }) }, "task.mjs gives other training rows"],
  [{ data: () => ({ train: rowsOf(13) }) }, "task.mjs gives other validation rows"],
  [{ weight: () => 1 }, "or makes other batches of them"],
  [
    {
      batch: (device, rows, keys) =>
        TASK.batch(
          device,
          rows.map((row) => row.toReversed()),
          keys,
        ),
    },
    "other batches",
  ],
  [{ settings: { ...TASK.settings, lr: 0.1 } }, "`lr` was 0.02, and is now 0.1"],
])("a changed task is refused by name: %#", (change, message) =>
  expect(runOn(alone, jobOf(change))).rejects.toThrow(message),
);

test("only its task continues the run, from its folder or from a zip", async () => {
  expect((await runOn(alone, jobOf())).end.status).toBe("already-finished");
  const advice = "name that file again: runner run TASK.mjs --resume";
  await expect(runOn(alone, BASE)).rejects.toThrow(advice);

  await alone.store.write("run.zip", await packRun(alone, "run"));
  const host = await memoryHost();
  await unpackRun(
    host.store,
    await openArchive(host, "run.zip", await openZip(await alone.store.open("run.zip"))),
    "run",
  );
  await expect(planOn(host, { resume: "run" })).rejects.toThrow(advice);
  const { all, end } = await runOn(host, jobOf({}, { resume: "run", maxSteps: 5 }));
  expect([all("start")[0].step, end.step]).toEqual([4, 5]);
});

test.each(["loss", "distance"])("a %s that is a mean is refused before anything is written", async (name) => {
  const loss: typeof TASK.loss = (model, { ids }) => {
    const y = model.forward(ids).abs();
    return { loss: y.sum(), [name]: y.mean() };
  };
  const host = await memoryHost();
  const run = runOnRanks(host, 2, jobOf({ loss }, { zero: 3 }));
  await expect(run).rejects.toThrow(`task.mjs: loss() gives ${name} as a mean`);
  expect(await host.store.kind("run")).toBeUndefined();
});

test("so is an operation whose WGSL does not compile", async () => {
  const broken = defineOperation({ name: "odd", inputs: ["x"], wgsl: "fn element(", backward: (dy) => [dy] });
  const host = await memoryHost();
  const run = runOn(host, jobOf({ loss: (model: Net, { ids }: { ids: Tensor }) => broken(model.forward(ids)).sum() }));
  await expect(run).rejects.toThrow(GpuError);
  expect(await host.store.kind("run")).toBeUndefined();
});
