// Workgroup memory has 32 banks of 4 bytes. Neighbouring threads whose accesses fill 128 bytes are served at once, unless
// two of them want different addresses in one bank. Each index is rewritten here to be logged, and the kernel is run.

import { expect, test } from "vitest";
import { assemble, type Kernel } from "../../src/gpu/kernel.ts";
import type { NumberType } from "../../src/gpu/number-types.ts";
import { Program } from "../../src/gpu/program.ts";
import { Persistent } from "../../src/gpu/storage.ts";
import { readPersistent, writePersistent } from "../../src/gpu/transfer.ts";
import { attentionForward } from "../../src/kernels/attention/attention.ts";
import { matmulKernel } from "../../src/kernels/matmul/matmul.ts";
import { knownAnswerOf } from "../../src/tuning/known-answers.ts";
import { fullDevice } from "../support/devices.ts";
import { from } from "../support/tiers.ts";

const BYTES = { vec4f: 16, "vec4<f32>": 16, vec4h: 8, "vec4<f16>": 8 };
/** Of each thread, the first few times that it passes each place in the code. */
const [PASSES, THREADS] = [8, 256];

/** The most addresses that meet in one bank, for each array. */
async function conflictsOf(kernel: Kernel, variant: string, type: NumberType, change = (code: string) => code) {
  const device = await fullDevice();
  const types = { reads: Array<NumberType>(4).fill(type) };
  const { kernel: small, inputs, outputs } = knownAnswerOf(kernel, types) ?? expect.unreachable();
  const shader = small.shader(variant);
  const arrays = new Map(
    [...shader.code.matchAll(/var<workgroup> (\w+): array<(vec4\S+),/g)].map(([, name, of]) => [name, BYTES[of]]),
  );
  const [sites, closers]: string[][] = [[], []];
  const logged = change(shader.code).replace(/(\w*)\[|\]/g, (text, name) => {
    if (text === "]") return closers.pop() as string;
    closers.push(arrays.has(name) ? `), ${sites.push(name) - 1})]` : "]");
    return arrays.has(name) ? `${name}[logged(u32(` : text;
  });
  const code = `${logged.replace(/fn run\((\w+): u32, (\w+): u32\) {/, "$& loggedThread = $2;")}
    var<private> loggedThread: u32;
    var<private> passes: array<u32, ${sites.length}>;
    fn logged(index: u32, site: u32) -> u32 {
      indices[(site * ${PASSES + 1} + min(passes[site], ${PASSES})) * ${THREADS} + loggedThread] = index + 1;
      passes[site]++;
      return index;
    }`;
  const log = new Uint32Array(sites.length * (PASSES + 1) * THREADS);
  const data = [...inputs, ...outputs.map(({ expected }) => new Float32Array(expected.length)), log];
  const regions = data.map(({ length: size }) => ({ storage: new Persistent(device, "test", size), offset: 0, size }));
  for (const [at, { storage }] of regions.entries()) await writePersistent(storage, 0, data[at]);
  const launch = {
    kernel: { ...small, types },
    shader: { ...shader, code, groups: 1, finish: undefined, writes: { ...shader.writes, indices: "u32" } },
    epilogue: small.stores && ("write" as const),
  };
  await new Program(device, [
    { ...launch, reads: regions.slice(0, inputs.length), writes: regions.slice(inputs.length) },
  ]).run();
  await readPersistent(regions[regions.length - 1].storage, 0, log);

  const worst = Object.fromEntries([...arrays.keys()].map((name) => [name, 0]));
  for (const [site, name] of sites.entries()) {
    const together = 128 / arrays.get(name);
    const own = log.subarray(site * (PASSES + 1) * THREADS).subarray(0, PASSES * THREADS);
    for (let first = 0; first < own.length; first += together) {
      const banks = [...new Set(own.subarray(first, first + together))].filter(Boolean).map((at) => at % together);
      worst[name] = Math.max(worst[name], ...banks.map((bank) => banks.filter((other) => other === bank).length));
    }
  }
  // A fragment moves eight rows of 16 bytes at once.
  const fragments = assemble(launch).source.matchAll(/subgroupMatrix(?:Load|Store)<[^>]*>\(&(\w+),.*, (\d+)u\)/g);
  for (const [, name, stride] of fragments) {
    const banks = new Set(Array.from({ length: 8 }, (_, row) => (row * +stride * arrays.get(name)) % 128));
    worst[name] = Math.max(worst[name], 8 / banks.size);
  }
  return worst;
}

const matmul = (form: string): Kernel =>
  matmulKernel({ batch: 1, m: 512, n: 512, k: 512, transposeA: form[0] === "T", transposeB: form[1] === "T" });
const attention = attentionForward({ queries: 1, keys: 1, heads: 1, kvHeads: 1, width: 32, scale: 1 });
const TILINGS = ["128x128", "64x64", "64x16", "16x64"].map((tile) => `workgroup-${tile}`);

// Between them, NT and TN have each operand both ways round. Attention's passes share their products' code.
test.for<[string, string, NumberType]>([
  ...["NT", "TN"].flatMap((form) => TILINGS.slice(0, from("full") ? 4 : 1).map((name) => [form, name, "f32"])),
  ["NT", "vector-team", "f32"],
  ["NN", "vector-team", "f32"],
  ["NT", "matrix-f16-8x8x8-side16-depth32-lanes32", "f16"],
  ["TN", "matrix-f16-8x8x8-side32-depth16-lanes32", "f16"],
  ["attention", "workgroup-staged1", "f32"],
  ["attention", "matrix-8x8x8-subgroups4-staged1", "f16"],
] as never)("%s, %s has no bank conflicts", async ([form, variant, type], { skip }) => {
  const { matrices } = (await fullDevice()).capabilities;
  skip(variant.startsWith("matrix") && !matrices.some(({ m }) => m === 8), "This GPU has no fragments of 8 x 8.");
  const worst = await conflictsOf(form === "attention" ? attention : matmul(form), variant, type);
  expect(worst).toEqual(Object.fromEntries(Object.keys(worst).map((name) => [name, 1])));
  expect(worst).not.toEqual({});
});

test("without its swizzle, the matmul's conflicts are found", async () => {
  const unswizzled = (code: string): string => code.replaceAll(/\(at \^ \(depth \* \d\)\)/g, "at");
  expect(await conflictsOf(matmul("NT"), "workgroup-64x64", "f32", unswizzled)).toEqual({ shared_a: 8, shared_b: 8 });
});
