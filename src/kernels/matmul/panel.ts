// Matmul for a CPU, where a subgroup's lanes are those of a SIMD instruction. A load from a different address in each
// lane becomes separate scalar loads, and a large tile of accumulators does not fit in sixteen registers.
//
// So this method keeps B stationary instead of C. Each thread holds a *panel* of B, 64 deep and 8 wide, which stays in
// cache while the rows of A stream past. All threads read the same element of A, which is one load, and only eight
// accumulators are live. Products are added in the same order as in `tiles.ts`.

import { unroll, wgsl } from "../wgsl/template.ts";
import type { MatmulShape, Method } from "./frame.ts";

const THREADS = 8;
/** A panel's size, in 4 x 4 blocks. All the threads' panels together fill half of a 32 KiB L1 cache. */
const [DEEP, WIDE] = [16, 2];
/** Rows in a tile: enough to pay for loading a panel. */
const ROWS = 256;

export function panelMethod({ transposeA }: MatmulShape): Method {
  const eachColumn = (line: (j: number) => string): string => unroll(WIDE, line);
  return {
    tile: [ROWS, 4 * WIDE * THREADS],
    threads: THREADS,
    scalarA: transposeA,
    code: wgsl`
      // Four elements of A, from k on. Past the end they repeat, and are multiplied by zeros in the panel.
      fn fourOfA(row: u32, k: u32) -> vec4f {
        #if ${transposeA}
          let at = matrixA.start + row + min(k + vec4u(0, 1, 2, 3), vec4u(p.k - 1)) * matrixA.stride;
          return vec4f(${unroll(4, (i) => `read_a(at[${i}]),`)});
        #else
          return loadRow_a(matrixA, row, k);
        #endif
      }

      fn tile(thread: u32, kStart: u32, kEnd: u32) {
        var panel: array<Block, ${DEEP * WIDE}>;
        var sums: array<vec4f, ${ROWS * WIDE}>;
        let rows = min(${ROWS}, p.m - origin.x);
        let column = origin.y + 4 * thread;
        for (var k = kStart; k < kEnd; k += ${4 * DEEP}) {
          for (var depth = k; depth < k + ${4 * DEEP}; depth += 4) {
            ${eachColumn((j) => `panel[(depth - k) / 4 * ${WIDE} + ${j}] = blockOfB(depth, column + ${4 * THREADS * j}) * f32(depth < kEnd);`)}
          }
          ${unroll(DEEP * WIDE, (at) => `let b_${at} = panel[${at}];`)}
          for (var i = 0u; i < rows; i++) {
            let row = origin.x + i;
            ${eachColumn((j) => `var sum_${j} = sums[${WIDE} * i + ${j}];`)}
            ${unroll(DEEP, (d) => `let a_${d} = fourOfA(row, k + ${4 * d});\n${eachColumn((j) => `sum_${j} = rowTimes(a_${d}, b_${d * WIDE + j}, sum_${j});`)}`)}
            // "zero" is always 0, but depends on all the sums. Without it LLVM computes each sum just before its store,
            // as one long dependency chain.
            let bits = ${eachColumn((j) => `bitcast<vec4u>(sum_${j}) |`)} vec4u();
            let zero = (bits.x | bits.y | bits.z | bits.w) & (p.k >> 31);
            if (k + ${4 * DEEP} < kEnd) {
              ${eachColumn((j) => `sums[${WIDE} * (i + zero) + ${j}] = sum_${j};`)}
            } else {
              ${eachColumn((j) => `storeRow_c(matrixC, row + zero, column + ${4 * THREADS * j}, sum_${j});`)}
            }
          }
        }
      }`,
  };
}
