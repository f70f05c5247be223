// Muon in a run. test/parity/muon.test.ts compares its numbers with PyTorch's.

import { expect, test, vi } from "vitest";
import { type Kernel, tuningOf } from "../../src/gpu/kernel.ts";
import { type Device, nn } from "../../src/index.ts";
import { openSafetensors } from "../../src/io/safetensors.ts";
import type { Store } from "../../src/io/store.ts";
import { planOn } from "../../src/runs/plan.ts";
import { Trainer } from "../../src/trainers/loop.ts";
import { jobOf } from "../runs/custom-fixture.ts";
import { BASE, bytesOf, largestGap, memoryHost, runOn } from "../runs/fixtures.ts";
import { runOnRanks } from "../runs/in-one-process.ts";
import { onRanks } from "../runs/uneven-jobs.ts";
import { spoilStep, tensorsIn } from "./fixtures.ts";

// Some kernels run nowhere else, so their indices are checked here.
await import("../support/bounds.ts");

const MUON = { ...BASE, optimizer: "muon", maxSteps: 4 } as const;
const STATE = "run/checkpoint-0000004/optimizer.safetensors";

/** Those that have one moment. */
async function takenByMuon(store: Store): Promise<string[]> {
  const { tensors } = await openSafetensors(await store.open(STATE));
  const names = [...tensors.keys()].flatMap((name) => /^(.*)\.means$/.exec(name)?.[1] ?? []);
  return names.filter((name) => !tensors.has(`${name}.squares`));
}

test.each(["pretrain", "dpo"])("%s on 2 and 3 ranks matches one rank", async (task) => {
  const resultOn = async (ranks: number) => {
    const host = await memoryHost();
    const { column } = await runOnRanks(host, ranks, { ...onRanks(task, ranks), optimizer: "muon" });
    expect(await takenByMuon(host.store)).toHaveLength(task === "dpo" ? 28 : 14);
    const weights = await tensorsIn(host.store, `run/final/${task === "dpo" ? "adapter_" : ""}model.safetensors`);
    return [...column("loss"), ...column("grad_norm"), ...Object.values(weights).flat()];
  };
  const alone = await resultOn(1);
  for (const ranks of [2, 3]) expect(largestGap(await resultOn(ranks), alone)).toBeLessThan(1e-4);
});

test("a resumed run has the same bytes as an uninterrupted one, and cannot change its optimizer", async () => {
  const [whole, broken] = [await memoryHost(), await memoryHost()];
  await runOn(whole, MUON);
  await runOn(broken, MUON, 2);
  await expect(runOn(broken, { ...MUON, optimizer: "adamw" })).rejects.toThrow(
    "`optimizer` was muon, and is now adamw",
  );
  await runOn(broken, { resume: "run" });
  for (const file of [STATE, "run/final/model.safetensors"])
    expect(await bytesOf(broken.store, file)).toEqual(await bytesOf(whole.store, file));
});

test("a step that is not finite changes no weight and no moment, and leaves nothing behind", async () => {
  const host = await memoryHost();
  spoilStep(2);
  const { column } = await runOn(host, { ...MUON, saveEvery: 1, keepLast: 4 });
  const after = async (step: number) => ({
    ...(await tensorsIn(host.store, `run/checkpoint-000000${step}/model.safetensors`)),
    ...(await tensorsIn(host.store, `run/checkpoint-000000${step}/optimizer.safetensors`)),
    state: undefined,
  });
  expect(await after(2)).toEqual(await after(1));
  expect(await after(3)).not.toEqual(await after(2));
  expect(column("skipped_steps")).toEqual([undefined, 1, 1, 1]);
});

test("in a custom model it skips the embedding and the output layer", async () => {
  const host = await memoryHost();
  const { all } = await runOn(host, jobOf({}, { optimizer: "muon" }));
  expect(await takenByMuon(host.store)).toEqual(["layers.0.weight"]);
  const [first, last] = all("eval").map(({ metrics }) => metrics.eval_loss);
  expect(last).toBeLessThan(first);
});

test("the plan counts one moment for its matrices, and covers the run's peak", async () => {
  const host = await memoryHost();
  const [adamw, muon] = [await planOn(host, BASE), await planOn(host, MUON)];
  // Two blocks: q and o are 16 x 16, k and v are 8 x 16, and the MLP has three of 24 x 16.
  expect(adamw.checkpointBytes - muon.checkpointBytes).toBe(4 * 2 * 16 * (2 * 16 + 2 * 8 + 3 * 24));
  const { devices } = await runOnRanks(host, 1, MUON);
  expect(devices[0].memory.peak).toBeGreaterThan(0);
  expect(devices[0].memory.peak).toBeLessThanOrEqual(muon.gpuBytes);
});

test.each(["f16", "bf16", "fp8"] as const)("in %s its matmuls stay in f32, and are autotuned", async (precision) => {
  const spy = vi.spyOn(Trainer.prototype, "programs");
  await planOn(await memoryHost(), { ...MUON, precision });
  const [trainer] = spy.mock.contexts as Trainer[];
  spy.mockRestore();
  const kernels = trainer.programs()[1].plan.dispatches.map(({ launch }) => launch.kernel);
  const products = kernels.filter(({ name }) => name === "matmul");
  expect(new Set(products.flatMap(({ types }) => types?.reads))).toEqual(new Set(["f32"]));
  const keysOf = (list: Kernel[]) => list.map((kernel) => tuningOf(kernel)?.key);
  expect(keysOf(trainer.kernels())).toEqual(expect.arrayContaining(keysOf(products)));
});

test("refuses ZeRO, and a model with no hidden matrix", async () => {
  const host = await memoryHost();
  await expect(planOn(host, { ...MUON, gpus: 2, zero: 1 })).rejects.toThrow("Use `zero: 0`, or `optimizer: adamw`");
  const shallow = {
    model: (device: Device) => new nn.Linear(device, 1, 1),
    loss: (model, { wanted }) => model.forward(wanted).sum(),
  };
  await expect(runOn(host, jobOf(shallow, { optimizer: "muon" }))).rejects.toThrow("this one trains none");
  expect(await host.store.list("")).toEqual(["same.txt", "speck.json", "text.txt"]);
});
