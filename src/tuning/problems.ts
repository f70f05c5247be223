// The problems on which the tuner times a kernel's variants. Each has the kernel's widths, and is small enough to time.

import type { Capabilities } from "../gpu/device.ts";
import type { Kernel, Tuning } from "../gpu/kernel.ts";
import type { NumberType } from "../gpu/number-types.ts";
import type { HostArray } from "../gpu/storage.ts";
import { attentionKernel } from "../kernels/attention/attention.ts";
import { encodeMask } from "../kernels/attention/mask.ts";
import { FORWARD, KEY_BACKWARD, type Pass, QUERY_BACKWARD, savedLayout } from "../kernels/attention/passes.ts";
import { matmulKernel } from "../kernels/matmul/matmul.ts";

export interface TuningProblem {
  /** The launches to time together. Each reads the problem's `inputs` at the given indices, and writes new outputs. */
  readonly launches: readonly { kernel: Kernel; inputs: readonly number[]; outputSizes: readonly number[] }[];
  /** Each is either the values, or a number of random values, stored in the type that their first reader expects. */
  readonly inputs: readonly (HostArray | number)[];
}

type AttentionWidths = { of: "attention"; width: number; type: NumberType };
type MatmulWidths = {
  of: "matmul";
  inner: number;
  outer: number;
  transposeA: boolean;
  transposeB: boolean;
  typeA: NumberType;
  typeB: NumberType;
};

export function problemOf(tuning: Tuning, { software }: Capabilities): TuningProblem | undefined {
  const widths = tuning.problem as AttentionWidths | MatmulWidths | undefined;
  if (widths?.of === "matmul") return matmulProblem(widths, software);
  // On a CPU the other candidates for a narrow head take many seconds to compile, and a step gains little from them.
  return widths && !(software && widths.width <= 64) ? attentionProblem(widths, software) : undefined;
}

function matmulProblem(
  { inner, outer, transposeA, transposeB, typeA, typeB }: MatmulWidths,
  software: boolean,
): TuningProblem {
  // On a GPU a small matrix gets more tokens, or there would be too little work to time.
  const [maxTokens, maxWidth] = software ? [128, 256] : [Math.max(inner, outer) <= 512 ? 8192 : 1024, 2048];
  // Each side ends just inside a tile, so the edges are checked, and no tiling pays for a nearly empty tile.
  const [tokens, width, n] = [maxTokens, Math.min(inner, maxWidth), Math.min(outer, maxWidth)].map((side) => side - 4);
  const [m, k] = transposeA ? [width, tokens] : [tokens, width];
  const trial = {
    ...matmulKernel({ batch: 1, m, n, k, transposeA, transposeB }),
    types: { reads: [typeA, typeB] },
  };
  return { inputs: [m * k, k * n], launches: [{ kernel: trial, inputs: [0, 1], outputSizes: [m * n] }] };
}

/**
 * All three passes. Each query sees half of the keys, as on average under a causal mask, but
 * here all outputs have similar magnitudes. The scores are small, so each log-sum-exp is near log(keys seen).
 */
function attentionProblem({ width, type }: AttentionWidths, software: boolean): TuningProblem {
  const [tokens, heads] = software ? [128, 4] : [1024, 12];
  const shape = { queries: tokens, keys: tokens, heads, kvHeads: heads, width, scale: 4 / Math.sqrt(width) };
  const [size, layout, logSumExp] = [tokens * heads * width, savedLayout(tokens, heads), Math.log(tokens / 2)];
  const mask = encodeMask(tokens, tokens, (query) => [query >> 1, (query + tokens) >> 1]);
  const saved = new Uint32Array(new Float32Array(layout.size).fill(logSumExp).buffer);
  saved.set(mask.subarray(0, layout.logSums));
  const statistics = new Float32Array(2 * tokens * heads).map((_, at) => (at % 2 ? Math.sin(at) : logSumExp));
  const typed = (pass: Pass): Kernel => ({
    ...attentionKernel(pass, shape),
    types: { reads: pass.reads.map(() => type) },
  });
  return {
    inputs: [size, size, size, size, size, mask, saved, statistics],
    launches: [
      { kernel: typed(FORWARD), inputs: [0, 1, 2, 5], outputSizes: [size, layout.size] },
      { kernel: typed(QUERY_BACKWARD), inputs: [0, 1, 2, 3, 4, 6], outputSizes: [size, statistics.length] },
      { kernel: typed(KEY_BACKWARD), inputs: [0, 1, 2, 3, 5, 7], outputSizes: [size, size] },
    ],
  };
}
