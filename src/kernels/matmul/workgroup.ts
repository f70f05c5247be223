// The GPU's matmul without tensor cores. A workgroup copies a slice of A and a slice of B, a few steps of k deep, into
// workgroup memory. Each thread then multiplies its own rows and columns of them, into sums that stay in registers.
//
// Global memory is slow to answer, so the next slices are loaded into registers while these are being multiplied.
// The products are added in the same order as in `matmul-tiles.ts`.

import { unroll, wgsl } from "../wgsl/template.ts";
import type { Method } from "./frame.ts";

/** Threads down and across, the 4 x 4 blocks of C that each has down and across, and the blocks of k in a slice. */
export interface WorkgroupTiling {
  readonly threads: readonly [number, number];
  readonly blocks: readonly [number, number];
  readonly depth: number;
}

type Operand = "a" | "b";

/** None needs more than WebGPU's default 16 KiB. The square ones have one block of a slice for each thread to load. */
export const WORKGROUP_TILINGS: Record<string, WorkgroupTiling> = {
  "workgroup-128x128": { threads: [16, 16], blocks: [2, 2], depth: 4 },
  "workgroup-64x64": { threads: [16, 16], blocks: [1, 1], depth: 8 },
  "workgroup-64x16": { threads: [16, 4], blocks: [1, 1], depth: 4 },
  "workgroup-16x64": { threads: [4, 16], blocks: [1, 1], depth: 4 },
};

/**
 * A slice holds a row of vectors for each k. Eight neighbouring threads store or load a vector each at the same time,
 * and are served at once only if those lie in different banks: at different indices modulo 8.
 */
function sliceOf(name: Operand, across: number, depth: number, alongK: boolean): string {
  const block = name === "a" ? "transpose(blockOfA(corner.x + 4 * job.y, k))" : "blockOfB(k, corner.y + 4 * job.y)";
  return wgsl`
    var<workgroup> slice_${name}: array<vec4f, ${4 * depth * across}>;

    // The block of the slice that a thread loads: its depth, and its place across. Neighbours load neighbouring memory.
    fn job_${name}(thread: u32) -> vec2u {
      return ${alongK ? `vec2u(thread % ${depth}, thread / ${depth})` : `vec2u(thread / ${across}, thread % ${across})`};
    }

    // Where row "row" of that block lies. Where the operand runs along k, neighbours store to different depths, and an XOR
    // swizzle moves those to different banks. A narrow slice has its depths side by side.
    fn index_${name}(depth: u32, row: u32, at: u32) -> u32 {
      #if ${across < 8}
        return (row * ${depth} + depth) * ${across} + (at ^ (depth & 2));
      #else
        return (4 * depth + row) * ${across} + (at ^ (depth * ${alongK ? 8 / depth : 0}));
      #endif
    }

    fn fetch_${name}(job: vec2u, first: u32, end: u32) -> Block {
      let k = first + 4 * job.x;
      if (k >= end) {
        return Block();
      }
      return ${block};
    }

    fn stage_${name}(job: vec2u, block: Block) {
      ${unroll(4, (row) => `slice_${name}[index_${name}(job.x, ${row}, job.y)] = block[${row}];`)}
    }`;
}

export function workgroupMethod(
  { threads, blocks, depth }: WorkgroupTiling,
  { transposeA, transposeB }: { transposeA: boolean; transposeB: boolean },
): Method {
  const [down, across] = [threads[0] * blocks[0], threads[1] * blocks[1]];
  // Where there are threads enough, some load A and the others B. Then one block's registers do for both.
  const takeSides = (down + across) * depth <= threads[0] * threads[1];
  const [firstOfB, nextB] = takeSides ? [down * depth, "next"] : [0, "nextB"];
  const eachBlock = (line: (i: number, j: number) => string): string =>
    unroll(blocks[0], (i) => unroll(blocks[1], (j) => line(i, j)));
  const outerProducts = (row: number): string => wgsl`{
    ${unroll(blocks[0], (i) => `let a_${i} = slice_a[index_a(depth, ${row}, place.x + ${i * threads[0]})];`)}
    ${unroll(blocks[1], (j) => `let b_${j} = slice_b[index_b(depth, ${row}, place.y + ${j * threads[1]})];`)}
    ${eachBlock((i, j) => `sum_${i}_${j} = addOuterProduct(a_${i}, b_${j}, sum_${i}_${j});`)}
  }`;
  return {
    tile: [4 * down, 4 * across],
    lanes: threads[0] * threads[1],
    code: wgsl`
      ${sliceOf("a", down, depth, !transposeA)}
      ${sliceOf("b", across, depth, transposeB)}

      fn tile(thread: u32, first: u32, end: u32) {
        let place = vec2u(thread / ${threads[1]}, thread % ${threads[1]});
        let loadsA = thread < ${down * depth};
        let loadsB = thread - ${firstOfB} < ${across * depth};
        let jobA = job_a(thread);
        let jobB = job_b(thread - ${firstOfB});
        ${eachBlock((i, j) => `var sum_${i}_${j} = Block();`)}
        // Each turn loads the slices at k, and meanwhile multiplies those before them.
        for (var k = first; k < end + ${4 * depth}; k += ${4 * depth}) {
          var next = Block();
          var nextB = Block();
          if (loadsA) {
            next = fetch_a(jobA, k, end);
          }
          if (loadsB) {
            ${nextB} = fetch_b(jobB, k, end);
          }
          if (k > first) {
            for (var depth = 0u; depth < ${depth}; depth++) {
              ${unroll(4, outerProducts)}
            }
          }
          // Everyone has read the slices before the next ones overwrite them.
          workgroupBarrier();
          if (loadsA) {
            stage_a(jobA, next);
          }
          if (loadsB) {
            stage_b(jobB, ${nextB});
          }
          // Both slices are whole before anyone reads them.
          workgroupBarrier();
        }
        ${eachBlock((i, j) => `save_c(matrixC, corner.x + 4 * (place.x + ${i * threads[0]}), corner.y + 4 * (place.y + ${j * threads[1]}), sum_${i}_${j});`)}
      }`,
  };
}
