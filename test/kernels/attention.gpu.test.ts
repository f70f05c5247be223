// Sizes are [queries, keys, heads, kvHeads, width]. Only a new width compiles new shaders.

import { describe, expect, test, vi } from "vitest";
import type { KeyRanges } from "../../src/kernels/attention/mask.ts";
import { rootMeanSquare } from "../../src/tuning/known-answer.ts";
import { stored } from "../../src/tuning/known-answers.ts";
import { problemOf, type TuningProblem } from "../../src/tuning/problems.ts";
import { Trials } from "../../src/tuning/trials.ts";
import {
  attentionInputs,
  attentionReference,
  attentionTuning,
  causal,
  checkAttention,
  RESULTS,
  runAttention,
} from "../support/check-attention.ts";
import { expectClose } from "../support/check-op.ts";
import { fullDevice, tensorCoresCrash } from "../support/devices.ts";
import { from, HANG_MS } from "../support/tiers.ts";

const CASES: [name: string, counts: number[], rangesOf: (query: number) => KeyRanges][] = [
  ["one token", [1, 1, 1, 1], causal],
  ["causal, in whole tiles", [64, 64, 2, 2], causal],
  ["grouped heads", [37, 37, 6, 2], causal],
  ["five groups", [3, 3, 5, 5], causal],
  ["thirteen groups", [3, 3, 13, 13], causal],
  ["a window", [101, 101, 1, 1], (query) => [Math.max(0, query - 9), query + 1]],
  ["documents", [70, 70, 2, 1], (query) => [query - (query % 23), query + 1]],
  ["two answers to a prompt", [130, 130, 1, 1], (query) => (query < 99 ? [0, query + 1] : [0, 21, 99, query + 1])],
  ["two ranges in a tile", [9, 40, 1, 1], (query) => [query, query + 2, 20, 35]],
  ["ranges that overlap or are out of order", [40, 70, 1, 1], (query) => [30, 69, 0, query]],
  ["empty rows and tiles", [70, 70, 2, 1], (query) => (query % 3 && query < 30 ? [5, 20] : [])],
  ["few queries of a long cache", [3, 77, 2, 1], (query) => [0, 60 + query]],
  ["many queries of few keys", [45, 5, 2, 2], () => [0, 5]],
];

describe.for(from("ci") ? [6, 16] : [16])("head width %i", (width) => {
  for (const [name, counts, rangesOf] of CASES) checkAttention(name, [...counts, width], rangesOf);
  checkAttention("scores that would overflow exp", [5, 40, 1, 1, width], () => [0, 40], { gain: 300, gradient: false });
});

const device = await fullDevice();
const offered = (width: number, type: "f32" | "f16" | "bf16", kernels = device.capabilities.kernels) =>
  attentionTuning(width, type).variants({ ...device.capabilities, kernels });
/** Two chunks of channels, of which the second is mostly past the edge. */
const UNIT_WIDTH = 72;
const onTensorCores = (type: "f32" | "f16" | "bf16") =>
  offered(UNIT_WIDTH, type, "gpu").find((variant) => variant.startsWith("matrix"));
const scaled = from("ci") && !tensorCoresCrash && onTensorCores("bf16");
const hasNonFinite = (values: Float32Array) => !values.every(Number.isFinite);

// A masked score has a probability of zero, and zero times NaN is NaN. So NaNs spread through every tile that a pass visits.
test.for([
  ...offered(16, "f32")
    .slice(0, from("ci") ? undefined : 1)
    .map((variant) => ["f32", variant] as const),
  ...(scaled ? [["bf16", scaled] as const] : []),
])("every pass skips masked tiles: %s, %s", async (choice) => {
  const width = choice[0] === "bf16" ? UNIT_WIDTH : 16;
  const sizes = [128, 128, 1, 1, width];
  // Rows 32 to 63 are a document of their own, which lies between the two ranges of the later queries.
  const rangesOf = (query: number): KeyRanges => {
    if (query >= 64) return [0, 20, 64, query + 1];
    return query < 32 ? [0, query + 1] : [32, query + 1];
  };
  /** Which results have a NaN outside that document, after one was put into some rows of some inputs. */
  const poisoned = async (inputs: number[], first: number, end: number, ranges = rangesOf) => {
    const values = attentionInputs(sizes);
    for (const input of inputs) values[input].fill(Number.NaN, width * first, width * end);
    const results = await runAttention(device, choice, sizes, ranges, values);
    return results.map((result) => hasNonFinite(result.fill(0, width * 32, width * 64)));
  };
  const documents = (query: number): KeyRanges => [query < 64 ? query - (query % 32) : 64, query + 1];
  expect(await poisoned([0, 1, 2, 3], 32, 64, documents)).toEqual([false, false, false, false]);
  // Forward and dQ also skip what lies between two ranges.
  expect((await poisoned([1, 2], 32, 64)).slice(0, 2)).toEqual([false, false]);
  // The control: one query and one key that are masked, but in a tile that is not.
  const allButOne = (query: number): KeyRanges => (query === 40 ? [] : [0, 40, 41, 128]);
  expect(await poisoned([0, 1, 2, 3], 40, 41, allButOne)).toEqual([true, true, true, true]);
});

describe.skipIf(!scaled)("on tensor cores", () => {
  const same = (x: number): number => x;

  /** `changes` gets each of Q, K, V and dO, with its row. Errors are relative to a result's magnitude plus the RMS. */
  async function check(type: "f16" | "bf16", counts: number[], rangesOf, changes = [same, same, same, same]) {
    const sizes = [...counts, UNIT_WIDTH];
    const inputs = attentionInputs(sizes).map((values, at) => {
      const changed = values.map((x, i) =>
        (changes[at] as (x: number, row: number) => number)(x, Math.floor(i / UNIT_WIDTH)),
      );
      return stored(changed, type).values;
    });
    const results = await runAttention(device, [type, onTensorCores(type) as string], sizes, rangesOf, inputs);
    for (const [at, expected] of attentionReference(sizes, rangesOf, inputs).entries()) {
      const unit = rootMeanSquare(expected) || 1;
      // The probabilities are rounded to f16, which has 11 bits.
      const inUnits = (values: ArrayLike<number>) => Array.from(values, (x) => x / unit);
      expectClose(inUnits(results[at]), inUnits(expected), RESULTS[at], 2 ** -8);
    }
  }

  test("f32 is not offered tensor cores, and bf16 only with scaling", () => {
    expect([onTensorCores("f32"), scaled]).toEqual([undefined, `${onTensorCores("f16")}-scaled`]);
  });

  describe.for(from("full") ? (["bf16", "f16"] as const) : (["bf16"] as const))("in %s", (type) => {
    test.for(CASES.slice(1))("%s agrees with float64", ([, counts, rangesOf]) => check(type, counts, rangesOf));

    test("scores that grow from step to step, by little and by much, update the running maximum", () => {
      const growing = (x: number, key: number): number => x * 1.015 ** key;
      return check(type, [5, 260, 1, 1], () => [0, 260], [same, growing, same, same]);
    });
  });

  test.for<[string, ...((x: number, row: number) => number)[]]>([
    ["activations of 1e6 and gradients of 1e-9", (x) => 1e6 * x, (x) => 1e-6 * x, (x) => 1e6 * x, (x) => 1e-9 * x],
    ["rows that grow", same, same, (x, row) => x * 1.1 ** row, (x, row) => 1e-9 * x * 1.05 ** row],
  ])("bf16 keeps its range: %s", ([, ...changes]) => check("bf16", [150, 150, 1, 1], causal, changes));
});

test.runIf(from("full"))(
  "the tuner's sample runs all three passes, and its check tells right from wrong in each",
  async () => {
    const tuning = attentionTuning(16, "f32");
    // A CPU has none at this width, so this is a GPU's.
    const sample = problemOf(tuning, { ...device.capabilities, software: false }) as TuningProblem;
    expect(sample.launches.map(({ kernel }) => kernel.name)).toEqual(["attention", "attention dQ", "attention dK dV"]);
    const trials = new Trials(device, sample);
    const run = (variant: string) => trials.run(variant, { deadline: performance.now() + HANG_MS });
    for (const variant of tuning.variants(device.capabilities))
      expect(await run(variant), variant).toMatchObject({ dispatches: 3 });
    // One pass at a time leaves out most of its work, but only on the sample, so its known-answer test still passes.
    for (const { kernel } of sample.launches) {
      const { shader } = kernel;
      const idle = vi.spyOn(kernel, "shader").mockImplementation((variant) => ({ ...shader(variant), groups: 1 }));
      expect(await run("registers"), kernel.name).toBe("wrong");
      idle.mockRestore();
    }
    trials.dispose();
  },
);
