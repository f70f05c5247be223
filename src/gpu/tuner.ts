// Picks each kernel's variant by timing all of them on this adapter. No tile shape is best on every card, and a
// shader that fails runs very fast, so a variant counts only if its result agrees with the default's.

import { GpuError } from "../errors.ts";
import type { Device } from "./device.ts";
import { type Kernel, type TuningProblem, tuningOf } from "./kernel.ts";
import { encode } from "./number-types.ts";
import type { Launch } from "./plan.ts";
import { Program } from "./program.ts";
import { type HostArray, type Region, Resident } from "./storage.ts";
import { readResident, writeResident } from "./transfer.ts";

/** Keys that are still open after this long keep their default. */
const BUDGET_MS = 20_000;
/** A rival must be this much faster than the default, so that noise does not decide. */
const MARGIN = 0.9;
/** A timing is long enough to trust at this length. Fast GPUs repeat the work to reach it. */
const TIMING_MS = 5;

export function variantOf(device: Device, kernel: Kernel): string {
  const tuning = tuningOf(kernel);
  if (!tuning) return "";
  // A choice from a cache or another machine may name a variant that this adapter cannot run.
  const variants = tuning.variants(device.capabilities);
  return variants.find((variant) => variant === device.variants.get(tuning.key)) ?? variants[0];
}

/** Times the kernels that have no choice in `device.variants` yet, and puts the winners there. */
export async function tune(device: Device, kernels: Iterable<Kernel>, signal?: AbortSignal): Promise<void> {
  const deadline = performance.now() + BUDGET_MS;
  for (const kernel of kernels) {
    const tuning = tuningOf(kernel);
    if (signal?.aborted) return;
    if (!tuning || device.variants.has(tuning.key)) continue;
    const variants = tuning.variants(device.capabilities);
    const problem = variants.length > 1 && performance.now() < deadline && tuning.sample?.(device.capabilities);
    device.variants.set(tuning.key, problem ? await fastest(device, problem, variants) : variants[0]);
  }
}

async function fastest(device: Device, problem: TuningProblem, [first, ...rivals]: string[]): Promise<string> {
  const values = problem.inputs.map((input, index) => {
    const first = problem.launches.find(({ inputs }) => inputs.includes(index));
    const type = first?.kernel.types?.reads[first.inputs.indexOf(index)] ?? "f32";
    return typeof input === "number" ? encode(noise(input), type) : input;
  });
  const expected = await measure(device, problem, values, first);
  let best = { variant: first, ms: expected.ms * MARGIN };
  for (const variant of rivals) {
    const trial = await measure(device, problem, values, variant).catch((error) => {
      // A driver that cannot compile one variant can still train with another.
      if (!(error instanceof GpuError)) throw error;
    });
    if (trial && trial.ms < best.ms && agree(trial.outputs, expected.outputs)) best = { variant, ms: trial.ms };
  }
  return best.variant;
}

async function measure(
  device: Device,
  problem: TuningProblem,
  values: readonly HostArray[],
  variant: string,
): Promise<{ ms: number; outputs: Float32Array[] }> {
  const whole = (storage: Resident): Region => ({ storage, offset: 0, size: storage.size });
  const inputs = values.map(({ length }) => new Resident(device, "tuning input", length));
  const outputs = problem.launches.map(({ outputSizes }) =>
    outputSizes.map((size) => new Resident(device, "tuning", size)),
  );
  const launches = problem.launches.map(
    ({ kernel, inputs: used }, index): Launch => ({
      kernel,
      shader: kernel.shader(variant),
      epilogue: kernel.stores && "write",
      reads: used.map((input) => whole(inputs[input])),
      writes: outputs[index].map(whole),
    }),
  );
  const program = new Program(device, launches);
  try {
    for (const [index, input] of inputs.entries()) await writeResident(input, 0, values[index]);
    await program.run();
    const results = outputs.flat().map(({ size }) => new Float32Array(size));
    for (const [index, output] of outputs.flat().entries()) await readResident(output, 0, results[index]);
    const once = await time(program, 1);
    return { ms: Math.min(once, await time(program, Math.ceil(TIMING_MS / Math.max(once, 0.2)))), outputs: results };
  } finally {
    program.dispose();
    for (const resident of [...inputs, ...outputs.flat()]) resident.dispose();
  }
}

async function time(program: Program, runs: number): Promise<number> {
  const start = performance.now();
  await Promise.all(Array.from({ length: runs }, () => program.run()));
  await program.device.finish();
  return (performance.now() - start) / runs;
}

function noise(size: number): Float32Array {
  return new Float32Array(size).map(() => Math.random() - 0.5);
}

function agree(actual: readonly Float32Array[], expected: readonly Float32Array[]): boolean {
  const close = (a: number, b: number): boolean => Math.abs(a - b) <= 1e-3 * (1 + Math.abs(b));
  return actual.every((output, index) => output.every((value, at) => close(value, expected[index][at])));
}
