import { expect, onTestFinished, test, vi } from "vitest";
import { takeProgress } from "../../server-runner/distributed/progress.ts";
import { tensor } from "../../src/index.ts";
import { freshDevice } from "../support/devices.ts";
import { HANG_MS } from "../support/tiers.ts";

test("compiling a shader is progress, until the compiler has hung for half an hour", async () => {
  const device = await freshDevice();
  const compile = device.raw.createComputePipelineAsync.bind(device.raw);
  let finish: (() => void) | undefined;
  vi.spyOn(device.raw, "createComputePipelineAsync").mockImplementation(async (descriptor) => {
    await new Promise<void>((resolve) => (finish = resolve));
    return compile(descriptor);
  });
  onTestFinished(() => void vi.restoreAllMocks());
  const result = tensor(device, [3]).neg().item();
  await vi.waitUntil(() => finish, HANG_MS);
  expect([takeProgress(), takeProgress()]).toEqual([true, true]);
  const clock = vi.spyOn(performance, "now").mockReturnValue(performance.now() + 30 * 60_000);
  expect(takeProgress()).toBe(false);
  clock.mockRestore();
  finish?.();
  expect(await result).toBe(-3);
  expect([takeProgress(), takeProgress()]).toEqual([true, false]);
});
