// `checkOp` holds an operation's value and gradients against a float64 reference, on the baseline device and the full
// one: in every variant, or in the quick tier in each device's default. Every buffer that it may write starts as NaN,
// so an element that it forgets shows.

import { expect, test } from "vitest";
import { full, tensor } from "../../src/autograd/create.ts";
import { nodesFor } from "../../src/autograd/graph.ts";
import { parameter } from "../../src/autograd/parameters.ts";
import { build, lower } from "../../src/autograd/run.ts";
import { record, type Tensor } from "../../src/autograd/tensor.ts";
import type { Device } from "../../src/gpu/device.ts";
import { tuningOf } from "../../src/gpu/kernel.ts";
import { poolOf } from "../../src/gpu/pool.ts";
import { Persistent, upload } from "../../src/gpu/storage.ts";
import { readPersistent, writePersistent } from "../../src/gpu/transfer.ts";
import { baselineDevice, fullDevice } from "./devices.ts";
import { type Array64, count, noise } from "./reference.ts";
import { from } from "./tiers.ts";

/** A shape to fill with noise between -1 and 1, or with what `values` makes of that noise. */
export type Input = number[] | { shape: number[]; values: (noise: number, index: number) => number };
export type Operation = (...inputs: Tensor[]) => Tensor;
export type Reference = (...inputs: Array64[]) => Array64;

export interface CheckOptions {
  /** False where there is no gradient, or where differences cannot find it. */
  gradient?: boolean;
  /** Varies only the kernels with this tuning key, or "none", where others' variants are costly and checked elsewhere. */
  only?: string;
}

/** Sizes that give 5 and 13 groups, the last one partly empty, at 64 rows or 128 elements to a group. */
export const MANY_ROWS = [317, 829];

const TOLERANCE = 2e-5;
const GUARD = new Float32Array(64).fill(12_345);

export const exactly = (...values: number[]): Input => ({ shape: [values.length], values: (_, i) => values[i] });

export function checkOp(name: string, op: Operation, reference: Reference, inputs: Input[], options?: CheckOptions) {
  const shapes = inputs.map((input) => `[${"shape" in input ? input.shape : input}]`).join(" ");
  test(`${name} ${shapes}`, () => verifyOp(op, reference, inputs, options));
}

export async function verifyOp(op: Operation, reference: Reference, inputs: Input[], options: CheckOptions = {}) {
  const arrays = inputs.map((input, seed): Array64 => {
    const { shape, values } = "shape" in input ? input : { shape: input, values: (value: number) => value };
    return { shape, data: Float64Array.from(noise(count(shape), seed).map(values)) };
  });
  const expected = reference(...arrays);
  const dy = noise(expected.data.length, 50);
  const probes = options.gradient === false ? [] : arrays.map((_, index) => slopesOf(reference, arrays, index, dy));

  const covered = new Set<string>();
  for (const device of [await baselineDevice(), await fullDevice()]) {
    const leaves = arrays.map(({ shape, data }) => parameter(device, data, shape));
    const y = op(...leaves);
    expect(y.shape).toEqual(expected.shape);
    // A stand-in for a loss, which sends `dy` back and needs no kernel.
    const loss = record([y], full(device, [], 0), () => [tensor(device, dy, y.shape)]);
    const gradients = probes.length > 0 ? loss.backward() : undefined;
    const results = [y, ...(gradients ? leaves.map((leaf) => gradients.of(leaf)) : [])];

    const tunings = lower(device, nodesFor(results), results)
      .flatMap(({ kernel }) => tuningOf(kernel) ?? [])
      .filter(({ key }) => key === (options.only ?? key));
    const offers = tunings.map((tuning) => tuning.variants(device.capabilities));
    const rivals = from("ci") ? offers.flatMap((offer) => offer.slice(1)) : [];
    // The full device differs only in its features, so it repeats no rival that the baseline has run.
    for (const variant of new Set(["default", ...rivals.filter((rival) => !covered.has(rival))])) {
      for (const { key } of tunings) device.variants.set(key, variant);
      const where = `${variant} variant, ${device.capabilities.maxGroups > 4 ? "full" : "baseline"} device`;
      const [value, ...slopes] = await runPoisoned(device, results);
      expectClose(value, expected.data, `value (${where})`);
      for (const [index, slope] of slopes.entries()) expectSlopes(slope, probes[index], `gradient ${index} (${where})`);
    }
    for (const variant of offers.flat()) covered.add(variant);
    device.variants.clear();
    for (const leaf of leaves) leaf.dispose();
  }
}

/** Each element must be within `tolerance` times one more than its size. NaN and infinity must match exactly. */
export function expectClose(
  actual: ArrayLike<number>,
  expected: ArrayLike<number>,
  what = "value",
  tolerance = TOLERANCE,
) {
  expect(actual.length, `length of ${what}`).toBe(expected.length);
  for (let i = 0; i < expected.length; i++) {
    const close =
      Number.isFinite(expected[i]) && Math.abs(actual[i] - expected[i]) <= tolerance * (1 + Math.abs(expected[i]));
    if (!close) expect(actual[i], `${what} at ${i}`).toBe(expected[i]);
  }
}

export async function runPoisoned(device: Device, tensors: Tensor[]): Promise<Float32Array[]> {
  const { program, results, dispose } = build(device, nodesFor(tensors), tensors);
  const poison = (size: number): Float32Array => new Float32Array(size).fill(Number.NaN);
  const computed = results.filter((_, index) => tensors[index].region.storage.kind === "transient");
  const outputs = new Set(
    computed.map(({ region }) => region.storage).filter((storage) => storage instanceof Persistent),
  );
  try {
    for (const output of outputs) {
      output.size += GUARD.length;
      await writePersistent(output, 0, poison(output.size));
      await writePersistent(output, output.size - GUARD.length, GUARD);
    }
    await device.guard("while poisoning the pool", () => {
      program.plan.slots.forEach((size, slot) => void upload(device, poolOf(device).buffer(slot), 0, poison(size)));
    });
    await program.run();
    for (const output of outputs) {
      const guard = new Float32Array(GUARD.length);
      await readPersistent(output, output.size - GUARD.length, guard);
      expect(guard, "the values after an output").toEqual(GUARD);
    }
    const values: Float32Array[] = [];
    for (const result of results) values.push((await result.read()) as Float32Array);
    return values;
  } finally {
    dispose();
  }
}

/** How fast the sum of dy * reference changes as one input moves in a direction. */
interface Probe {
  readonly name: string;
  readonly direction: Float32Array;
  readonly slope: number;
}

/** A small input is probed at each element. A large one at a few, and along directions that move all of them. */
function slopesOf(reference: Reference, inputs: Array64[], index: number, dy: Float32Array): Probe[] {
  const { shape, data } = inputs[index];
  const step = 1e-6;
  const probe = (name: string, direction: Float32Array): Probe => {
    const [above, below] = [step, -step].map(
      (by) => reference(...inputs.with(index, { shape, data: data.map((value, i) => value + by * direction[i]) })).data,
    );
    return {
      name,
      direction,
      slope: dy.reduce((sum, weight, i) => sum + (weight * (above[i] - below[i])) / (2 * step), 0),
    };
  };
  const small = data.length <= 200;
  const elements = small ? [...data.keys()] : [0, data.length >> 1, data.length - 1];
  return [
    ...elements.map((i) => probe(`at ${i}`, new Float32Array(data.length).fill(1, i, i + 1))),
    ...(small ? [] : [1, 2, 3]).map((n) => probe(`along direction ${n}`, noise(data.length, 60 + n).map(Math.sign))),
  ];
}

function expectSlopes(gradient: Float32Array, probes: Probe[], what: string): void {
  expect(
    gradient.findIndex((value) => !Number.isFinite(value)),
    `first non-finite element of ${what}`,
  ).toBe(-1);
  for (const { name, direction, slope } of probes) {
    const actual = gradient.reduce((sum, value, i) => sum + value * direction[i], 0);
    const scale = Math.sqrt(gradient.reduce((sum, value, i) => sum + (value * direction[i]) ** 2, 0));
    const message = `${what} ${name} is ${actual}, not ${slope}`;
    expect(Math.abs(actual - slope), message).toBeLessThanOrEqual(TOLERANCE * (1 + scale));
  }
}
