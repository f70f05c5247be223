// The launch geometry of kernels that sum over a row, such as a norm or a softmax. A *team* of lanes shares each row.
// On a GPU the team is 32 lanes, whose reads fall side by side. On a CPU a barrier costs more than the sums do, so
// there a team is one lane.

import type { Shader, Tuning } from "../../gpu/kernel.ts";
import { ceilDiv, wgsl } from "./template.ts";

const LANES = 64;
const TEAMS: Record<string, number> = { "team-32": 32, "team-1": 1 };

export const rowTuning = (): Tuning => ({
  key: "rows",
  variants: ({ kernels }) => (kernels === "cpu" ? ["team-1", "team-32"] : ["team-32", "team-1"]),
});

/**
 * The shader's code defines `fn row(r: u32, first: u32, live: bool)`, which visits columns `first`, `first + TEAM`
 * and so on, and combines them with `teamSum` and `teamMax`. Spare lanes must reach those barriers too: they repeat
 * the last row with `live` false, and write nothing.
 */
export function eachRow(rows: number, variant: string, shader: Omit<Shader, "lanes" | "groups">): Shader {
  const team = TEAMS[variant];
  const combiner = (name: string, combine: string): string => wgsl`
    fn ${name}(mine: vec2f) -> vec2f {
      var a = mine;
      #if ${team > 1}
        for (var distance = TEAM / 2; distance > 0; distance /= 2) {
          offers[myLane] = a;
          // Every offer is made before any is taken.
          workgroupBarrier();
          let b = offers[myLane ^ distance];
          a = ${combine};
          // Every offer is taken before the next is made.
          workgroupBarrier();
        }
      #endif
      return a;
    }`;
  return {
    ...shader,
    sizes: { ...shader.sizes, rows },
    lanes: LANES,
    groups: ceilDiv(rows * team, LANES),
    code: wgsl`
      const TEAM = ${team}u;
      var<workgroup> offers: array<vec2f, ${LANES}>;
      var<private> myLane: u32;
      ${combiner("teamSum", "a + b")}
      ${combiner("teamMax", "max(a, b)")}
      ${shader.code}

      fn run(group: u32, lane: u32) {
        myLane = lane;
        let r = group * ${LANES / team} + lane / TEAM;
        row(min(r, p.rows - 1), lane % TEAM, r < p.rows);
      }`,
  };
}
