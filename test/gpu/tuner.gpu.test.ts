import { expect, onTestFinished, test, vi } from "vitest";
import { BASELINE } from "../../src/gpu/device.ts";
import type { Kernel } from "../../src/gpu/kernel.ts";
import { Program } from "../../src/gpu/program.ts";
import { tune, variantOf } from "../../src/gpu/tuner.ts";
import { attentionForward } from "../../src/kernels/attention.ts";
import { matmulKernel } from "../../src/kernels/matmul.ts";
import { eachItem } from "../../src/kernels/template.ts";
import { fullDevice } from "../support/devices.ts";

const RIGHT = "y[i] = x[i];";

/** Variants of a copy: the milliseconds that each takes on a pretend clock, and its WGSL. */
function contest(key: string, variants: Record<string, [ms: number, body: string]>): Kernel {
  let [now, cost] = [0, 0];
  const run = Program.prototype.run;
  vi.spyOn(performance, "now").mockImplementation(() => now);
  vi.spyOn(Program.prototype, "run").mockImplementation(function (this: Program) {
    now += cost;
    return run.call(this);
  });
  onTestFinished(() => void vi.restoreAllMocks());
  const kernel: Kernel = {
    name: key,
    shader(variant) {
      cost = variants[variant][0];
      return eachItem(9, {
        reads: { x: "f32" },
        writes: { y: "f32" },
        code: `fn item(i: u32) { ${variants[variant][1]} }`,
      });
    },
    tuning: () => ({
      key,
      variants: () => Object.keys(variants),
      sample: () => ({ inputs: [9], launches: [{ kernel, inputs: [0], outputSizes: [9] }] }),
    }),
  };
  return kernel;
}

test.for<[string, Record<string, [number, string]>]>([
  ["fastest", { first: [10, RIGHT], fastest: [2, RIGHT], fast: [5, RIGHT] }],
  ["first", { first: [10, RIGHT], barelyFaster: [9.5, RIGHT] }],
  ["right", { first: [10, RIGHT], wrong: [1, "y[i] = x[i] + 1;"], idle: [1, ""], broken: [1, "?"], right: [5, RIGHT] }],
])("the variant called %s wins", async ([winner, variants]) => {
  const [device, kernel] = [await fullDevice(), contest(winner, variants)];
  await tune(device, [kernel]);
  expect(variantOf(device, kernel)).toBe(winner);
  // Only one small staging buffer stays.
  expect(device.memory.live).toBe(4096);
});

test("a choice that was made is kept, and one that cannot run here gives way to the default", async () => {
  const [device, kernel] = [await fullDevice(), contest("kept", { first: [1, RIGHT], slow: [9, RIGHT] })];
  device.variants.set("kept", "slow");
  await tune(device, [kernel]);
  expect(variantOf(device, kernel)).toBe("slow");
  device.variants.set("kept", "from another machine");
  expect(variantOf(device, kernel)).toBe("first");
});

test("a stopped tuner records nothing", async () => {
  const device = await fullDevice();
  await tune(device, [contest("stopped", { first: [9, RIGHT], fast: [1, RIGHT] })], AbortSignal.abort());
  expect(device.variants.has("stopped")).toBe(false);
});

test("a token count changes no tuning key and no shader", () => {
  const [few, many] = [8, 4096].map((tokens) =>
    [
      matmulKernel({ batch: 1, m: tokens, n: 64, k: 64, transposeA: false, transposeB: true }),
      matmulKernel({ batch: 1, m: 64, n: 64, k: tokens, transposeA: true, transposeB: false }),
      attentionForward({ queries: tokens, keys: tokens, heads: 2, kvHeads: 1, width: 16, scale: 1 }),
    ].map(({ tuning, shader }) => [
      tuning?.([]).key,
      tuning?.([])
        .variants(BASELINE)
        .map((variant) => shader(variant).code),
    ]),
  );
  expect(few).toEqual(many);
});
