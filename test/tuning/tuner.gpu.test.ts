import "fake-indexeddb/auto";
import { expect, onTestFinished, test, vi } from "vitest";
import { BrowserHost } from "../../src/browser/host.ts";
import { BASELINE, Device } from "../../src/gpu/device.ts";
import { type Kernel, type Tuning, tuningOf, variantOf } from "../../src/gpu/kernel.ts";
import { Program } from "../../src/gpu/program.ts";
import { Persistent } from "../../src/gpu/storage.ts";
import { readPersistent } from "../../src/gpu/transfer.ts";
import { attentionForward } from "../../src/kernels/attention/attention.ts";
import { matmulKernel } from "../../src/kernels/matmul/matmul.ts";
import { eachItem } from "../../src/kernels/wgsl/template.ts";
import * as timer from "../../src/profiling/timer.ts";
import { tuneWithCache } from "../../src/tuning/cache.ts";
import * as knownAnswers from "../../src/tuning/known-answers.ts";
import * as problems from "../../src/tuning/problems.ts";
import { tune } from "../../src/tuning/tuner.ts";
import { freshDevice, fullDevice } from "../support/devices.ts";

const RIGHT = "y[i] = x[i];";
const NINE = Float32Array.from({ length: 9 }, (_, i) => i + 1);
/** What the host waits on top of the GPU's time. */
const SUBMIT_MS = 0.2;

/**
 * Variants of a copy: the milliseconds that each takes on a fake clock, and its WGSL. One whose name ends in
 * "Feature" is not offered to a baseline adapter, and one that ends in "Split" is two launches.
 */
function candidates(key: string, variants: Record<string, [ms: number, body: string]>): Kernel {
  let [now, cost] = [0, 0];
  vi.spyOn(performance, "now").mockImplementation(() => now);
  vi.spyOn(timer, "timeProgram").mockImplementation(async (_, repeats) => {
    now += SUBMIT_MS + repeats * cost;
    return cost;
  });
  onTestFinished(() => void vi.restoreAllMocks());
  const kernel: Kernel = {
    name: key,
    shader(variant) {
      cost = variants[variant][0];
      const shader = eachItem(9, {
        reads: { x: "f32" },
        writes: { y: "f32" },
        code: `fn item(i: u32) { ${variants[variant][1]} }`,
      });
      return variant.endsWith("Split") ? { ...shader, finish: { scratch: 9, shader } } : shader;
    },
    tuning: () => ({
      key,
      variants: ({ minSubgroup }) =>
        Object.keys(variants).filter((name) => minSubgroup > 0 || !name.endsWith("Feature")),
      problem: { of: "matmul", kernel },
    }),
  };
  vi.spyOn(problems, "problemOf").mockImplementation(({ problem }) => ({
    inputs: [9],
    launches: [{ kernel: problem.kernel, inputs: [0], outputSizes: [9] }],
  }));
  const copy = { inputs: [NINE], outputs: [{ expected: NINE }] };
  vi.spyOn(knownAnswers, "knownAnswerOf").mockImplementation((kernel) => ({ kernel, ...copy }));
  return kernel;
}

test.for<[string, Record<string, [number, string]>]>([
  ["fastest", { first: [10, RIGHT], fastest: [2, RIGHT], fast: [5, RIGHT] }],
  ["first", { first: [10, RIGHT], barelyFaster: [9.5, RIGHT] }],
  ["right", { first: [10, RIGHT], wrong: [1, "y[i] = x[i] + 1;"], idle: [1, ""], broken: [1, "?"], right: [5, RIGHT] }],
  ["plain", { wrongFeature: [1, ""], plain: [10, RIGHT], alsoWrongFeature: [1, ""] }],
  ["portable", { brokenFeature: [1, "?"], portable: [10, RIGHT] }],
  ["rightFeature", { rightFeature: [10, RIGHT], barelyFaster: [9.5, RIGHT] }],
  [
    "rightCandidate",
    { wrongDefault: [1, "y[i] = -x[i];"], alsoWrong: [1, "y[i] = -x[i];"], rightCandidate: [9, RIGHT] },
  ],
  // Only the known-answer test has numbers above 1.
  ["agrees", { agrees: [10, RIGHT], wrongWhenTimed: [1, "y[i] = select(0, x[i], x[i] >= 1);"] }],
  ["shorterThanASubmit", { first: [0.02, RIGHT], shorterThanASubmit: [0.01, RIGHT] }],
  ["whole", { whole: [10, RIGHT], fasterSplit: [8.5, RIGHT] }],
  ["muchFasterSplit", { whole: [10, RIGHT], muchFasterSplit: [7, RIGHT] }],
])("the variant called %s wins", async ([winner, variants]) => {
  const [device, kernel] = [await fullDevice(), candidates(winner, variants)];
  await tune(device, [kernel]);
  expect(variantOf(device, kernel)).toBe(winner);
  // Only one small staging buffer stays.
  expect(device.memory.live).toBe(4096);
});

test("a choice that was made is kept, and one that cannot run here gives way to the default", async () => {
  const [device, kernel] = [await fullDevice(), candidates("kept", { first: [1, RIGHT], slow: [9, RIGHT] })];
  device.variants.set("kept", "slow");
  await tune(device, [kernel]);
  expect(variantOf(device, kernel)).toBe("slow");
  device.variants.set("kept", "from another machine");
  expect(variantOf(device, kernel)).toBe("first");
});

test("one key cannot take all the time, and what failed at one key is not the default of a later one", async () => {
  const device = await fullDevice();
  const kernel = candidates("slow", { wrongFeature: [1, ""], slow: [4000, RIGHT], tooLate: [1, RIGHT] });
  const keyed = (key: string): Kernel => ({ ...kernel, tuning: () => ({ ...(tuningOf(kernel) as Tuning), key }) });
  const kernels = ["a", "b", "c", "d", "e", "f"].map(keyed);
  const choices = await tune(device, kernels);
  // The first key ran out of its share, and the last out of all time.
  expect([choices.get("a")?.untried, choices.get("f")?.untried]).toEqual([
    ["tooLate"],
    ["wrongFeature", "slow", "tooLate"],
  ]);
  expect(kernels.map((each) => variantOf(device, each))).toEqual(Array(6).fill("slow"));
  // The 20 seconds, and the one trial that had begun.
  expect(performance.now()).toBeLessThan(20_000 + 2 * 4000 + 1);
});

test("a compiler that never answers is left behind", async () => {
  // The first variant's two timings leave the other a few milliseconds.
  const [device, kernel] = [
    await fullDevice(),
    candidates("hung", { first: [3330, RIGHT], hung: [1, `${RIGHT} // hangs`] }),
  ];
  const compile = device.raw.createComputePipelineAsync.bind(device.raw);
  const [modules, compiles] = [
    vi.spyOn(device.raw, "createShaderModule"),
    vi.spyOn(device.raw, "createComputePipelineAsync"),
  ];
  const hangs = () => modules.mock.lastCall?.[0].code.includes("hangs");
  compiles.mockImplementation((descriptor) => (hangs() ? new Promise(() => {}) : compile(descriptor)));
  await tune(device, [kernel]);
  expect([hangs(), variantOf(device, kernel)]).toEqual([true, "first"]);
});

test("a browser keeps the choices in IndexedDB, until the driver or a variant's code changes", async () => {
  const real = await fullDevice();
  const variants: Parameters<typeof candidates>[1] = { first: [10, RIGHT], fast: [2, RIGHT] };
  const kernel = candidates("cached", variants);
  /** As after a reload: the host and the device are new. */
  async function visit(driver: string): Promise<[variant: string, wasTimed: boolean]> {
    const [device, before] = [new Device(real.name, real.capabilities, real, driver), performance.now()];
    await tuneWithCache(device, [kernel], new BrowserHost());
    device.destroy();
    return [variantOf(device, kernel), performance.now() > before];
  }
  expect(await visit("1.0")).toEqual(["fast", true]);
  expect(await visit("1.0")).toEqual(["fast", false]);
  expect(await visit("2.0")).toEqual(["fast", true]);
  variants.fast = [20, `${RIGHT} // changed`];
  expect(await visit("2.0")).toEqual(["first", true]);
  await new BrowserHost().store.write(new BrowserHost().tuningCache, "{ cut short");
  expect(await visit("2.0")).toEqual(["first", true]);
  expect(await visit("2.0")).toEqual(["first", false]);
});

test("a search that ran out of time is not final: the next run goes on with the variants that are left", async () => {
  const real = await fullDevice();
  const kernel = candidates("unfinished", { first: [10, RIGHT], slow: [8500, RIGHT], fast: [1, RIGHT] });
  const host = new BrowserHost();
  async function visit(): Promise<[variant: string, seconds: number]> {
    const [device, before] = [real.lend(), performance.now()];
    await tuneWithCache(device, [kernel, kernel], host);
    device.destroy();
    return [variantOf(device, kernel), Math.ceil((performance.now() - before) / 1000)];
  }
  expect([await visit(), await visit(), await visit()]).toEqual([
    ["first", 9],
    ["fast", 1],
    ["fast", 0],
  ]);
});

test("where no variant works, nothing is settled", async () => {
  const choices = await tune(await fullDevice(), [candidates("none", { idle: [1, ""], alsoIdle: [1, " "] })]);
  expect(choices.get("none")).toEqual({ variant: "idle", untried: ["idle", "alsoIdle"] });
});

test("a trial's repeats are one submit, timed by the GPU where it has timestamps", async ({ onTestFinished }) => {
  const device = await fullDevice();
  const [x, y] = [NINE, NINE].map(({ length: size }) => ({
    storage: new Persistent(device, "test", size),
    offset: 0,
    size,
  }));
  const shader = eachItem(9, { reads: { x: "f32" }, writes: { y: "f32" }, code: "fn item(i: u32) { y[i] += 1; }" });
  const program = new Program(device, [
    { kernel: { name: "count", shader: () => shader }, shader, reads: [x], writes: [y] },
  ]);
  const submit = vi.spyOn(device.raw.queue, "submit");
  const queries = vi.spyOn(device.raw, "createQuerySet");
  onTestFinished(() => void vi.restoreAllMocks());
  expect(await timer.timeProgram(program, 50)).toBeGreaterThanOrEqual(0);
  // A second submit fetches the timestamps.
  const hasTimestamps = Number(device.raw.features.has("timestamp-query"));
  expect([submit.mock.calls.length, queries.mock.calls.length]).toEqual([1 + hasTimestamps, hasTimestamps]);
  const counts = new Float32Array(9);
  await readPersistent(y.storage, 0, counts);
  expect(new Set(counts)).toEqual(new Set([50]));
  program.dispose();
  for (const { storage } of [x, y]) storage.dispose();
});

test("a software adapter with a GPU's kernels keeps the GPU's defaults", async () => {
  const device = await freshDevice({ software: true, kernels: "gpu" });
  const kernel = candidates("untuned", { first: [9, RIGHT], fast: [1, RIGHT] });
  await tune(device, [kernel]);
  expect(variantOf(device, kernel)).toBe("first");
});

test("a stopped tuner records nothing", async () => {
  const device = await fullDevice();
  await tune(device, [candidates("stopped", { first: [9, RIGHT], fast: [1, RIGHT] })], { signal: AbortSignal.abort() });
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
