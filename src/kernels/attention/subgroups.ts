// Attention's products on a CPU, for wide heads or for a slow compiler. 4 or 8 lanes of a subgroup serve the same owned
// rows, and each keeps a share of their channels in registers. They exchange partial sums and weights by shuffles, so
// the loop has no barrier.

import { blockOf } from "../wgsl/blocks.ts";
import { ceilDiv, unroll, wgsl } from "../wgsl/template.ts";
import { IN_REGISTERS, type Products, rowReductions } from "./products.ts";

/** Runs on any subgroup size of at least `threadsPerRow`. */
export function inSubgroups(width: number, threadsPerRow: number): Products {
  const eachBlock = (line: (j: number, column: string) => string): string =>
    unroll(ceilDiv(width, 4 * threadsPerRow), (j) => line(j, `4 * (position.y + ${j * threadsPerRow})`));
  return {
    threadsPerRow,
    sums: IN_REGISTERS,
    position: "claimRows()",
    features: { subgroups: true },
    shared: wgsl`
      var<workgroup> claimed: atomic<u32>;

      fn firstLane() -> u32 {
        return subgroupLane - subgroupLane % ${threadsPerRow};
      }

      // WebGPU does not say which threads share a subgroup, so each set of lanes claims its rows from a counter. The
      // results do not depend on the order.
      fn claimRows() -> vec2u {
        // The counter is zeroed before any thread uses it. Without this barrier, SwiftShader gives every set 0.
        workgroupBarrier();
        var rows = 0u;
        if (subgroupLane == firstLane()) {
          rows = atomicAdd(&claimed, 1);
        }
        return vec2u(subgroupShuffle(rows, firstLane()), subgroupLane % ${threadsPerRow});
      }

      // Past the last channel a load may repeat numbers.
      fn zeroPadded(column: u32, block: Block) -> Block {
        return ${blockOf((i) => `select(vec4f(), block[${i}], column < ${width})`)};
      }

      ${rowReductions(
        (combined) => wgsl`
          var a = value;
          ${unroll(Math.log2(threadsPerRow), (bit) => `{\nlet b = subgroupShuffleXor(a, ${2 ** bit}u);\na = ${combined};\n}`)}
          return a;`,
      )}`,
    preload: (own) =>
      eachBlock(
        (j, column) => `let ${own}_${j} = transpose(zeroPadded(${column}, load_${own}(${own}Head, owned, ${column})));`,
      ),
    // In each step the lanes pair up differently. Each sums its channels for its partner's rows, and they swap.
    dots: (name, own, x) => wgsl`
      var ${name} = Block();
      for (var step = 0u; step < ${threadsPerRow}; step++) {
        let row = at + 4 * (position.y ^ step);
        var part = Block();
        ${eachBlock((j, column) => `part = multiplyAdd(load_${x}(${x}Head, row, ${column}), ${own}_${j}, part);`)}
        ${name} += ${blockOf((i) => `subgroupShuffle(part[${i}], subgroupLane ^ step)`)};
      }`,
    accumulate: (sums, weights, x) => wgsl`
      for (var step = 0u; step < ${threadsPerRow}; step++) {
        let theirs = ${blockOf((i) => `subgroupShuffle(${weights}[${i}], firstLane() + step)`)};
        ${eachBlock((j, column) => {
          const streamed = `transpose(load_${x}(${x}Head, at + 4 * step, ${column}))`;
          return `${sums}_${j} = multiplyAdd(${streamed}, theirs, ${sums}_${j});`;
        })}
      }`,
  };
}
