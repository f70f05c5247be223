import { tensor } from "../../src/autograd/create.ts";
import { attention } from "../../src/autograd/ops/attention.ts";
import { encodeMask, type KeyRanges } from "../../src/kernels/attention-mask.ts";
import { type CheckOptions, checkOp } from "./check-op.ts";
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
