// Matmul for a CPU: register tiling in 4 x 4 blocks, with no workgroup memory. Loads are the bottleneck, not
// arithmetic, so each method is a way to reuse what was loaded:
//   registers  each thread keeps a tile of C in registers, and loads its own blocks of A and B;
//   subgroup   a subgroup works on the same rows. Each lane loads a block or two of A, and broadcasts them to the
//              others. If C is thin, the lanes work on the same columns instead, and share B.
// Both add the same products in the same order, so their results are bit-identical.

import { broadcastBlock } from "../wgsl/blocks.ts";
import { unroll, unrollGrid, wgsl } from "../wgsl/template.ts";
import type { Method } from "./frame.ts";

/** Both are [rows, columns]: the threads of a workgroup, and the 4 x 4 blocks of C that each thread computes. */
interface Tiling {
  readonly method: keyof typeof METHODS;
  readonly threads: readonly [number, number];
  readonly blocks: readonly [number, number];
}

export const TILINGS: Record<string, Tiling> = {
  "registers-8x8": { method: "registers", threads: [8, 8], blocks: [2, 2] },
  "subgroup-16x8": { method: "subgroup", threads: [1, 16], blocks: [4, 2] },
  "subgroup-32x8": { method: "subgroup", threads: [1, 16], blocks: [8, 2] },
  "subgroup-32x16": { method: "subgroup", threads: [1, 4], blocks: [8, 4] },
  "subgroup-8x16": { method: "subgroup", threads: [8, 1], blocks: [2, 4] },
};

/** The smallest subgroup that a tiling can run on: its first lanes load all the blocks that are broadcast. */
export function subgroupFor({ method, threads, blocks }: Tiling): number {
  return method === "subgroup" ? Math.min(blocks[threads.indexOf(1)], ...threads.filter((count) => count > 1)) : 0;
}

/** Each method fills `sum_i_j`, the block of C at `row(i)` and `column(j)`. */
const METHODS = {
  registers: (tiling: Tiling) => wgsl`
      for (var k = kStart; k < kEnd; k += 4) {
        ${unroll(tiling.blocks[0], (i) => `let a_${i} = blockOfA(row(${i}), k);`)}
        ${unroll(tiling.blocks[1], (j) => `let b_${j} = blockOfB(k, column(${j}));`)}
        ${unrollGrid(...tiling.blocks, accumulate)}
      }`,

  subgroup: (tiling: Tiling) => {
    const a = { side: "a", count: tiling.blocks[0], load: (i: string) => `blockOfA(row(${i}), k)` };
    const b = { side: "b", count: tiling.blocks[1], load: (j: string) => `blockOfB(k, column(${j}))` };
    const [shared, own] = tiling.threads[0] === 1 ? [a, b] : [b, a];
    const holders = subgroupFor(tiling);
    const useShared = (at: number): string => `
      let ${shared.side}_${at} = ${broadcastBlock(`held_${Math.floor(at / holders)}`, at % holders)};
      ${unroll(own.count, (other) => (shared === a ? accumulate(at, other) : accumulate(other, at)))}`;
    return wgsl`
        for (var k = kStart; k < kEnd; k += 4) {
          ${unroll(shared.count / holders, (h) => `let held_${h} = ${shared.load(`${h * holders} + subgroupLane % ${holders}`)};`)}
          ${unroll(own.count, (at) => `let ${own.side}_${at} = ${own.load(`${at}`)};`)}
          ${unroll(shared.count, useShared)}
        }`;
  },
};

function accumulate(i: number, j: number): string {
  return `sum_${i}_${j} = multiplyAdd(a_${i}, b_${j}, sum_${i}_${j});`;
}

export function tiledMethod(tiling: Tiling): Method {
  const { method, threads, blocks } = tiling;
  return {
    tile: [4 * threads[0] * blocks[0], 4 * threads[1] * blocks[1]],
    threads: threads[0] * threads[1],
    subgroups: method === "subgroup",
    code: wgsl`
      var<private> position: vec2u; // this thread's row and column in the workgroup

      fn row(i: u32) -> u32 {
        return origin.x + 4 * (position.x + i * ${threads[0]});
      }

      fn column(j: u32) -> u32 {
        return origin.y + 4 * (position.y + j * ${threads[1]});
      }

      // SwiftShader compiles each load and store slowly, so with this loop a shader compiles twice as fast. The rows
      // move up in turn, since a variable index would take the block out of the registers.
      fn storeBlock(m: u32, n: u32, block: Block) {
        var rest = block;
        for (var i = 0u; i < 4; i++) {
          storeRow_c(matrixC, m + i, n, rest[0]);
          rest = Block(rest[1], rest[2], rest[3], rest[3]);
        }
      }

      fn tile(thread: u32, kStart: u32, kEnd: u32) {
        position = vec2u(thread / ${threads[1]}, thread % ${threads[1]});
        ${unrollGrid(...tiling.blocks, (i, j) => `var sum_${i}_${j} = Block();`)}
        ${METHODS[method](tiling)}
        ${unrollGrid(...tiling.blocks, (i, j) => `storeBlock(row(${i}), column(${j}), sum_${i}_${j});`)}
      }`,
  };
}
