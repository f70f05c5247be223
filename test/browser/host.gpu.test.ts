// The browser's host on Dawn and fake-indexeddb: the one device that it lends, and what follows when that is lost.

import "fake-indexeddb/auto";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { startDawn } from "../../server-runner/devices/dawn.ts";
import { BrowserHost } from "../../src/browser/host.ts";
import { GpuError, tensor } from "../../src/index.ts";
import { trainOn } from "../../src/runs/train.ts";
import { BASE, bytesOf, metricsOf, runOn, SPECK, TEXT } from "../runs/fixtures.ts";

const host = new BrowserHost();

beforeAll(async () => {
  vi.stubGlobal("navigator", { gpu: await startDawn(), locks: globalThis.navigator?.locks });
  await host.store.write("speck.json", JSON.stringify(SPECK));
  await host.store.write("text.txt", TEXT);
});
afterAll(async () => (await host.openDevice()).raw.destroy());

test("borrowers share a GPU and its shaders, and one that is destroyed frees only its own buffers", async () => {
  const [first, second] = await Promise.all([host.openDevice(), host.openDevice()]);
  expect(first.raw).toBe(second.raw);
  const compiles = vi.spyOn(first.raw, "createComputePipelineAsync");
  const [x, y] = [tensor(first, [1]), tensor(second, [2])];
  expect([await x.add(1).item(), await y.add(1).item()]).toEqual([2, 3]);
  expect(compiles).toHaveBeenCalledTimes(1);
  first.destroy();
  expect([first.memory.live, second.memory.live > 0]).toEqual([0, true]);
  await expect(x.add(1).item()).rejects.toThrow(GpuError);
  expect(await y.add(1).item()).toBe(3);
  second.destroy();
});

test("a device lost in step 3 fails the run and saves nothing of it, and a new one goes on to the same bytes", async () => {
  const options = { ...BASE, maxSteps: 5, saveEvery: 1, keepLast: 9 };
  await runOn(host, { ...options, out: "whole" });

  const bystander = await host.openDevice();
  const { raw } = bystander;
  const submit = raw.queue.submit.bind(raw.queue);
  async function interrupted(): Promise<void> {
    for await (const event of trainOn(host, options)) {
      if (event.type !== "checkpoint" || event.step !== 2) continue;
      vi.spyOn(raw.queue, "submit").mockImplementationOnce((commands) => {
        submit(commands);
        raw.destroy();
      });
    }
  }
  await expect(interrupted()).rejects.toThrow(/device was lost/);
  expect(bystander.failure).toMatch(/device was lost/);
  const saved = (await host.store.list("run")).filter((name) => name.includes("checkpoint"));
  expect(saved).toEqual(["checkpoint-0000001", "checkpoint-0000002"]);
  expect((await metricsOf(host.store)).map(({ step }) => step)).toEqual([1, 2]);
  expect(await host.isLocked("run")).toBe(false);

  const { all } = await runOn(host, { resume: "run" });
  expect(all("start")[0].step).toBe(2);
  expect(await metricsOf(host.store)).toEqual(await metricsOf(host.store, "whole"));
  const [resumed, whole] = await Promise.all(
    ["run", "whole"].map((run) => bytesOf(host.store, `${run}/final/model.safetensors`)),
  );
  expect(resumed.equals(whole)).toBe(true);
});

test("when no new device can be had, the next call asks again", async () => {
  const { raw } = await host.openDevice();
  raw.destroy();
  await raw.lost;
  vi.spyOn(navigator.gpu, "requestAdapter").mockResolvedValueOnce(null);
  await expect(host.openDevice()).rejects.toThrow("no adapter");
  expect(
    await tensor(await host.openDevice(), [1])
      .add(1)
      .item(),
  ).toBe(2);
});
