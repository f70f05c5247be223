import { expect, test } from "vitest";
import { openDevice } from "../../server-runner/library.ts";
import { BASELINE } from "../../src/gpu/device.ts";
import { BASE, largestGap, memoryHost, runOn } from "../runs/fixtures.ts";

test("a device with no optional feature and default limits trains as the full one does", async () => {
  const device = await openDevice({ baseline: true });
  expect([...device.raw.features].filter((feature) => feature !== "core-features-and-limits")).toEqual([]);
  expect(device.raw.limits.maxStorageBufferBindingSize).toBe(BASELINE.bindingBytes);
  const options = { ...BASE, maxSteps: 2 };
  const baseline = await runOn({ ...(await memoryHost()), openDevice: async () => device }, options);
  const full = await runOn(await memoryHost(), options);
  for (const name of ["loss", "grad_norm"]) {
    expect(largestGap(baseline.column(name), full.column(name))).toBeLessThan(1e-4);
  }
});
