import { full, tensor } from "../../src/autograd/create.ts";
import { attention } from "../../src/autograd/ops/attention.ts";
import { parameter } from "../../src/autograd/parameters.ts";
import { record } from "../../src/autograd/tensor.ts";
import type { Device } from "../../src/gpu/device.ts";
import type { Tuning } from "../../src/gpu/kernel.ts";
import { attentionForward } from "../../src/kernels/attention/attention.ts";
import { encodeMask, type KeyRanges } from "../../src/kernels/attention/mask.ts";
import { type CheckOptions, checkOp, runPoisoned } from "./check-op.ts";
import * as ref from "./reference.ts";

export const causal = (query: number): KeyRanges => [0, query + 1];

export function checkAttention(
  name: string,
  [queries, keys, heads, kvHeads, width]: number[],
  rangesOf: (query: number) => KeyRanges,
  { gain = 2, ...options }: CheckOptions & { gain?: number } = {},
): void {
  const keyShape = [keys, kvHeads, width];
  checkOp(
    name,
    (q, k, v) => attention(q, k, v, tensor(q.device, encodeMask(queries, keys, rangesOf))),
    (q, k, v) => ref.attention(q, k, v, rangesOf),
    [{ shape: [queries, heads, width], values: (x) => gain * x }, keyShape, keyShape],
    options,
  );
}

type Type = "f32" | "f16" | "bf16";

export const RESULTS = ["O", "dQ", "dK", "dV"];

/** Noise for Q, K, V and dO. */
export function attentionInputs([queries, keys, heads, kvHeads, width]: number[]): Float32Array[] {
  const rows = [queries * heads, keys * kvHeads, keys * kvHeads, queries * heads];
  return rows.map((count, seed) => ref.noise(count * width, seed));
}

export function attentionTuning(width: number, type: Type): Tuning {
  return attentionForward({ queries: 1, keys: 1, heads: 1, kvHeads: 1, width, scale: 1 }).tuning?.([type]) as Tuning;
}

/** Gives the `RESULTS` of one variant, in f32 or with operands in 16 bits. */
export async function runAttention(
  device: Device,
  [type, variant]: readonly [Type, string],
  [queries, keys, heads, kvHeads, width]: number[],
  rangesOf: (query: number) => KeyRanges,
  inputs: Float32Array[],
): Promise<Float32Array[]> {
  const shapes = [
    [queries, heads, width],
    [keys, kvHeads, width],
    [keys, kvHeads, width],
  ];
  const [q, k, v] = shapes.map((shape, index) => parameter(device, inputs[index], shape));
  const o = attention(q, k, v, tensor(device, encodeMask(queries, keys, rangesOf)));
  const gradients = record([o], full(device, [], 0), () => [tensor(device, inputs[3], o.shape)]).backward();
  device.precision = type;
  device.variants.set(attentionTuning(width, type).key, variant);
  // A software adapter is offered a GPU's variants only if it asks for them.
  const { kernels } = device.capabilities;
  if (variant.startsWith("matrix")) Object.assign(device.capabilities, { kernels: "gpu" });
  try {
    return await runPoisoned(device, [o, ...[q, k, v].map((leaf) => gradients.of(leaf))]);
  } finally {
    Object.assign(device.capabilities, { kernels });
    device.precision = "f32";
    device.variants.clear();
    for (const leaf of [q, k, v]) leaf.dispose();
  }
}

/** The `RESULTS` in float64, by the chain rule. */
export function attentionReference(
  [queries, keys, heads, kvHeads, width]: number[],
  rangesOf: (query: number) => KeyRanges,
  [q, k, v, dO]: Float32Array[],
): Float64Array[] {
  const [o, dQ, dK, dV] = [q, q, k, v].map(({ length }) => new Float64Array(length));
  const channels = [...Array(width).keys()];
  const dot = (a: ArrayLike<number>, i: number, b: ArrayLike<number>, j: number): number =>
    channels.reduce((sum, c) => sum + a[i + c] * b[j + c], 0);
  for (let row = 0; row < queries * heads; row++) {
    const [a = 0, b = 0, c = 0, d = 0] = rangesOf(Math.floor(row / heads));
    const own = row * width;
    const starts = [...Array(keys).keys()]
      .filter((key) => (key >= a && key < b) || (key >= c && key < d))
      .map((key) => (key * kvHeads + Math.floor(((row % heads) * kvHeads) / heads)) * width);
    const powers = starts.map((start) => Math.exp(dot(q, own, k, start) / Math.sqrt(width)));
    const total = powers.reduce((sum, power) => sum + power, 0);
    for (const [n, start] of starts.entries())
      for (const c of channels) o[own + c] += (powers[n] / total) * v[start + c];
    for (const [n, start] of starts.entries()) {
      const weight = powers[n] / total;
      const dScore = (weight * (dot(dO, own, v, start) - dot(dO, own, o, own))) / Math.sqrt(width);
      for (const c of channels) {
        dQ[own + c] += dScore * k[start + c];
        dK[start + c] += dScore * q[own + c];
        dV[start + c] += weight * dO[own + c];
      }
    }
  }
  return [o, dQ, dK, dV];
}
