// Naive attention and its gradients, on the host in float64: the reference that the kernels are checked against.

import type { KeyRanges } from "../kernels/attention/mask.ts";
import type { AttentionShape } from "../kernels/attention/passes.ts";

type Values = ArrayLike<number>;

/** `logSums` and `deltas` are [queries, heads]. `store` rounds O as it is stored between forward and backward. */
export function attentionReference(
  { queries, heads, kvHeads, width, scale }: AttentionShape,
  rangesOf: (query: number) => KeyRanges,
  [q, k, v, dO]: readonly Values[],
  store: (o: Float64Array) => Values = (o) => o,
): Record<"o" | "dQ" | "dK" | "dV" | "logSums" | "deltas", Float64Array> {
  const [o, dQ, dK, dV] = [q, q, k, v].map(({ length }) => new Float64Array(length));
  const [logSums, deltas] = [new Float64Array(queries * heads), new Float64Array(queries * heads)];
  function dot(a: Values, i: number, b: Values, j: number): number {
    let sum = 0;
    for (let c = 0; c < width; c++) sum += a[i * width + c] * b[j * width + c];
    return sum;
  }
  function addRow(to: Float64Array, i: number, from: Values, j: number, factor: number): void {
    for (let c = 0; c < width; c++) to[i * width + c] += factor * from[j * width + c];
  }
  for (let row = 0; row < queries * heads; row++) {
    const ranges: readonly number[] = rangesOf(Math.floor(row / heads));
    const kvHead = Math.floor(((row % heads) * kvHeads) / heads);
    const seen: number[] = [];
    for (let at = 0; at < ranges.length; at += 2) {
      for (let key = ranges[at]; key < ranges[at + 1]; key++) seen.push(key * kvHeads + kvHead);
    }
    const scores = seen.map((j) => scale * dot(q, row, k, j));
    logSums[row] = Math.log(scores.reduce((sum, score) => sum + Math.exp(score), 0));
    const weights = scores.map((score) => Math.exp(score - logSums[row]));
    for (const [n, j] of seen.entries()) addRow(o, row, v, j, weights[n]);
    deltas[row] = dot(dO, row, store(o.subarray(row * width, (row + 1) * width)), 0);
    for (const [n, j] of seen.entries()) {
      const dScore = scale * weights[n] * (dot(dO, row, v, j) - deltas[row]);
      addRow(dQ, row, k, j, dScore);
      addRow(dK, j, q, row, dScore);
      addRow(dV, j, dO, row, weights[n]);
    }
  }
  return { o, dQ, dK, dV, logSums, deltas };
}
