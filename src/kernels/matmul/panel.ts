// Matmul for a CPU, whose lanes are those of a vector instruction. There a load from a different address in each lane
// is taken apart into single loads, and a large tile of sums does not fit the sixteen registers.
//
// So B stays, instead of C. Each lane holds a *panel* of it, 64 deep and 8 wide, which the compiler keeps in cache, and
// the rows of A stream past. All lanes read the same number of A, which is one load, and only eight sums are live. The
// products are added in the same order as in `matmul-tiles.ts`.

import { unroll, wgsl } from "../wgsl/template.ts";
import type { MatmulShape, Method } from "./frame.ts";

const LANES = 8;
/** A panel, in 4 x 4 blocks. Those of all lanes fill half of a 32 KiB cache. */
const [DEEP, WIDE] = [16, 2];
/** Enough to pay for loading a panel. */
const ROWS = 256;

export function panelMethod({ transposeA }: MatmulShape): Method {
  const eachColumn = (line: (j: number) => string): string => unroll(WIDE, line);
  return {
    tile: [ROWS, 4 * WIDE * LANES],
    lanes: LANES,
    singleA: transposeA,
    code: wgsl`
      // A's numbers from k on. Past the end they repeat, and meet zeros in the panel.
      fn fourOfA(row: u32, k: u32) -> vec4f {
        #if ${transposeA}
          let at = matrixA.start + row + min(k + vec4u(0, 1, 2, 3), vec4u(p.k - 1)) * matrixA.stride;
          return vec4f(${unroll(4, (i) => `read_a(at[${i}]),`)});
        #else
          return loadRow_a(matrixA, row, k);
        #endif
      }

      fn tile(lane: u32, first: u32, end: u32) {
        var panel: array<Block, ${DEEP * WIDE}>;
        var sums: array<vec4f, ${ROWS * WIDE}>;
        let rows = min(${ROWS}, p.m - corner.x);
        let column = corner.y + 4 * lane;
        for (var k = first; k < end; k += ${4 * DEEP}) {
          for (var depth = k; depth < k + ${4 * DEEP}; depth += 4) {
            ${eachColumn((j) => `panel[(depth - k) / 4 * ${WIDE} + ${j}] = blockOfB(depth, column + ${4 * LANES * j}) * f32(depth < end);`)}
          }
          ${unroll(DEEP * WIDE, (at) => `let b_${at} = panel[${at}];`)}
          for (var i = 0u; i < rows; i++) {
            let row = corner.x + i;
            ${eachColumn((j) => `var sum_${j} = sums[${WIDE} * i + ${j}];`)}
            ${unroll(DEEP, (d) => `let a_${d} = fourOfA(row, k + ${4 * d});\n${eachColumn((j) => `sum_${j} = rowTimes(a_${d}, b_${d * WIDE + j}, sum_${j});`)}`)}
            // Always 0. Left alone, LLVM works out each sum just before it is stored, as one long chain of waits.
            let bits = ${eachColumn((j) => `bitcast<vec4u>(sum_${j}) |`)} vec4u();
            let together = (bits.x | bits.y | bits.z | bits.w) & (p.k >> 31);
            if (k + ${4 * DEEP} < end) {
              ${eachColumn((j) => `sums[${WIDE} * (i + together) + ${j}] = sum_${j};`)}
            } else {
              ${eachColumn((j) => `saveRow_c(matrixC, row + together, column + ${4 * LANES * j}, sum_${j});`)}
            }
          }
        }
      }`,
  };
}
