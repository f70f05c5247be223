import { expect, test } from "vitest";
import { BASELINE, type Capabilities, Device } from "../../src/gpu/device.ts";
import { tuningOf } from "../../src/gpu/kernel.ts";
import { resolveConfig } from "../../src/runs/config/config.ts";
import { makeTrainer } from "../../src/runs/setup.ts";
import { openText } from "../../src/runs/text/open.ts";
import { tensorCoreUse } from "../../src/tuning/summary.ts";
import { BASE, memoryHost } from "../runs/fixtures.ts";

const NVIDIA: Partial<Capabilities> = {
  minSubgroup: 32,
  maxSubgroup: 32,
  matrices: [{ input: "f16", m: 16, n: 16, k: 16 }],
};

test.for<[string | undefined, Partial<Capabilities>, object, boolean?]>([
  ["in use", NVIDIA, { precision: "bf16" }, true],
  ["in use", NVIDIA, { precision: "fp8" }, true],
  ["not in use: they need `precision: bf16`", NVIDIA, { tune: "auto" }, true],
  ["not in use: they need `precision: bf16` and `tune: auto`", NVIDIA, {}],
  ["not in use: tuning has not found them faster", NVIDIA, { precision: "f16", tune: "auto" }],
  ["not in use: this GPU, driver or browser offers none to WebGPU", {}, { precision: "bf16" }],
  [undefined, { ...NVIDIA, software: true }, {}],
])("the summary says: %s", async ([expected, capabilities, options, wins]) => {
  const job = await openText(
    await memoryHost(),
    resolveConfig({ ...BASE, trainData: ["text.txt"], valData: undefined, ...options }),
    {},
  );
  const device = new Device("a GPU", { ...BASELINE, ...capabilities });
  const trainer = makeTrainer(job, device);
  for (const { key, variants } of wins ? trainer.kernels().flatMap((kernel) => tuningOf(kernel) ?? []) : []) {
    device.variants.set(key, variants(device.capabilities).find((name) => name.startsWith("matrix")) ?? "");
  }
  expect(tensorCoreUse(trainer, job.config.tune)).toBe(expected);
});
