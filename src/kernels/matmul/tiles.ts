// Matmul in tiles of 4 x 4 blocks, without workgroup memory, as suits a CPU.
// A matmul is limited by loads, not by arithmetic, so each method is a way to use
// every loaded number more often:
//   registers  each lane keeps a tile of C in registers, and loads its own blocks of A and B;
//   subgroup   the lanes share their rows: each loads a block or two of A, and broadcasts them to its neighbours.
//              Where C is thin they stand below one another, and share B.
// Both add the same products in the same order, so the choice does not change the result.

import { broadcastBlock } from "../wgsl/blocks.ts";
import { unroll, wgsl } from "../wgsl/template.ts";
import type { Method } from "./frame.ts";

/** A group is `lanes` rows by columns of lanes, and each lane computes `blocks` rows by columns of 4 x 4 blocks. */
interface Tiling {
  readonly method: keyof typeof METHODS;
  readonly lanes: readonly [number, number];
  readonly blocks: readonly [number, number];
}

export const TILINGS: Record<string, Tiling> = {
  "registers-8x8": { method: "registers", lanes: [8, 8], blocks: [2, 2] },
  "subgroup-16x8": { method: "subgroup", lanes: [1, 16], blocks: [4, 2] },
  "subgroup-32x8": { method: "subgroup", lanes: [1, 16], blocks: [8, 2] },
  "subgroup-32x16": { method: "subgroup", lanes: [1, 4], blocks: [8, 4] },
  "subgroup-8x16": { method: "subgroup", lanes: [8, 1], blocks: [2, 4] },
};

/** The smallest subgroup that a tiling can run on: its first lanes hold all the blocks that are shared. */
export function subgroupFor({ method, lanes, blocks }: Tiling): number {
  return method === "subgroup" ? Math.min(blocks[lanes.indexOf(1)], ...lanes.filter((count) => count > 1)) : 0;
}

/** Each method fills `sum_i_j`, the block of C at `row(i)` and `column(j)`. */
const METHODS = {
  registers: (tiling: Tiling) => wgsl`
      for (var k = first; k < end; k += 4) {
        ${unroll(tiling.blocks[0], (i) => `let a_${i} = blockOfA(row(${i}), k);`)}
        ${unroll(tiling.blocks[1], (j) => `let b_${j} = blockOfB(k, column(${j}));`)}
        ${eachBlock(tiling, accumulate)}
      }`,

  subgroup: (tiling: Tiling) => {
    const a = { side: "a", count: tiling.blocks[0], load: (i: string) => `blockOfA(row(${i}), k)` };
    const b = { side: "b", count: tiling.blocks[1], load: (j: string) => `blockOfB(k, column(${j}))` };
    const [shared, own] = tiling.lanes[0] === 1 ? [a, b] : [b, a];
    const holders = subgroupFor(tiling);
    const useShared = (at: number): string => `
      let ${shared.side}_${at} = ${broadcastBlock(`held_${Math.floor(at / holders)}`, at % holders)};
      ${unroll(own.count, (other) => (shared === a ? accumulate(at, other) : accumulate(other, at)))}`;
    return wgsl`
        for (var k = first; k < end; k += 4) {
          ${unroll(shared.count / holders, (h) => `let held_${h} = ${shared.load(`${h * holders} + subgroupLane % ${holders}`)};`)}
          ${unroll(own.count, (at) => `let ${own.side}_${at} = ${own.load(`${at}`)};`)}
          ${unroll(shared.count, useShared)}
        }`;
  },
};

function accumulate(i: number, j: number): string {
  return `sum_${i}_${j} = multiplyAdd(a_${i}, b_${j}, sum_${i}_${j});`;
}

function eachBlock({ blocks }: Tiling, line: (i: number, j: number) => string): string {
  return unroll(blocks[0], (i) => unroll(blocks[1], (j) => line(i, j)));
}

export function tiledMethod(tiling: Tiling): Method {
  const { method, lanes, blocks } = tiling;
  return {
    tile: [4 * lanes[0] * blocks[0], 4 * lanes[1] * blocks[1]],
    lanes: lanes[0] * lanes[1],
    subgroups: method === "subgroup",
    code: wgsl`
      var<private> place: vec2u; // this lane's row and column among the lanes

      fn row(i: u32) -> u32 {
        return corner.x + 4 * (place.x + i * ${lanes[0]});
      }

      fn column(j: u32) -> u32 {
        return corner.y + 4 * (place.y + j * ${lanes[1]});
      }

      fn tile(lane: u32, first: u32, end: u32) {
        place = vec2u(lane / ${lanes[1]}, lane % ${lanes[1]});
        ${eachBlock(tiling, (i, j) => `var sum_${i}_${j} = Block();`)}
        ${METHODS[method](tiling)}
        ${eachBlock(tiling, (i, j) => `save_c(matrixC, row(${i}), column(${j}), sum_${i}_${j});`)}
      }`,
  };
}
