import { expect, test, vi } from "vitest";
import { borrowModel, freeModels } from "../../playground/src/worker/models.ts";
import type { Context } from "../../src/browser/internal.ts";
import { keyOf } from "../../src/formats/memory-store.ts";
import { runOn } from "../trainers/fixtures.ts";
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
