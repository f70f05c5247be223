// The shaders of the form's run are compiled while the page is being read, and a run says what it waits for.

import { expect, test, vi } from "vitest";
import { outlook } from "../../playground/src/train/plan-jobs.ts";
import type { Context } from "../../src/browser/service.ts";
import { compileShaders } from "../../src/runs/shaders.ts";
import { BASE, memoryHost, runOn, sharedDevice } from "../runs/fixtures.ts";

vi.mock("../../src/runs/shaders.ts", { spy: true });

test("only the latest small plan is compiled ahead, and its run then compiles nothing and names each shader", async () => {
  const device = await sharedDevice();
  vi.stubGlobal("navigator", { deviceMemory: 0.01 });
  const created = vi.spyOn(device.raw, "createComputePipelineAsync");
  const host = { ...(await memoryHost()), openDevice: async () => device.lend(), showsPreparation: true };
  const context = { host, signal: new AbortController().signal } as unknown as Context;
  const job = { ...BASE, valData: "same.txt", maxSteps: 1 };

  expect((await outlook(context, { ...job, model: "small" })).gpuBytes).toBeGreaterThan(2 ** 28);
  await outlook(context, { ...job, optimizer: "muon" });
  await outlook(context, job);
  const { mock } = vi.mocked(compileShaders);
  await expect.poll(() => mock.calls.at(-1)?.[2]?.signal?.aborted).toBe(false);
  expect(mock.calls).toHaveLength(2);
  await mock.results[1].value;
  const names = created.mock.calls.map(([{ label }]) => label);
  expect(names).toContain("attention dQ");

  const said = (await runOn(host, job)).all("preparing").map(({ what }) => what);
  expect(created).toHaveBeenCalledTimes(names.length);
  // The same count as the run's, so nothing of Muon's was compiled.
  expect(said).toContain(`Compiling ${names.at(-1)}, ${names.length} of ${names.length}`);
  expect(said.at(-1)).toBe("Evaluating the model before training");
});
