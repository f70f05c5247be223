// Attention's products for a CPU at wide heads. 4 or 8 lanes of a subgroup serve the same owned rows, and each keeps a
// share of their channels in registers. They swap partial sums and weights directly, so there is no barrier.

import { ceilDiv, unroll, wgsl } from "../wgsl/template.ts";
import { IN_REGISTERS, rowFunctions, type Tiles } from "./tiles.ts";

/** Any subgroup of at least `team` lanes will do. */
export function subgroup(width: number, team: number): Tiles {
  const eachBlock = (line: (j: number, column: string) => string): string =>
    unroll(ceilDiv(width, 4 * team), (j) => line(j, `4 * (place.y + ${j * team})`));
  const blockOf = (row: (i: number) => string): string => `Block(${unroll(4, (i) => `${row(i)},`)})`;
  return {
    across: team,
    sums: IN_REGISTERS,
    place: "joinTeam()",
    features: { subgroups: true },
    shared: wgsl`
      var<workgroup> teams: atomic<u32>;

      fn firstOfTeam() -> u32 {
        return subgroupLane - subgroupLane % ${team};
      }

      // WebGPU does not say which lanes share a subgroup, so each team draws a number. Results do not depend on it.
      fn joinTeam() -> vec2u {
        // The counter is zero before anyone draws. Without a barrier, SwiftShader gives every team the number 0.
        workgroupBarrier();
        var number = 0u;
        if (subgroupLane == firstOfTeam()) {
          number = atomicAdd(&teams, 1);
        }
        return vec2u(subgroupShuffle(number, firstOfTeam()), subgroupLane % ${team});
      }

      // Past the last channel a load may repeat numbers.
      fn within(column: u32, block: Block) -> Block {
        return ${blockOf((i) => `select(vec4f(), block[${i}], column < ${width})`)};
      }

      ${rowFunctions(
        (joined) => wgsl`
          var a = mine;
          ${unroll(Math.log2(team), (bit) => `{\nlet b = subgroupShuffleXor(a, ${2 ** bit}u);\na = ${joined};\n}`)}
          return a;`,
      )}`,
    hold: (own) =>
      eachBlock(
        (j, column) => `let ${own}_${j} = transpose(within(${column}, load_${own}(${own}Head, owned, ${column})));`,
      ),
    // At each turn the lanes pair up anew. Each sums its own channels for its partner's rows, and they swap.
    dots: (name, own, x) => wgsl`
      var ${name} = Block();
      for (var turn = 0u; turn < ${team}; turn++) {
        let row = at + 4 * (place.y ^ turn);
        var part = Block();
        ${eachBlock((j, column) => `part = multiplyAdd(load_${x}(${x}Head, row, ${column}), ${own}_${j}, part);`)}
        ${name} += ${blockOf((i) => `subgroupShuffle(part[${i}], subgroupLane ^ turn)`)};
      }`,
    gather: (sums, weights, x) => wgsl`
      for (var turn = 0u; turn < ${team}; turn++) {
        let theirs = ${blockOf((i) => `subgroupShuffle(${weights}[${i}], firstOfTeam() + turn)`)};
        ${eachBlock((j, column) => {
          const streamed = `transpose(load_${x}(${x}Head, at + 4 * turn, ${column}))`;
          return `${sums}_${j} = multiplyAdd(${streamed}, theirs, ${sums}_${j});`;
        })}
      }`,
  };
}
