// What `runner bench` and the playground measure. Sizes are fixed, so that one GPU's table compares with another's.

import { GpuError, InputError } from "../errors.ts";
import { type Device, PRECISIONS, type Precision } from "../gpu/device.ts";
import type { Kernel } from "../gpu/kernel.ts";
import { PRESETS } from "../hf/presets.ts";
import type { Host } from "../host.ts";
import { tuneWithCache } from "../tuning/cache.ts";
import { type Timing, withSharedGpu } from "./clock.ts";
import { type Measurement, timeAttention, timeMatmul } from "./operations.ts";
import { measureRoofline, type RooflinePeaks } from "./roofline.ts";
import { timeDecoding, timeTraining, type Workload } from "./workloads.ts";

interface Label {
  readonly test: string;
  readonly size: string;
  readonly precision: Precision;
}

/** A test that failed gave a wrong result or an error. One that was skipped is beyond this adapter, or its time. */
export type BenchResult = Label &
  (
    | { status: "ok"; ms: number; flopsPerSecond?: number; tokensPerSecond?: number; peakBytes: number }
    | { status: "failed" | "skipped"; reason: string }
  );

export interface BenchReport {
  readonly adapter: string;
  readonly software: boolean;
  /** The optional features that the device was opened with. */
  readonly features: readonly string[];
  readonly ceilings?: RooflinePeaks;
  readonly results: readonly BenchResult[];
  /** What is being measured now. The last report has nothing here. */
  readonly running?: string;
}

export interface Suite {
  readonly matmul: number;
  /** Attention is timed at the size of the last. */
  readonly workloads: readonly Workload[];
  /** For timing each test, besides tuning, compiling and checking it. */
  readonly testMs: number;
  /** No test begins after this long. */
  readonly totalMs: number;
}

const REFERENCE: Workload = { model: "tiny", rows: 8, length: 128 };
const TIMES = { testMs: 1000, totalMs: 90_000 };
const ON_GPU: Suite = { ...TIMES, matmul: 2048, workloads: [REFERENCE, { model: "small", rows: 8, length: 512 }] };
const SOFTWARE: Suite = { ...TIMES, matmul: 512, workloads: [REFERENCE] };

interface Test extends Label {
  measure(device: Device, timing: Timing): Promise<Measurement>;
}

/** In order of importance, since time may run out. */
function testsOf(host: Host, { matmul, workloads }: Suite): Test[] {
  const products = (type: "f32" | "f16"): Test[] =>
    (["NN", "NT", "TN", "TT"] as const).map((form) => ({
      test: `matmul ${form}`,
      size: `${matmul} cubed`,
      precision: type,
      measure: (device, timing) => timeMatmul(device, { size: matmul, form, type }, timing),
    }));
  const { model, rows, length } = workloads[workloads.length - 1];
  const { heads, width } = PRESETS[model];
  const attention: Test = {
    test: "attention, both ways",
    size: `${rows} x ${length}, ${heads} heads of ${width / heads}`,
    precision: "f32",
    measure: (device, timing) => timeAttention(device, { rows, length, heads, headWidth: width / heads }, timing),
  };
  const lossesInF32 = new Map<Workload, number[]>();
  const training = (workload: Workload, precision: Precision): Test => ({
    test: "training step",
    size: `${workload.model}, ${workload.rows} x ${workload.length}`,
    precision,
    async measure(device, timing) {
      const measured = await timeTraining(
        host,
        device,
        { ...workload, precision, expected: lossesInF32.get(workload) },
        timing,
      );
      if (precision === "f32") lossesInF32.set(workload, measured.losses);
      return measured;
    },
  });
  const decoding = (workload: Workload): Test => ({
    test: "decoding a token",
    size: workload.model,
    precision: "f32",
    measure: (device, timing) => timeDecoding(host, device, workload, timing),
  });
  const mixed = PRECISIONS.filter((precision) => precision !== "f32");
  return [
    ...products("f32"),
    attention,
    ...workloads.flatMap((workload) => [training(workload, "f32"), decoding(workload)]),
    ...workloads.flatMap((workload) => mixed.map((precision) => training(workload, precision))),
    ...products("f16"),
  ];
}

/** Gives the report so far before each test, and the whole one last. Once aborted, it throws the signal's reason. */
export async function* benchOn(host: Host, signal?: AbortSignal, given?: Suite): AsyncGenerator<BenchReport> {
  const device = await host.openDevice();
  try {
    const { software } = device.capabilities;
    const suite = given ?? (software ? SOFTWARE : ON_GPU);
    const deadline = performance.now() + suite.totalMs;
    const timing = { ms: suite.testMs, signal };
    // A browser gives every device this one.
    const features = [...device.raw.features].filter((name) => name !== "core-features-and-limits").sort();
    let report: BenchReport = { adapter: device.name, software, features, results: [] };
    yield { ...report, running: "the roofline peaks" };
    report = { ...report, ceilings: await measureRoofline(device, timing) };
    for (const { measure, ...label } of testsOf(host, suite)) {
      yield { ...report, running: `${label.test} (${label.size}, ${label.precision})` };
      signal?.throwIfAborted();
      const result: BenchResult =
        performance.now() > deadline
          ? {
              ...label,
              status: "skipped",
              reason: "The suite's time was up. Tuning is kept, so a second go gets further.",
            }
          : await withSharedGpu(device, (lent) =>
              attempt(label, lent, () => measure(lent, { ...timing, tune: tunerOf(host, lent, signal) })),
            );
      report = { ...report, results: [...report.results, result] };
    }
    yield report;
  } finally {
    device.destroy();
  }
}

/** As a run tunes, and with its cache. The trials have a device of their own, so they add nothing to the peak. */
function tunerOf(host: Host, device: Device, signal?: AbortSignal): Timing["tune"] {
  return (kernels: Kernel[]) =>
    withSharedGpu(device, async (lent) => {
      await tuneWithCache(lent, kernels, host, signal);
      for (const [key, variant] of lent.variants) device.variants.set(key, variant);
    });
}

async function attempt(label: Label, device: Device, measure: () => Promise<Measurement>): Promise<BenchResult> {
  try {
    const { ms, flops, tokens } = await measure();
    const perSecond = (count?: number): number | undefined => count && count / (ms / 1000);
    const rates = { flopsPerSecond: perSecond(flops), tokensPerSecond: perSecond(tokens) };
    return { ...label, status: "ok", ms, ...rates, peakBytes: device.memory.peak };
  } catch (error) {
    // After a lost device, no later test could run.
    if (device.failure || !(error instanceof InputError || error instanceof GpuError)) throw error;
    return { ...label, status: error instanceof InputError ? "skipped" : "failed", reason: error.message };
  }
}
