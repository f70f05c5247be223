import { expect, onTestFinished, test, vi } from "vitest";
import { borrowModel, freeModels } from "../../playground/src/worker/models.ts";
import type { Context } from "../../src/browser/internal.ts";
import { Program } from "../../src/gpu/program.ts";
import { keyOf } from "../../src/io/memory-store.ts";
import { runOn } from "../runs/fixtures.ts";
import { hostWithStarter, STARTER } from "./starter-host.ts";

test("a borrowed model is opened once, again when its run has trained further, and never freed in use", async () => {
  const host = await hostWithStarter();
  const openDevice = async () => (await host.openDevice()).lend();
  const context = { host: { ...host, openDevice, absolute: keyOf }, signal: new AbortController().signal } as Context;
  const [first, second] = await Promise.all([borrowModel(context, STARTER), borrowModel(context, STARTER)]);
  expect(second.model).toBe(first.model);
  second.release();
  const open = vi.spyOn(host.store, "open");
  (await borrowModel(context, STARTER)).release();
  expect(open).not.toHaveBeenCalled();

  const job = { task: "sft", model: STARTER, trainData: [{ prompt: "a", completion: "b" }], tune: "off" } as const;
  await runOn(host, { ...job, maxSteps: 1, out: "runs/sft" });
  const before = await borrowModel(context, "runs/sft/final");
  before.release();
  await runOn(host, { ...job, maxSteps: 2, out: "runs/sft" });
  const after = await borrowModel(context, "runs/sft/final");
  after.release();
  expect(after.model).not.toBe(before.model);

  freeModels();
  expect([first, before, after].map(({ model }) => Boolean(model.decoder.device.failure))).toEqual([false, true, true]);
  first.release();
  freeModels();
});

test("a run's base is rounded as it was in training", async () => {
  // Only the run's files matter here, so no shader is compiled.
  vi.spyOn(Program.prototype, "prepare").mockResolvedValue([]);
  vi.spyOn(Program.prototype, "run").mockResolvedValue();
  onTestFinished(() => void vi.restoreAllMocks());
  const host = await hostWithStarter();
  const context = { host: { ...host, absolute: keyOf }, signal: new AbortController().signal } as Context;
  const job = { task: "sft", model: STARTER, trainData: [{ prompt: "a", completion: "b" }], tune: "off" } as const;
  await runOn(host, { ...job, loraR: 4, quantize: "int8", maxSteps: 1, selfTest: false, out: "runs/rounded" });
  const { model, release } = await borrowModel(context, "runs/rounded");
  release();
  expect(model.decoder.blocks[0].mixer.qkv.weight.dtype).toBe("int8");
});
