import { afterEach, expect, test, vi } from "vitest";
import type { Host } from "../../src/host.ts";
import { gradientTensors } from "../../src/runs/optimizer-state.ts";
import { Evaluator } from "../../src/trainers/evaluate.ts";
import { Trainer } from "../../src/trainers/loop.ts";
import { BASE, memoryHost, runOn } from "./fixtures.ts";
import { runOnRanks } from "./in-one-process.ts";

const SPARSE = { ...BASE, maxSteps: 60, logEvery: 1000, saveEvery: 4, keepLast: 1, keepBest: 0 };

afterEach(() => vi.restoreAllMocks());

/** As if the update of that step had done it. */
function after(spoiled: number | number[], spoil: (trainer: Trainer) => Promise<void>) {
  const { step } = Trainer.prototype;
  vi.spyOn(Trainer.prototype, "step").mockImplementation(async function (this: Trainer, done, rows) {
    const submitted = await step.call(this, done, rows);
    if ([spoiled].flat().includes(done + 1)) await spoil(this);
    return submitted;
  });
}

const weightsOf = (value: number) => async (trainer: Trainer) => {
  for (const piece of trainer.model.trained.flatMap(({ pieces }) => pieces))
    await piece.write(new Float32Array(piece.size).fill(value));
};

async function skipNext(trainer: Trainer) {
  const [piece] = gradientTensors(trainer)[0].pieces;
  await piece.write(new Float32Array(piece.size).fill(Number.NaN));
}

const foldersOf = async ({ store }: Host) => (await store.list("run")).filter((name) => !name.includes("."));

async function expectRetreat(host: Host, run: Promise<unknown>, step: number, cause: RegExp) {
  const checkpoint = `checkpoint-${String(step).padStart(7, "0")}`;
  const error = await run.catch((error) => error.errors?.[0] ?? error);
  expect(error).toMatchObject({ name: "GpuError", reason: "diverged", message: expect.stringMatching(cause) });
  expect(error.message).toContain(`The last good checkpoint is run/${checkpoint}.`);
  expect(await foldersOf(host)).toEqual([checkpoint]);
}

test.each([100, 5])("a run of %i steps that diverges at once says so, and leaves no model", async (maxSteps) => {
  const host = await memoryHost();
  await expect(runOn(host, { ...BASE, lr: 1e30, maxSteps, saveEvery: 2 })).rejects.toThrow(
    /diverged.*lower `lr`.*No checkpoint is known to be good/s,
  );
  expect(await foldersOf(host)).toEqual([]);
});

test.each([
  ["just before a save", 8, 1e30, {}, 4, /not finite/],
  ["just after a save", 9, 1e30, {}, 8, /not finite/],
  ["with a save at every step", 6, 1e30, { saveEvery: 1 }, 5, /not finite/],
  ["unseen until the last step", 13, 1e30, { maxSteps: 19, saveEvery: 10 }, 10, /not finite/],
  ["until its patience ends", 5, 1e30, { valData: "same.txt", evalEvery: 4, patience: 1 }, 4, /not finite/],
  ["in its last update", 8, Number.POSITIVE_INFINITY, { maxSteps: 8 }, 4, /step 8, the weights of \S+ are not finite/],
  ["before its last evaluation", 7, Number.NaN, { maxSteps: 7, valData: "same.txt" }, 4, /step 7, the weights of/],
  ["as a sample shows", 6, Number.NaN, { sampleEvery: 6, sampleTokens: 1 }, 4, /output is not finite/],
])("a run that diverges %s keeps and names its last good checkpoint", async (_, step, value, options, good, cause) => {
  const host = await memoryHost();
  after(step, weightsOf(value));
  await expectRetreat(host, runOn(host, { ...SPARSE, ...options }), good, cause);
});

test("a loss that is not finite ends a run whose gradients are", async () => {
  const { metrics } = Trainer.prototype;
  after(6, async () => {
    vi.spyOn(Trainer.prototype, "metrics").mockImplementation(async function (this: Trainer, submitted) {
      return { ...(await metrics.call(this, submitted)), loss: Number.POSITIVE_INFINITY };
    });
  });
  const host = await memoryHost();
  await expectRetreat(host, runOn(host, SPARSE), 4, /at step 28, its loss is not finite/);
});

test("a stop between the divergence and its discovery keeps the good checkpoint too", async () => {
  const host = await memoryHost();
  after(6, weightsOf(1e30));
  await runOn(host, { ...SPARSE, logEvery: 1 }, 10);
  await expect(runOn(host, SPARSE)).rejects.toThrow("The last good checkpoint is run/checkpoint-0000004.");
  expect(await foldersOf(host)).toEqual(["checkpoint-0000004", "checkpoint-0000010"]);
});

test("a resumed run still knows which of its checkpoints were never seen to train", async () => {
  const [host, options] = [await memoryHost(), { ...SPARSE, keepLast: 2 }];
  after(6, weightsOf(1e30));
  await runOn(host, { ...options, logEvery: 1 }, 10);
  await expect(runOn(host, options)).rejects.toThrow("The last good checkpoint is run/checkpoint-0000004.");
  expect(await foldersOf(host)).toContain("checkpoint-0000004");
});

test("a last validation loss that is not finite exports nothing, and loses nothing", async () => {
  const host = await memoryHost();
  vi.spyOn(Evaluator.prototype, "evaluate").mockResolvedValue({ eval_loss: Number.POSITIVE_INFINITY });
  await expect(runOn(host, { ...SPARSE, maxSteps: 7, valData: "same.txt" })).rejects.toThrow(
    /validation loss is not finite.*run\/checkpoint-0000007/s,
  );
  expect(await foldersOf(host)).toEqual(["checkpoint-0000004", "checkpoint-0000007"]);
});

test("a skipped last step and an earlier one that was not read are no divergence", async () => {
  after([4, 7], skipNext);
  const { end, column } = await runOn(await memoryHost(), { ...SPARSE, maxSteps: 8, saveEvery: 100 });
  expect([end.status, column("skipped_steps").at(-1)]).toEqual(["finished", 2]);
});

test("on two ranks, both stop", async () => {
  const host = await memoryHost();
  after(8, weightsOf(1e30));
  await expectRetreat(host, runOnRanks(host, 2, { ...SPARSE, batchSize: 1, maxSteps: 12 }), 4, /not finite/);
});

test.each([4, 7])("one skipped step after step %i of 8 is no divergence", async (step) => {
  const host = await memoryHost();
  after(step, skipNext);
  const { end, column } = await runOn(host, { ...SPARSE, maxSteps: 8 });
  expect([end.status, column("skipped_steps").at(-1)]).toEqual(["finished", 1]);
  expect(await foldersOf(host)).toEqual(["checkpoint-0000008", "final"]);
});
