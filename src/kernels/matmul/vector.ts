// Matmul where C is thin. In decoding A has a row or a few, so each weight is used about once, and a tile's other rows
// would be wasted. In LoRA's first product C has few columns, and too few tiles. A thread keeps four columns for each row.
//   team   for a GPU: lanes share those columns and take turns along k, which gives many lanes and coalesced loads;
//   alone  for a CPU: a lane goes through all of k, and adds in the order of the tiled methods.
// In both, the order of a row's sum does not depend on how many rows there are.

import { unroll, wgsl } from "../wgsl/template.ts";
import type { MatmulShape, Method } from "./frame.ts";

export const MOST_ROWS = 8;

export function vectorMethod({ m, transposeB }: MatmulShape, variant: string): Method {
  const rows = [1, 4].find((bound) => m <= bound) ?? MOST_ROWS;
  // Lanes along k, and across n. The sums of 128 lanes for 8 rows fill the default 16 KiB.
  const [along, across] = variant === "vector-alone" ? [1, 16] : transposeB ? [32, 4] : [16, 8];
  return {
    tile: [rows, 4 * across],
    lanes: along * across,
    code: wgsl`
      #if ${along > 1}
        var<workgroup> sums: array<vec4f, ${along * across * rows}>;

        // An XOR swizzle keeps neighbouring threads in different banks, whether they differ in turn or in place.
        fn indexOf(turn: u32, place: u32) -> u32 {
          return turn * ${across * rows} + (place ^ (turn % ${Math.min(8, across * rows)}));
        }
      #endif

      fn tile(lane: u32, first: u32, end: u32) {
        // Neighbouring lanes read neighbouring numbers of B.
        let turn = ${transposeB ? `lane % ${along}` : `lane / ${across}`};
        let team = ${transposeB ? `lane / ${along}` : `lane % ${across}`};
        let column = corner.y + 4 * team;
        ${unroll(rows, (i) => `var sum_${i} = vec4f();`)}
        for (var k = first${along > 1 ? " + 4 * turn" : ""}; k < end; k += ${4 * along}) {
          let block = blockOfB(k, column);
          ${unroll(rows, (i) => `sum_${i} = rowTimes(rowOfA(corner.x + ${i}, k), block, sum_${i});`)}
        }
        #if ${along > 1}
          ${unroll(rows, (i) => `sums[indexOf(turn, ${i * across} + team)] = sum_${i};`)}
          // All of a team's sums are there before one lane for each row adds them.
          workgroupBarrier();
          if (lane < ${across * rows}) {
            var total = vec4f();
            for (var other = 0u; other < ${along}; other++) {
              total += sums[indexOf(other, lane)];
            }
            saveRow_c(matrixC, corner.x + lane / ${across}, corner.y + 4 * (lane % ${across}), total);
          }
        #else
          ${unroll(rows, (i) => `saveRow_c(matrixC, corner.x + ${i}, column, sum_${i});`)}
        #endif
      }`,
  };
}
