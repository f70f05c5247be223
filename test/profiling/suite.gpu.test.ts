import { afterEach, expect, test, vi } from "vitest";
import type { Launch } from "../../src/gpu/plan.ts";
import { Program } from "../../src/gpu/program.ts";
import { type BenchReport, benchOn, type Suite } from "../../src/profiling/suite.ts";
import { benchTable, markdownOf } from "../../src/profiling/tables.ts";
import { memoryHost, sharedDevice } from "../runs/fixtures.ts";

// Tuning and the narrow precisions have tests of their own, and would only add shaders to compile.
vi.mock("../../src/tuning/tuner.ts", async (original) => ({ ...(await original()), tune: async () => [] }));
vi.mock("../../src/gpu/device.ts", async (original) => ({ ...(await original()), PRECISIONS: ["f32", "bf16"] }));
// The ceilings take a second, so they are measured only where they are the subject.
vi.mock("../../src/profiling/roofline.ts", () => ({ measureRoofline: async () => undefined }));
afterEach(() => vi.restoreAllMocks());

const SMALL: Suite = { matmul: 36, workloads: [{ model: "nano", rows: 2, length: 20 }], testMs: 0, totalMs: Infinity };
const host = await memoryHost();

async function lastReport(suite = SMALL): Promise<BenchReport> {
  const reports: BenchReport[] = [];
  for await (const report of benchOn(host, undefined, suite)) reports.push(report);
  return reports[reports.length - 1];
}

/** Kernels of these names do nothing, as when a driver drops them. */
function silence(...names: string[]): void {
  const { prepare } = Program.prototype;
  vi.spyOn(Program.prototype, "prepare").mockImplementation(function (this: Program) {
    const isSilent = ({ kernel }: Launch) => names.includes(kernel.name);
    for (const dispatch of this.plan.dispatches) if (isSilent(dispatch.launch)) Object.assign(dispatch, { groups: 0 });
    return prepare.call(this);
  });
}

test("every test is measured, and its rates follow from its size", async () => {
  const report = await lastReport();
  expect(report.results.filter(({ status }) => status !== "ok")).toEqual([]);
  const results = report.results.flatMap((result) => (result.status === "ok" ? result : []));
  expect(results.map(({ test, precision }) => `${test} ${precision}`)).toEqual([
    ...["NN", "NT", "TN", "TT"].map((form) => `matmul ${form} f32`),
    ...["attention, both ways f32", "training step f32", "decoding a token f32", "training step bf16"],
    ...["NN", "NT", "TN", "TT"].map((form) => `matmul ${form} f16`),
  ]);
  const [matmul, , , , attention, wide, decoding, narrow] = results;
  const inOneGo = (rate = 0, ms = 0) => Math.round((rate * ms) / 1000);
  expect(inOneGo(matmul.flopsPerSecond, matmul.ms)).toBe(2 * 36 ** 3);
  expect(inOneGo(attention.flopsPerSecond, attention.ms)).toBe(6 * 2 * (2 * 210) * 64);
  expect([wide, decoding].map(({ tokensPerSecond, ms }) => inOneGo(tokensPerSecond, ms))).toEqual([40, 1]);
  // Weights, gradients and two moments.
  for (const { peakBytes } of [wide, narrow]) expect(peakBytes).toBeGreaterThan(16 * 98_000);
  expect(report.running).toBeUndefined();
  expect(await host.store.list("")).toEqual(["same.txt", "speck.json", "text.txt"]);
});

test.each([
  ["matmul", ["matmul", "training", "decoding"]],
  ["attention dK dV", ["attention"]],
  ["adamw", ["training"]],
  ["write rows", ["decoding"]],
])("a silent %s kernel gets no figure", async (kernel, broken) => {
  silence(kernel);
  const { results } = await lastReport();
  const hit = results.filter(({ test }) => broken.some((word) => test.startsWith(word)));
  expect(hit.length).toBeGreaterThan(0);
  for (const result of hit) expect(result).toMatchObject({ status: "failed", reason: expect.stringMatching(/wrong/) });
});

test.each(["multiply-add loop", "streaming copy"])("a silent %s gives no ceiling", async (kernel) => {
  const { measureRoofline } = await vi.importActual<typeof import("../../src/profiling/roofline.ts")>(
    "../../src/profiling/roofline.ts",
  );
  silence(kernel);
  await expect(measureRoofline(await sharedDevice(), { ms: 0 })).rejects.toThrow("wrong result");
});

test("when the time is up, the remaining tests are listed as skipped", async () => {
  const { results } = await lastReport({ ...SMALL, totalMs: 0 });
  expect(results.map(({ status }) => status)).toEqual(Array(12).fill("skipped"));
});

test("the table says what is software, skipped or unfinished", () => {
  const label = { test: "training step", size: "a|b", precision: "f32" } as const;
  const report: BenchReport = {
    ...{ adapter: "llvmpipe", software: true, features: [], running: "decoding" },
    ceilings: { flopsPerSecond: 50e9, bytesPerSecond: 1234.4e9 },
    results: [
      { ...label, status: "ok", ms: 0.5, flopsPerSecond: 5e9, tokensPerSecond: 2048, peakBytes: 57e6 },
      { ...label, status: "skipped", reason: "No\nroom." },
    ],
  };
  expect(markdownOf(benchTable(report))).toMatchInlineSnapshot(`
    "- Adapter: llvmpipe. Features in use: none.
    - This is a software adapter: the CPU stands in for a GPU. These are not a GPU's figures.
    - Roofline peaks: 50.0 GFLOP/s in an f32 multiply-add loop, 1,234 GB/s in a copy.

    | Test          | Size | Precision |      ms | Tokens/s | GFLOP/s | % of peak | Peak MB |
    | ------------- | ---- | --------- | ------: | -------: | ------: | --------: | ------: |
    | training step | a\\|b | f32       |   0.500 |    2,048 |    5.00 |     10.0% |    57.0 |
    | training step | a\\|b | f32       | skipped |          |         |           |         |

    - training step (a|b, f32): No room.
    - Not finished: it ends before decoding."
  `);
  expect(markdownOf(benchTable({ ...report, software: false }))).not.toContain("software");
});
