import { expect, test, vi } from "vitest";
import type { Device } from "../../src/gpu/device.ts";
import type { Tensor } from "../../src/index.ts";
import { jobOf, TASK } from "../runs/custom-fixture.ts";
import { BASE, bytesOf, largestGap, memoryHost, metricsOf, runOn } from "../runs/fixtures.ts";
import { runOnRanks } from "../runs/in-one-process.ts";
import { onRanks } from "../runs/uneven-jobs.ts";
import { spoilStep } from "./fixtures.ts";

vi.mock("../../src/optim/loss-scale.ts", async (original) => {
  const { LossScale } = await original<typeof import("../../src/optim/loss-scale.ts")>();
  class GrowsEveryThirdStep extends LossScale {
    constructor(device: Device) {
      super(device, 3);
    }
  }
  return { LossScale: GrowsEveryThirdStep };
});

const F16 = { ...BASE, precision: "f16" } as const;
const from = (first: number, last: number) => Array.from({ length: last - first + 1 }, (_, i) => first + i);
const ratios = (a: number[], b: number[]) => a.map((value, step) => value / b[step] - 1);
/** The rows' losses are divided by so many tokens that no gradient comes near f16's limit. */
const WIDE = { ...onRanks("pretrain", 1), trainData: [{ text: "Call me Ishmael. ".repeat(200) }], dropout: 0 };

test("the scale halves and doubles as GradScaler's does, and a resumed run continues the same way", async () => {
  const options = { ...WIDE, precision: "f16", maxSteps: 7 } as const;
  const [whole, broken] = [await memoryHost(), await memoryHost()];
  spoilStep(2);
  const { column } = await runOn(whole, options);
  expect(column("loss_scale").map(Math.log2)).toEqual([16, 16, 15, 15, 15, 16, 16]);
  expect(column("skipped_steps")).toEqual([undefined, 1, 1, 1, 1, 1, 1]);
  await runOn(broken, options, 4);
  await runOn(broken, options);
  expect(await metricsOf(broken.store)).toEqual(await metricsOf(whole.store));
  for (const file of ["run/checkpoint-0000007/optimizer.safetensors", "run/final/model.safetensors"])
    expect(await bytesOf(broken.store, file)).toEqual(await bytesOf(whole.store, file));
});

test.each([
  { ranks: 1, optimizer: "adamw" },
  { ranks: 1, optimizer: "muon", gradClip: 0 },
  ...[0, 1, 2, 3].map((zero) => ({ ranks: 2, zero, gradDtype: zero % 2 ? "f32" : "bf16" })),
] as const)("%j skips what f32 skips, and has its losses and norms", async ({ ranks, ...change }) => {
  const options = { ...WIDE, gradAccum: 6 / ranks, ...(change as object) };
  spoilStep(2);
  const plain = await runOnRanks(await memoryHost(), ranks, options);
  const scaled = await runOnRanks(await memoryHost(), ranks, { ...options, precision: "f16" });
  expect(plain.column("loss_scale")).toEqual(Array(4).fill(undefined));
  for (const { column } of scaled.ranks) {
    expect(column("loss_scale").map(Math.log2)).toEqual([16, 16, 15, 15]);
    for (const name of ["loss", "grad_norm"])
      expect(largestGap(ratios(column(name), plain.column(name)).toSpliced(1, 1), [0, 0, 0])).toBeLessThan(1e-2);
  }
});

test.each([1e-7, 100])("a user's own loss, times %d, finds a scale at which it has f32's gradients", async (factor) => {
  const loss = (model, batch) => (TASK.loss(model, batch) as { loss: Tensor }).loss.mul(factor);
  const run = async (precision: "f32" | "f16") =>
    runOn(await memoryHost(), jobOf({ loss }, { precision, lr: 0, maxSteps: 10, batchSize: 13, evalEvery: 0 }));
  const [plain, scaled] = [await run("f32"), await run("f16")];
  expect(scaled.column("skipped_steps").some(Boolean)).toBe(factor > 1);
  const [ours, theirs] = [scaled, plain].map(({ column }) => column("grad_norm").slice(-1));
  expect(largestGap(ratios(ours, theirs), [0])).toBeLessThan(1e-2);
});

test("steps skipped to find the scale do not count as divergence, even in a short run", async () => {
  spoilStep(1, 2, 3, 4);
  const notesOf = async (maxSteps: number) => {
    const { end, all } = await runOn(await memoryHost(), { ...F16, maxSteps });
    expect(end.status).toBe("finished");
    return all("note").map(({ message }) => message);
  };
  expect(await notesOf(6)).toEqual([expect.stringContaining("are normal")]);
  expect(await notesOf(4)).toContainEqual(expect.stringContaining("no weight has changed"));
});

test("a scale that collapses ends the run, which can go on in another precision and come back", async () => {
  const host = await memoryHost();
  const options = { ...F16, maxSteps: 60, logEvery: 5, saveEvery: 15 };
  spoilStep(...from(1, 19));
  await expect(runOn(host, options)).rejects.toThrow(/loss scale has collapsed.*`precision: bf16`/s);
  const wider = await runOn(host, { ...options, precision: "bf16", logEvery: 1 }, 21);
  expect(wider.column("grad_norm").at(-1)).toBeLessThan(100);
  // The steps that were skipped before it resumed are not reported again.
  expect(wider.all("note").filter(({ message }) => message.includes("skipped"))).toEqual([]);
  expect((await runOn(host, { ...options, logEvery: 1 }, 22)).column("loss_scale")).toEqual([2 ** 16]);
});

test("a forward pass that overflows ends even a short run", async () => {
  await expect(runOn(await memoryHost(), { ...F16, lr: 1e30, maxSteps: 6 })).rejects.toThrow(
    /diverged.*`precision: bf16`/s,
  );
});
