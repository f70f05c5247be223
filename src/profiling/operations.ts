// Benchmarks of matmul and attention, which take most of a step. Each is checked against float64 on the host first.

import { uploaded } from "../autograd/create.ts";
import { attention } from "../autograd/ops/attention.ts";
import { product } from "../autograd/ops/matmul.ts";
import { frozen, parameter } from "../autograd/parameters.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import type { HostArray } from "../gpu/storage.ts";
import { encodeMask } from "../kernels/attention/mask.ts";
import { hash32 } from "../random.ts";
import { attentionReference } from "../tuning/attention-reference.ts";
import { median, type Timing, timeChecked } from "./clock.ts";

/** For one run of the benchmark. */
export interface Measurement {
  readonly ms: number;
  readonly flops?: number;
  readonly tokens?: number;
}

/** Multiples of 1/1024 between -1 and 1, which f16 holds exactly. */
function noise(size: number, seed: number): Float32Array {
  const values = new Float32Array(size);
  for (let i = 0; i < size; i++) values[i] = (hash32(seed, i) >>> 21) / 1024 - 1;
  return values;
}

/** Whether every error is within a thousandth of the largest expected value. */
export function agrees(actual: ArrayLike<number>, expected: Float32Array | Float64Array): boolean {
  const largest = Float64Array.from(expected).reduce((most, value) => Math.max(most, Math.abs(value)), 0);
  return largest > 0 && expected.every((value, i) => Math.abs(actual[i] - value) <= 1e-3 * largest);
}

export interface MatmulSize {
  readonly size: number;
  readonly form: Parameters<typeof product>[2];
  /** The operands' type. The accumulator and the result are f32. */
  readonly type: "f32" | "f16";
}

/** A matmul of two square matrices. */
export async function timeMatmul(device: Device, matmul: MatmulSize, timing: Timing): Promise<Measurement> {
  const { size, form, type } = matmul;
  const [a, b, probe] = [noise(size * size, 1), noise(size * size, 2), noise(size, 3)];
  function times(matrix: HostArray, transposed: boolean, vector: ArrayLike<number>): Float64Array {
    const [rowStep, columnStep] = transposed ? [1, size] : [size, 1];
    return new Float64Array(size).map((_, row) => {
      let sum = 0;
      for (let column = 0; column < size; column++) sum += matrix[row * rowStep + column * columnStep] * vector[column];
      return sum;
    });
  }
  // Freivalds's check: comparing (A B) r with A (B r) covers every element, and needs no matmul on the host.
  const isRight = ([c]: HostArray[]): boolean =>
    agrees(times(c, false, probe), times(a, form[0] === "T", times(b, form[1] === "T", probe)));
  const [left, right] = [a, b].map((values) => frozen(device, [size, size], type, () => values));
  const checked = { what: `matmul ${form}`, body: () => [product(left, right, form)], isRight };
  return { ms: median(await timeChecked(device, checked, timing)), flops: 2 * size ** 3 };
}

export interface AttentionSize {
  readonly rows: number;
  readonly length: number;
  readonly heads: number;
  readonly headWidth: number;
}

/** Two matmuls forward and four backward, over the pairs that a causal mask leaves. Recomputed scores do not count. */
export function attentionFlops({ rows, length, heads, headWidth }: AttentionSize): number {
  return 6 * rows * length * (length + 1) * heads * headWidth;
}

/** Causal attention, forward and backward. */
export async function timeAttention(device: Device, size: AttentionSize, timing: Timing): Promise<Measurement> {
  const { rows, length, heads, headWidth } = size;
  const tokens = rows * length;
  const values = [1, 2, 3, 4].map((seed) => noise(tokens * heads * headWidth, seed));
  const [q, k, v, dO] = values.map((each) => parameter(device, each, [tokens, heads, headWidth]));
  const ranges = encodeMask(tokens, tokens, (at) => [at - (at % length), at + 1]);
  function body(): Tensor[] {
    const o = attention(q, k, v, uploaded(device, ranges, [ranges.length]));
    // The derivative is called directly, so that no loss kernel is timed with it.
    const flows = o.origin?.backward([dO]) ?? [];
    return [o, ...flows.map(([, gradient]) => gradient)];
  }
  /** One head of one row, as [length, headWidth]. */
  const partOf = (all: HostArray, row: number, head: number): Float64Array =>
    new Float64Array(length * headWidth).map(
      (_, i) => all[((row * length + Math.floor(i / headWidth)) * heads + head) * headWidth + (i % headWidth)],
    );
  const oneHead = { queries: length, keys: length, heads: 1, kvHeads: 1, width: headWidth, scale: headWidth ** -0.5 };
  function isRightAt(results: HostArray[], row: number, head: number): boolean {
    const inputs = values.map((all) => partOf(all, row, head));
    const { o, dQ, dK, dV } = attentionReference(oneHead, (query) => [0, query + 1], inputs);
    return [o, dQ, dK, dV].every((expected, which) => agrees(partOf(results[which], row, head), expected));
  }
  const isRight = (results: HostArray[]) => isRightAt(results, 0, 0) && isRightAt(results, rows - 1, heads - 1);
  const rounds = await timeChecked(device, { what: "attention", body, isRight }, timing);
  return { ms: median(rounds), flops: attentionFlops(size) };
}
