// Matmul for a thin C (GEMV). In decoding A has only a few rows, so most of a tile would be wasted. In LoRA's
// down-projection C has few columns, and so too few tiles. Here a thread accumulates four columns of each row.
//   vector-team   for a GPU: several threads split k for the same columns, which gives parallelism and coalesced loads;
//   vector-alone  for a CPU: one thread goes through all of k, and adds in the same order as the tiled methods.
// In both, the order of a row's sum does not depend on the number of rows.

import { unroll, wgsl } from "../wgsl/template.ts";
import type { MatmulShape, Method } from "./frame.ts";

export const MAX_ROWS = 8;

export function vectorMethod({ m, transposeB }: MatmulShape, variant: string): Method {
  const rows = [1, 4].find((bound) => m <= bound) ?? MAX_ROWS;
  // Threads along k and along n. The partial sums of 128 threads for 8 rows fill WebGPU's default 16 KiB.
  const [kThreads, nThreads] = variant === "vector-alone" ? [1, 16] : transposeB ? [32, 4] : [16, 8];
  return {
    tile: [rows, 4 * nThreads],
    threads: kThreads * nThreads,
    code: wgsl`
      #if ${kThreads > 1}
        var<workgroup> partials: array<vec4f, ${kThreads * nThreads * rows}>;

        // An XOR swizzle avoids bank conflicts, whether neighbouring threads differ in kThread or in slot.
        fn indexOf(kThread: u32, slot: u32) -> u32 {
          return kThread * ${nThreads * rows} + (slot ^ (kThread % ${Math.min(8, nThreads * rows)}));
        }
      #endif

      fn tile(thread: u32, kStart: u32, kEnd: u32) {
        // Neighbouring threads read neighbouring elements of B.
        let kThread = ${transposeB ? `thread % ${kThreads}` : `thread / ${nThreads}`};
        let nThread = ${transposeB ? `thread / ${kThreads}` : `thread % ${nThreads}`};
        let column = origin.y + 4 * nThread;
        ${unroll(rows, (i) => `var sum_${i} = vec4f();`)}
        for (var k = kStart${kThreads > 1 ? " + 4 * kThread" : ""}; k < kEnd; k += ${4 * kThreads}) {
          let block = blockOfB(k, column);
          ${unroll(rows, (i) => `sum_${i} = rowTimes(rowOfA(origin.x + ${i}, k), block, sum_${i});`)}
        }
        #if ${kThreads > 1}
          ${unroll(rows, (i) => `partials[indexOf(kThread, ${i * nThreads} + nThread)] = sum_${i};`)}
          // Every partial sum is written before one thread per output adds them up.
          workgroupBarrier();
          if (thread < ${nThreads * rows}) {
            var total = vec4f();
            for (var other = 0u; other < ${kThreads}; other++) {
              total += partials[indexOf(other, thread)];
            }
            storeRow_c(matrixC, origin.x + thread / ${nThreads}, origin.y + 4 * (thread % ${nThreads}), total);
          }
        #else
          ${unroll(rows, (i) => `storeRow_c(matrixC, origin.x + ${i}, column, sum_${i});`)}
        #endif
      }`,
  };
}
