// The variants that a software adapter is not offered, or only for other types. Each is launched here by its name.

import { describe, expect, test } from "vitest";
import { BASELINE, type Capabilities } from "../../src/gpu/device.ts";
import { addendsOf, assemble, type Epilogue, type Kernel } from "../../src/gpu/kernel.ts";
import { decode, encode, type NumberType } from "../../src/gpu/number-types.ts";
import { poolOf } from "../../src/gpu/pool.ts";
import { Program } from "../../src/gpu/program.ts";
import { Persistent, upload } from "../../src/gpu/storage.ts";
import { readPersistent, writePersistent } from "../../src/gpu/transfer.ts";
import type { MatmulShape } from "../../src/kernels/matmul/frame.ts";
import { generationKernel, matmulKernel } from "../../src/kernels/matmul/matmul.ts";
import { tensorCoreVariants } from "../../src/kernels/matmul/tensor-cores.ts";
import { faultOf } from "../../src/tuning/known-answer.ts";
import { expectClose } from "../support/check-op.ts";
import { fullDevice, tensorCoresCrash } from "../support/devices.ts";
import * as ref from "../support/reference.ts";
import { from } from "../support/tiers.ts";

const FORMS = ["NN", "NT", "TN", "TT"];

function shapeOf(form: string, [batch, m, k, n]: number[]): MatmulShape {
  return { batch, m, n, k, transposeA: form[0] === "T", transposeB: form[1] === "T" };
}

/** Runs one launch whose scratch starts as NaN. The output starts as `before`. */
async function launch(
  kernel: Kernel,
  variant: string,
  inputs: Float32Array[],
  before: Float32Array,
  epilogue: Epilogue,
) {
  const device = await fullDevice();
  const written = kernel.types?.writes?.[0] ?? "f32";
  const data = [
    ...inputs.map((values, at) => encode(values, kernel.types?.reads[at] ?? "f32")),
    encode(before, written),
  ];
  const regions = data.map(({ length: size }) => ({ storage: new Persistent(device, "test", size), offset: 0, size }));
  const [reads, output] = [regions.slice(0, -1), regions[inputs.length]];
  const program = new Program(device, [{ kernel, shader: kernel.shader(variant), epilogue, reads, writes: [output] }]);
  for (const [at, { storage }] of regions.entries()) await writePersistent(storage, 0, data[at]);
  for (const [slot, size] of program.plan.slots.entries()) {
    upload(device, poolOf(device).buffer(slot), 0, new Float32Array(size).fill(Number.NaN));
  }
  await program.run();
  const words = new Uint32Array(output.size);
  await readPersistent(output.storage, 0, words);
  program.dispose();
  for (const { storage } of regions) storage.dispose();
  return { values: decode(words, written), dispatches: program.plan.dispatches.length };
}

interface Case {
  reads?: NumberType[];
  written?: NumberType;
  epilogue?: Epilogue;
  kernelFor?: typeof matmulKernel;
}

/** Compares with float64 on the inputs as they are stored, and gives the number of dispatches. */
async function check(variant: string, shape: MatmulShape, options: Case = {}): Promise<number> {
  const { reads = ["f32", "f32"], written = "f32", epilogue = "write", kernelFor = matmulKernel } = options;
  const { batch, m, n, k, transposeA, transposeB } = shape;
  const stored = (size: number, type: NumberType, seed: number) =>
    decode(new Uint32Array(encode(ref.noise(size, seed), type).buffer), type).slice(0, size);
  const [a, b] = [stored(batch * m * k, reads[0], 1), stored(batch * k * n, reads[1], 2)];
  const matrix = (data: Float32Array, rows: number, columns: number, isTurned: boolean) =>
    isTurned
      ? ref.transpose({ shape: [batch, columns, rows], data: Float64Array.from(data) })
      : { shape: [batch, rows, columns], data: Float64Array.from(data) };
  const rounded =
    variant.includes("f16") && !variant.includes("scaled")
      ? decode(new Uint32Array(encode(b, "f16").buffer), "f16").slice(0, b.length)
      : b;
  const { data } = ref.matmul(matrix(a, m, k, transposeA), matrix(rounded, k, n, transposeB));
  const addends = addendsOf(epilogue).map((kind, at) => ref.noise(kind === "bias" ? n : data.length, 3 + at));
  const before = epilogue === "accumulate" ? ref.noise(data.length, 9) : new Float32Array(data.length).fill(Number.NaN);
  const terms = epilogue === "accumulate" ? [before] : addends;
  const expected = data.map((value, i) => terms.reduce((sum, term) => sum + term[i % term.length], value));
  const kernel = { ...kernelFor(shape), types: { reads, writes: [written] } };
  const { values, dispatches } = await launch(kernel, variant, [a, b, ...addends], before, epilogue);
  expectClose(values, expected, variant, written === "f32" ? undefined : 2 ** -11 + 2e-5);
  return dispatches;
}

describe.for(["workgroup-128x128", "workgroup-64x64", "workgroup-64x16", "workgroup-16x64"])("%s", (variant) => {
  // Between them, these two have each operand both ways round.
  test.for(from("full") ? FORMS : ["NT", "TN"])("%s", async (form) => {
    await check(variant, shapeOf(form, [1, 132, 68, 136]));
    await check(variant, shapeOf(form, [2, 131, 67, 133]));
  });
});

test("subgroup-32x16, in which a lane holds two of the shared blocks", async ({ skip }) => {
  skip((await fullDevice()).capabilities.minSubgroup < 4, "This GPU has no subgroups.");
  await check("subgroup-32x16", shapeOf("NT", [2, 67, 20, 72]));
});

describe("panel", () => {
  // Several panels deep and several tiles across and down, none of them whole.
  test.for<[string, number[], Case]>([
    ["NN", [1, 260, 136, 72], { epilogue: ["bias", "add"] }],
    ["NT", [2, 259, 131, 69], {}],
    ["TN", [1, 260, 131, 72], { epilogue: "accumulate" }],
    ["TT", [2, 7, 65, 3], {}],
    ["NT", [1, 9, 96, 68], { reads: ["f16", "bf16"], written: "f16" }],
    ["TN", [1, 12, 68, 68], { reads: ["bf16", "fp8"] }],
  ])("%s %j %j", ([form, sizes, options]) => check("panel", shapeOf(form, sizes), options));

  // lavapipe has been known to end a shader's loops after 65,535 iterations in all.
  test("a long k is summed to its end", async () => {
    const [m, k, n] = [256, 2 ** 15, 4];
    const inputs = [m * k, k * n].map((size) => new Float32Array(size).fill(1));
    const kernel = matmulKernel(shapeOf("TN", [1, m, k, n]));
    const { values } = await launch(kernel, "panel", inputs, new Float32Array(m * n), "accumulate");
    expect(new Set(values)).toEqual(new Set([k]));
  });
});

test("every tile is reached where the last band of them is short", () =>
  check("workgroup-16x64", shapeOf("NN", [2, 11 * 16, 4, 132])));

describe("split-K", () => {
  const variant = "workgroup-64x16 split";

  test.for<[string, number[], Case]>([
    ["TN", [1, 68, 404, 20], { epilogue: "accumulate" }],
    ["TN", [3, 5, 257, 7], {}],
    ["NT", [2, 67, 301, 5], { epilogue: ["bias", "add"] }],
    ["NN", [1, 8, 260, 12], { reads: ["f16", "bf16"], written: "f16", epilogue: ["add"] }],
  ])("%s %j %j", async ([form, sizes, options]) => {
    expect(await check(variant, shapeOf(form, sizes), options)).toBe(2);
  });

  test("a short k is not split, nor is a C with tiles enough", () => {
    const finishOf = (...sizes: number[]) => matmulKernel(shapeOf("TN", sizes)).shader(variant).finish;
    expect([finishOf(1, 64, 128, 16), finishOf(1, 2048, 8192, 2048)]).toEqual([undefined, undefined]);
    expect(finishOf(1, 64, 2 ** 20, 16)?.scratch).toBe(256 * 64 * 16);
  });
});

describe.skipIf(tensorCoresCrash)("tensor cores", () => {
  async function offered(skip: (why: string) => never, change: Partial<Capabilities> = {}): Promise<string[]> {
    const capabilities = { ...(await fullDevice()).capabilities, ...change };
    const variants = [...tensorCoreVariants(capabilities, "f16"), ...tensorCoreVariants(capabilities, "f32")];
    return capabilities.matrices.length > 0 ? variants : skip("This GPU has no tensor cores.");
  }
  const reads: NumberType[] = ["f16", "f16"];
  /** The same code with fewer fragments, which a CPU takes seconds less to compile. */
  const small = (variant: string): string => variant.replace("side32", "side16");

  test.for(FORMS)("%s", async (form, { skip }) => {
    const variants = await offered(skip);
    expect(variants).not.toEqual([]);
    const { software } = (await fullDevice()).capabilities;
    for (const variant of variants) {
      await check(
        software && !(form === "NT" && from("full")) ? small(variant) : variant,
        shapeOf(form, [1, 132, 44, 136]),
        { reads },
      );
      if (!software || form[0] === form[1]) await check(small(variant), shapeOf(form, [2, 67, 37, 69]), { reads });
    }
  });

  test("with epilogues, split, and with B in other types", async ({ skip }) => {
    const [variant] = (await offered(skip)).map(small);
    await check(`${variant} split`, shapeOf("TN", [1, 12, 300, 20]), { reads: ["f16", "fp8"], epilogue: "accumulate" });
    await check(variant, shapeOf("NT", [1, 5, 32, 12]), {
      reads: ["f16", "bf16"],
      written: "f16",
      epilogue: ["bias", "add"],
    });
  });

  test.for<[string, NumberType, NumberType]>([
    ["NT", "bf16", "bf16"],
    ["NN", "bf16", "int8"],
  ])("%s with a second product, in %s and %s", async ([form, a, b], { skip }) => {
    await offered(skip);
    const device = await fullDevice();
    const [variant] = tensorCoreVariants(device.capabilities, "f16", true).slice(-1).map(small);
    const kernel = matmulKernel({ ...shapeOf(form, [1, 68, 96, 72]), second: { k: 12, sameTypes: a === b } });
    expect(await faultOf(device, { ...kernel, types: { reads: [a, b, a, a] } }, variant, ["add"])).toBeUndefined();
  });

  describe("bf16, scaled into f16", () => {
    const variantOf = async (skip: (why: string) => never) => {
      const [variant] = tensorCoreVariants((await fullDevice()).capabilities, "f16", true).slice(-1);
      return variant ? small(variant) : skip("This GPU has no tensor cores that take f16.");
    };

    test("agrees with float64, with ragged edges, epilogues and split-K", async ({ skip }) => {
      const variant = await variantOf(skip);
      await check(variant, shapeOf("NT", [2, 36, 76, 40]), { reads: ["bf16", "bf16"] });
      await check(variant, shapeOf("NN", [2, 35, 37, 33]), { reads: ["bf16", "bf16"], epilogue: ["add"] });
      await check(`${variant} split`, shapeOf("TN", [1, 12, 300, 20]), {
        reads: ["bf16", "f16"],
        epilogue: "accumulate",
      });
    });

    // The size of A's and of B's numbers, by their place in k and their row.
    test.for<[string, (k: number, row: number) => number, (k: number) => number]>([
      ["activations of 1e6 and gradients of 1e-9", () => 1e6, () => 1e-9],
      ["both ends of bf16's range", () => 1e37, () => 1e-30],
      ["a tiny product", () => 1e-15, () => 1e-15],
      ["numbers that grow along k", (k) => 1.1 ** k, (k) => 1e-9 * 1.02 ** k],
      ["zeros at first", (k) => (k < 40 ? 0 : 1e6), () => 1],
      ["rows a million times apart", (_, row) => (row % 2 ? 1e-3 : 1e3), () => 1],
    ])("keeps %s", async ([, sizeOfA, sizeOfB], { skip }) => {
      const [m, k, n] = [8, 132, 12];
      const [a, b] = [sizeOfA, sizeOfB].map((size, at) => {
        const values = ref.noise((at ? n : m) * k, at).map((x, i) => x * size(i % k, Math.floor(i / k)));
        return decode(encode(values, "bf16") as Uint32Array, "bf16");
      });
      const kernel = {
        ...matmulKernel(shapeOf("NT", [1, m, k, n])),
        types: { reads: ["bf16", "bf16"] as NumberType[] },
      };
      const { values } = await launch(
        kernel,
        await variantOf(skip),
        [a, b],
        new Float32Array(m * n).fill(Number.NaN),
        "write",
      );
      for (const [at, value] of values.entries()) {
        const terms = Array.from({ length: k }, (_, i) => a[Math.floor(at / n) * k + i] * b[(at % n) * k + i]);
        expect(Math.abs(value - ref.total(terms)) / Math.hypot(...terms), `element ${at}`).toBeLessThan(2e-5);
      }
    });

    test.for([Infinity, Number.NaN])("does not hide %s", async (bad, { skip }) => {
      const kernel = {
        ...matmulKernel(shapeOf("NT", [1, 1, 4, 4])),
        types: { reads: ["bf16", "bf16"] as NumberType[] },
      };
      const inputs = [Float32Array.of(1, bad, 1, 1), new Float32Array(16).fill(1)];
      const { values } = await launch(kernel, await variantOf(skip), inputs, new Float32Array(4), "write");
      expect(values.filter(Number.isFinite)).toHaveLength(0);
    });
  });

  test("subgroups may be smaller than the largest that the GPU reports", async ({ skip }) => {
    const [variant] = (await offered(skip, { maxSubgroup: 128 })).map(small);
    await check(variant, shapeOf("NT", [1, 68, 44, 72]), { reads });
  });

  test("an overflow in A reaches its own row and no other, so loss scaling sees it", async ({ skip }) => {
    const [variant] = (await offered(skip)).map(small);
    const kernel = { ...matmulKernel(shapeOf("NT", [1, 2, 4, 4])), types: { reads } };
    const a = Float32Array.of(1, 1, 1, 1, 1, 1, 1, Infinity);
    const { values } = await launch(
      kernel,
      variant,
      [a, new Float32Array(16).fill(60_000)],
      new Float32Array(8),
      "write",
    );
    expect([...values]).toEqual([...Array(4).fill(240_000), ...Array(4).fill(Infinity)]);
  });

  const GPUS: [string, Partial<Capabilities>][] = [
    ["NVIDIA", { maxSubgroup: 32, matrices: [16, 8].map((n) => ({ input: "f16", m: 16, n, k: 16 })) }],
    ["AMD", { maxSubgroup: 64, matrices: [{ input: "f16", m: 16, n: 16, k: 16 }] }],
    ["Intel", { maxSubgroup: 32, matrices: [{ input: "f16", m: 8, n: 16, k: 16 }] }],
    ["Apple", { maxSubgroup: 32, matrices: [{ input: "f32", m: 8, n: 8, k: 8 }] }],
  ];

  // Only a pipeline is held against the GPU's own fragment sizes, so a module can be checked at any.
  test.for(GPUS)(
    "at the sizes of %s they are offered, valid, and within the default limits",
    async ([, gpu], { skip }) => {
      await offered(skip);
      const [device, capabilities] = [await fullDevice(), { ...BASELINE, ...gpu }];
      for (const form of FORMS) {
        const kernel = { ...matmulKernel(shapeOf(form, [1, 512, 512, 512])), types: { reads } };
        const variants = kernel.tuning?.(reads).variants(capabilities) ?? [];
        // The default runs unchecked where there is no tuning.
        expect(variants.findIndex((name) => name.startsWith("matrix"))).toBeGreaterThan(0);
        expect(kernel.tuning?.(["f32", "f32"]).variants(capabilities).join()).not.toContain("f16");
        const forBf16 = kernel.tuning?.(["bf16", "bf16"]).variants(capabilities) ?? [];
        expect(forBf16.filter((name) => name.includes("f16") && !name.includes("scaled"))).toEqual([]);
        for (const variant of new Set([...variants, ...forBf16].filter((name) => name.startsWith("matrix")))) {
          const shader = kernel.shader(variant);
          const { source: code } = assemble({ kernel, shader, epilogue: "write" });
          await device.guard(`in ${variant}`, (raw) => raw.createShaderModule({ code }));
          const arrays = [...code.matchAll(/var<workgroup> \w+: array<vec4<?f(16)?\w*>?, (\d+)>/g)];
          expect(arrays).toHaveLength(3);
          expect(arrays.reduce((sum, [, bits, size]) => sum + (bits ? 8 : 16) * +size, 0)).toBeLessThanOrEqual(16_384);
          expect([shader.threads <= 256, shader.threads % capabilities.maxSubgroup]).toEqual([true, 0]);
        }
      }
    },
  );
});

describe.for(["NN", "NT"])("decoding %s", (form) => {
  test.for(["vector-team", "vector-alone"])("%s", async (variant) => {
    const kernelFor = (shape: MatmulShape) => generationKernel(shape, "decode");
    await check(variant, shapeOf(form, [1, 1, 260, 68]), { kernelFor, reads: ["f32", "bf16"], epilogue: ["bias"] });
    await check(variant, shapeOf(form, [2, 3, 131, 67]), { kernelFor });
    await check(variant, shapeOf(form, [1, 11, 8, 12]), { kernelFor });
  });

  test.for([
    ["cpu", "decode"],
    ["gpu", "decode"],
    ["gpu", "prefill"],
  ] as const)(
    "a row's bits do not depend on the rows beside it, with the kernels of a %s to %s",
    async ([kernels, phase]) => {
      const capabilities = { ...(await fullDevice()).capabilities, kernels };
      const [k, n, rows] = [260, 72, [] as Float32Array[]];
      const [a, b] = [ref.noise(32 * k, 1), ref.noise(k * n, 2)];
      for (const m of [1, 3, 32]) {
        const kernel = generationKernel(shapeOf(form, [1, m, k, n]), phase);
        const [variant] = kernel.tuning?.([]).variants(capabilities) ?? [];
        const { values } = await launch(kernel, variant, [a.subarray(0, m * k), b], new Float32Array(m * n), "write");
        rows.push(values.slice(0, n));
      }
      expect(rows[0]).not.toContain(0);
      expect(rows.slice(1)).toEqual([rows[0], rows[0]]);
    },
  );
});
