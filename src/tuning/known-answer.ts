// Runs a known-answer test: one small launch, compared with the host's result in float64. A driver that miscompiles a
// shader reports no error, so this is the only way to find out. The self-test and the tuner both rely on it.

import { GpuError } from "../errors.ts";
import type { Device } from "../gpu/device.ts";
import { addendsOf, type Epilogue, type Kernel, type Types } from "../gpu/kernel.ts";
import { decode, type NumberType } from "../gpu/number-types.ts";
import { Program } from "../gpu/program.ts";
import { type HostArray, Persistent, type Region } from "../gpu/storage.ts";
import { readPersistent, writePersistent } from "../gpu/transfer.ts";
import { type KnownAnswer, knownAnswerOf, noise, stored } from "./known-answers.ts";

/** Relative to a value's magnitude plus its tensor's RMS. With 16-bit types, a kernel may round intermediate values. */
const TOLERANCE = { f32: 1e-4, mixed: 1e-2 };
const BIAS_LENGTH = 12;

export function rootMeanSquare(values: Iterable<number>): number {
  let [sum, count] = [0, 0];
  for (const value of values) if (Number.isFinite(value)) [sum, count] = [sum + value * value, count + 1];
  return Math.sqrt(sum / Math.max(1, count));
}

/** What is wrong with this variant of the kernel on this device, if anything. A kernel with no known answer passes. */
export async function faultOf(
  device: Device,
  kernel: Kernel,
  variant: string,
  epilogue: Epilogue | undefined = kernel.stores && "write",
): Promise<string | undefined> {
  const types = kernel.types ?? { reads: [] };
  const test = knownAnswerOf(kernel, types);
  if (!test) return undefined;
  const { inputs, outputs } = withEpilogue(test, epilogue);
  const lent = device.lend();
  try {
    const small = { ...test.kernel, types };
    const results = await run(lent, small, variant, epilogue, { inputs, outputs });
    return outputs.map(({ expected }, at) => mismatch(results[at], expected, types)).find(Boolean);
  } catch (error) {
    // A driver that cannot compile one variant may still train with another.
    if (!(error instanceof GpuError) || error.reason || device.failure) throw error;
    return `did not run (${error.message.replace(/\s+/g, " ")})`;
  } finally {
    lent.destroy();
  }
}

type Operands = Pick<KnownAnswer, "inputs" | "outputs">;

/** Adds the epilogue's extra inputs, filled with noise, and adds them to the first expected output. */
function withEpilogue({ inputs, outputs }: Operands, epilogue: Epilogue | undefined): Operands {
  const { length } = outputs[0].expected;
  const addends = addendsOf(epilogue).map((kind, at) => noise(kind === "bias" ? BIAS_LENGTH : length, 100 + at));
  const initial = epilogue === "accumulate" ? noise(length, 99) : outputs[0].initial;
  const terms = epilogue === "accumulate" && initial ? [initial] : addends;
  const expected = Float64Array.from(outputs[0].expected, (value, i) =>
    terms.reduce((sum, term) => sum + term[i % term.length], value),
  );
  return { inputs: [...inputs, ...addends], outputs: outputs.with(0, { expected, initial }) };
}

async function run(
  device: Device,
  kernel: Kernel,
  variant: string,
  epilogue: Epilogue | undefined,
  { inputs, outputs }: Operands,
): Promise<Float32Array[]> {
  async function region(data: HostArray): Promise<Region & { storage: Persistent }> {
    const storage = new Persistent(device, "a known-answer test", data.length);
    await writePersistent(storage, 0, data);
    return { storage, offset: 0, size: data.length };
  }
  const typeOf = (output: number): NumberType => kernel.types?.writes?.[output] ?? "f32";
  // An output starts as NaN, so that an element which is not written shows.
  const before = outputs.map(
    ({ expected, initial }, at) =>
      stored(initial ?? new Float32Array(expected.length).fill(Number.NaN), typeOf(at)).words,
  );
  const [reads, writes] = await Promise.all([inputs, before].map((arrays) => Promise.all(arrays.map(region))));
  await new Program(device, [{ kernel, shader: kernel.shader(variant), epilogue, reads, writes }]).run();
  const results: Float32Array[] = [];
  for (const [at, { storage, size }] of writes.entries()) {
    const words = new Uint32Array(size);
    await readPersistent(storage, 0, words);
    results.push(decode(words, typeOf(at)));
  }
  return results;
}

function mismatch(
  actual: Float32Array,
  expected: ArrayLike<number>,
  { reads, writes = [] }: Types,
): string | undefined {
  const tolerance = [...reads, ...writes].every((type) => type === "f32") ? TOLERANCE.f32 : TOLERANCE.mixed;
  const values = Array.from(expected);
  const rms = rootMeanSquare(values);
  const at = values.findIndex((value, i) =>
    Number.isFinite(value)
      ? !(Math.abs(actual[i] - value) <= tolerance * (rms + Math.abs(value)))
      : value === Infinity && Number.isFinite(actual[i]),
  );
  if (at < 0) return undefined;
  const short = (value: number): number => Number(value.toPrecision(6));
  return `gave ${short(actual[at])} instead of ${values[at] === Infinity ? "an overflow" : short(values[at])}`;
}
