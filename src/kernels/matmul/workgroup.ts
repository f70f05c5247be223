// The classic GPU matmul, tiled through workgroup (shared) memory. A workgroup copies a *slice* of A and of B, a few
// steps of k deep, into workgroup memory. Each thread then sums outer products for its part of C, in registers.
//
// To hide the latency of global memory, the next slices are prefetched into registers while the current ones are
// multiplied. Products are added in the same order as in `tiles.ts`.

import { unroll, unrollGrid, wgsl } from "../wgsl/template.ts";
import type { Method } from "./frame.ts";

export interface WorkgroupTiling {
  /** The workgroup's rows and columns of threads. */
  readonly threads: readonly [number, number];
  /** Each thread's rows and columns of 4 x 4 blocks of C. */
  readonly blocks: readonly [number, number];
  /** A slice's length along k, in blocks. */
  readonly depth: number;
}

type Operand = "a" | "b";

/** All fit WebGPU's default 16 KiB. In the square ones, each thread loads exactly one block per slice. */
export const WORKGROUP_TILINGS: Record<string, WorkgroupTiling> = {
  "workgroup-128x128": { threads: [16, 16], blocks: [2, 2], depth: 4 },
  "workgroup-64x64": { threads: [16, 16], blocks: [1, 1], depth: 8 },
  "workgroup-64x16": { threads: [16, 4], blocks: [1, 1], depth: 4 },
  "workgroup-16x64": { threads: [4, 16], blocks: [1, 1], depth: 4 },
};

/**
 * One operand's slice, which has a row of vec4f for each k. Eight neighbouring threads access workgroup memory at once,
 * and there is a bank conflict unless their indices differ modulo 8.
 */
function sliceOf(name: Operand, across: number, depth: number, alongK: boolean): string {
  const block = name === "a" ? "transpose(blockOfA(origin.x + 4 * slot.y, k))" : "blockOfB(k, origin.y + 4 * slot.y)";
  return wgsl`
    var<workgroup> shared_${name}: array<vec4f, ${4 * depth * across}>;

    // Which block of the slice a thread loads: (along k, across). Neighbouring threads get coalesced loads.
    fn slotOf_${name}(thread: u32) -> vec2u {
      return ${alongK ? `vec2u(thread % ${depth}, thread / ${depth})` : `vec2u(thread / ${across}, thread % ${across})`};
    }

    // The index of one row of that block. If the operand is contiguous along k, neighbouring threads store to different
    // depths, and an XOR swizzle moves those to different banks. A narrow slice interleaves its depths.
    fn index_${name}(depth: u32, row: u32, at: u32) -> u32 {
      #if ${across < 8}
        return (row * ${depth} + depth) * ${across} + (at ^ (depth & 2));
      #else
        return (4 * depth + row) * ${across} + (at ^ (depth * ${alongK ? 8 / depth : 0}));
      #endif
    }

    fn fetch_${name}(slot: vec2u, kStart: u32, kEnd: u32) -> Block {
      let k = kStart + 4 * slot.x;
      if (k >= kEnd) {
        return Block();
      }
      return ${block};
    }

    fn stage_${name}(slot: vec2u, block: Block) {
      ${unroll(4, (row) => `shared_${name}[index_${name}(slot.x, ${row}, slot.y)] = block[${row}];`)}
    }`;
}

export function workgroupMethod(
  { threads, blocks, depth }: WorkgroupTiling,
  { transposeA, transposeB }: { transposeA: boolean; transposeB: boolean },
): Method {
  const [down, across] = [threads[0] * blocks[0], threads[1] * blocks[1]];
  // With enough threads, some load A and the others B, so each needs registers for only one prefetched block.
  const splitLoads = (down + across) * depth <= threads[0] * threads[1];
  const [firstLoaderOfB, nextB] = splitLoads ? [down * depth, "next"] : [0, "nextB"];
  const outerProducts = (row: number): string => wgsl`{
    ${unroll(blocks[0], (i) => `let a_${i} = shared_a[index_a(depth, ${row}, position.x + ${i * threads[0]})];`)}
    ${unroll(blocks[1], (j) => `let b_${j} = shared_b[index_b(depth, ${row}, position.y + ${j * threads[1]})];`)}
    ${unrollGrid(...blocks, (i, j) => `sum_${i}_${j} = addOuterProduct(a_${i}, b_${j}, sum_${i}_${j});`)}
  }`;
  return {
    tile: [4 * down, 4 * across],
    threads: threads[0] * threads[1],
    code: wgsl`
      ${sliceOf("a", down, depth, !transposeA)}
      ${sliceOf("b", across, depth, transposeB)}

      fn tile(thread: u32, kStart: u32, kEnd: u32) {
        let position = vec2u(thread / ${threads[1]}, thread % ${threads[1]});
        let loadsA = thread < ${down * depth};
        let loadsB = thread - ${firstLoaderOfB} < ${across * depth};
        let slotA = slotOf_a(thread);
        let slotB = slotOf_b(thread - ${firstLoaderOfB});
        ${unrollGrid(...blocks, (i, j) => `var sum_${i}_${j} = Block();`)}
        // Each iteration prefetches the slices at k, and meanwhile multiplies the previous ones.
        for (var k = kStart; k < kEnd + ${4 * depth}; k += ${4 * depth}) {
          var next = Block();
          var nextB = Block();
          if (loadsA) {
            next = fetch_a(slotA, k, kEnd);
          }
          if (loadsB) {
            ${nextB} = fetch_b(slotB, k, kEnd);
          }
          if (k > kStart) {
            for (var depth = 0u; depth < ${depth}; depth++) {
              ${unroll(4, outerProducts)}
            }
          }
          // Every thread has finished reading the slices before they are overwritten.
          workgroupBarrier();
          if (loadsA) {
            stage_a(slotA, next);
          }
          if (loadsB) {
            stage_b(slotB, ${nextB});
          }
          // Both slices are complete before any thread reads them.
          workgroupBarrier();
        }
        ${unrollGrid(...blocks, (i, j) => `store_c(matrixC, origin.x + 4 * (position.x + ${i * threads[0]}), origin.y + 4 * (position.y + ${j * threads[1]}), sum_${i}_${j});`)}
      }`,
  };
}
