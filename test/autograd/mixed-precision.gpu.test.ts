// Mixed precision: how numbers are rounded, which values are downcast, and what that does to a run.

import { describe, expect, onTestFinished, test } from "vitest";
import { Compiler } from "../../src/autograd/compile.ts";
import { tensor } from "../../src/autograd/create.ts";
import { accumulate } from "../../src/autograd/ops/effects.ts";
import { rmsNorm } from "../../src/autograd/ops/layers.ts";
import { linear } from "../../src/autograd/ops/matmul.ts";
import { parameter } from "../../src/autograd/parameters.ts";
import type { Tensor } from "../../src/autograd/tensor.ts";
import type { Device, Precision } from "../../src/gpu/device.ts";
import { decode, encode, type NumberType } from "../../src/gpu/number-types.ts";
import { BASE, bytesOf, largestGap, memoryHost, runOn, SPECK } from "../runs/fixtures.ts";
import { expectClose } from "../support/check-op.ts";
import { baselineDevice } from "../support/devices.ts";
import * as ref from "../support/reference.ts";
import { from } from "../support/tiers.ts";

// Some kernels run nowhere else, so their indices are checked here.
if (from("ci")) await import("../support/bounds.ts");

async function deviceIn(precision: Precision): Promise<Device> {
  const device = (await baselineDevice()).lend();
  onTestFinished(() => device.destroy());
  return Object.assign(device, { precision });
}

/** What the host's own rounding makes of the values. It is held against PyTorch's in test/parity. */
function rounded(values: Float32Array, type: NumberType): Float32Array {
  const even = new Float32Array(values.length + (values.length % 2));
  even.set(values);
  return decode(encode(even, type) as Uint32Array, type).slice(0, values.length);
}

/** A product with 1 shows what its other operand became. */
async function asOperand(precision: Precision, values: ArrayLike<number>): Promise<number[]> {
  const device = await deviceIn(precision);
  const y = linear(tensor(device, Float32Array.from(values), [values.length, 1]), tensor(device, [1], [1, 1]));
  return [...(await y.read())];
}

describe.each(["f16", "bf16"] as const)("%s", (type) => {
  test("rounds as the host does, ties and subnormals included", async () => {
    const ties = [8, 11].flatMap((bits) => [1 + 2 ** -bits, 1 + 3 * 2 ** -bits, -1 - 2 ** -bits]);
    const edges = [2 ** -14, 2 ** -14 - 2 ** -26, 2 ** -24, 3 * 2 ** -25, 2 ** -25, 65_504, 65_519, 0];
    const values = Float32Array.from([...ties, ...edges, ...ref.noise(401).map((x, i) => x * 2 ** ((i % 36) - 22))]);
    expect(largestGap(await asOperand(type, values), rounded(values, type))).toBe(0);
  });

  test("never turns an overflow or a NaN into a finite number", async () => {
    const large = type === "f16" ? [65_520, -70_000, 1e30] : [3.4e38, -3.4e38];
    expect((await asOperand(type, [...large, Infinity, Number.NaN])).filter(Number.isFinite)).toEqual([]);
  });
});

test.for([
  ["f16", "f16", "f16"],
  ["bf16", "bf16", "bf16"],
  ["fp8", "bf16", "fp8"],
] as const)("with %s, a linear layer's sums are exact for operands in %s, saved in %s", async (types) => {
  const [precision, operands, saved] = types;
  const device = await deviceIn(precision);
  for (const [m, k, n] of [
    [7, 13, 5],
    [12, 20, 8],
  ]) {
    // Magnitudes that differ within a block reach E4M3's subnormals.
    const x = ref.noise(m * k, 1).map((value, i) => value * 10 ** -(i % 6));
    const [w, dy] = [ref.noise(n * k, 2), ref.noise(m * n, 3)];
    const weight = parameter(device, w, [n, k]);
    const y = linear(tensor(device, x, [m, k]), weight);
    const gradient = y
      .mul(tensor(device, dy, [m, n]))
      .sum()
      .backward()
      .of(weight);
    const results = await new Compiler(() => [y, gradient]).run([]);

    const matrix = (shape: number[], values: Float32Array) => ({ shape, data: Float64Array.from(values) });
    const [xs, ws, dys] = [x, w, dy].map((values) => rounded(values, operands));
    const expected = ref.matmul(matrix([m, k], xs), ref.transpose(matrix([n, k], ws)));
    const expectedGradient = ref.matmul(ref.transpose(matrix([m, n], dys)), matrix([m, k], rounded(xs, saved)));
    expectClose(await results[0].read(), expected.data, "y", 1e-6);
    expectClose(await results[1].read(), expectedGradient.data, "the weight's gradient", 1e-6);
  }
});

test("with f16 the residual stream may pass 65,504, and a norm may square 300, as in Gemma 3", async () => {
  async function normed(precision: Precision): Promise<Float32Array> {
    const device = await deviceIn(precision);
    const row = (...values: number[]): Tensor => tensor(device, values, [1, 4]);
    const scaling = (by: number): Tensor =>
      tensor(device, ref.tabulate([4, 4], ([i, j]) => (i === j ? by : 0)).data, [4, 4]);
    const gain = tensor(device, [1, 1, 1, 1]);
    const stream = row(60_000, 0, 100, -60_000).add(linear(row(100, 1, 1, -100), scaling(100)));
    const branch = linear(row(1000, 1, 1, 1), scaling(100));
    const small = linear(row(300, 300, 300, 300), scaling(1));
    const sum = [stream, branch, small].map((x) => rmsNorm(x, gain)).reduce((a, b) => a.add(b));
    return (await sum.read()) as Float32Array;
  }
  const wide = await normed("f32");
  expect(wide.every(Number.isFinite)).toBe(true);
  expectClose(await normed("f16"), wide);
});

test("a weight that changes within a program is cast again", async () => {
  const device = await deviceIn("bf16");
  const [x, weight] = [tensor(device, [1, 2, 3, 4], [1, 4]), parameter(device, [1, 1, 1, 1], [1, 4])];
  const results = await new Compiler(() => {
    const before = linear(x, weight);
    accumulate(weight, x);
    return [before, linear(x, weight)];
  }).run([]);
  expect([...(await results[0].read()), ...(await results[1].read())]).toEqual([10, 40]);
});

test("a kernel that stores an f32 operand writes its 16-bit copy too", async () => {
  const device = await deviceIn("bf16");
  const x = tensor(device, [1 + 2 ** -10, 2, 3, 4], [1, 4]).neg();
  const program = new Compiler(() => [x, linear(x, tensor(device, [1, 1, 1, 1], [1, 4]))]);
  // The one cast is that of the uploaded matrix.
  expect(program.kernels([]).map(({ name }) => name)).toEqual(["neg", "cast", "matmul"]);
  const [wide, product] = await program.run([]);
  expect([(await wide.read())[0], (await product.read())[0]]).toEqual([-1 - 2 ** -10, -10]);
});

test("a value that a matmul reads stays f32 for a logarithm that reads it too", async () => {
  const device = await deviceIn("f16");
  const p = tensor(device, [0, -1, -20, -40], [1, 4]).exp();
  const sum = linear(p, tensor(device, new Float32Array(16), [4, 4])).add(p.log());
  expectClose(await sum.read(), [0, -1, -20, -40]);
});

describe.runIf(from("ci"))("a run", () => {
  // With its usual small initial weights, Gemma's gradients are so large that f16 begins by skipping steps.
  const GEMMA = { ...SPECK, model_type: "gemma3_text", head_dim: 8, initializer_range: 0.5 };
  const ODD = { model_type: "gpt2", n_embd: 18, n_inner: 21, n_layer: 1, n_head: 3, n_positions: 64 };
  const TOLERANCE = { f16: 2e-3, bf16: 2e-2, fp8: 4e-2 };

  test.for([
    ["Llama", ["f16", "bf16", "fp8"], SPECK],
    ["Gemma", ["f16"], GEMMA],
    ["GPT-2 with odd widths", ["fp8"], ODD],
  ] as const)("of %s in %s stays near f32's, and is not it", async ([, precisions, config]) => {
    const host = await memoryHost({ "speck.json": JSON.stringify(config) });
    const runIn = (precision: Precision) => runOn(host, { ...BASE, maxSteps: 3, precision, out: precision });
    const exact = await runIn("f32");
    const norms = new Set([exact.column("grad_norm")[0]]);
    for (const precision of precisions) {
      const { column } = await runIn(precision);
      for (const name of ["loss", "grad_norm"])
        expectClose(column(name), exact.column(name), `${name} in ${precision}`, TOLERANCE[precision]);
      norms.add(column("grad_norm")[0]);
    }
    expect(norms.size).toBe(1 + precisions.length);
  });

  test.for(["f16", "bf16"] as const)("in %s has the same bytes with checkpointing", async (precision) => {
    const host = await memoryHost();
    for (const gradCheckpoint of [false, true])
      await runOn(host, { ...BASE, maxSteps: 2, precision, gradCheckpoint, out: `${gradCheckpoint}` });
    const [plain, recomputed] = [false, true].map((out) => bytesOf(host.store, `${out}/final/model.safetensors`));
    expect((await plain).equals(await recomputed)).toBe(true);
  });

  test("of DPO that resumes in another precision scores its reference again", async () => {
    const trainData = [{ prompt: "a", chosen: " yes", rejected: " no" }];
    const [host, options] = [await memoryHost(), { ...BASE, task: "dpo" as const, trainData, lr: 0, maxSteps: 3 }];
    await runOn(host, options, 1);
    const { column } = await runOn(host, { ...options, precision: "bf16" });
    expect(column("rewards/chosen").at(-1)).toBeCloseTo(0, 7);
  });

  test.for(["f16", "fp8"] as const)("of DPO in %s starts with rewards of 0", async (precision) => {
    const trainData = ["a", "bb"].map((prompt) => ({ prompt, chosen: " yes", rejected: " no" }));
    const { column } = await runOn(await memoryHost(), { ...BASE, task: "dpo", trainData, maxSteps: 1, precision });
    for (const name of ["rewards/chosen", "rewards/rejected"]) expect(column(name)[0]).toBeCloseTo(0, 6);
  });
});
