// Matmul on matrix units (NVIDIA's tensor cores, Apple's simdgroup matrices), where a subgroup multiplies two small
// *fragments* in one instruction. A fragment can only be loaded whole, and from an array of its own type. So the lanes
// first copy a slice of A and of B into workgroup memory, which also converts them and pads the edges with zeros.
//
// A *team* is a subgroup that owns a square of the tile. The group has lanes for all its teams at the adapter's largest
// subgroup size. If the driver takes a smaller one, the subgroups that are left over only help to copy.

import type { Capabilities } from "../gpu/device.ts";
import type { MatrixUnit } from "../gpu/matrix-units.ts";
import type { MatmulShape, Method } from "./matmul-frame.ts";
import { unroll, wgsl } from "./template.ts";

interface Layout {
  readonly unit: MatrixUnit;
  readonly maxSubgroup: number;
  /** The side of a team's square. */
  readonly side: number;
}

/** WebGPU's default limits on a group. */
const [WORKGROUP_BYTES, MOST_LANES] = [16_384, 256];
/** A team keeps its sums in registers. More fragments than this would spill. */
const MOST_FRAGMENTS = 32;
/** Added to each row of a slice, so that rows begin in different banks. Vulkan wants rows at multiples of 16 bytes. */
const PADDING_BYTES = 16;

const bytesOf = ({ input }: MatrixUnit): number => (input === "f16" ? 2 : 4);

/** Two teams down, and two across where the lanes allow it. */
const teamsAcross = ({ maxSubgroup }: Layout): number => (4 * maxSubgroup <= MOST_LANES ? 2 : 1);

/** The deepest slice of k that fits beside a fragment of sums for each team, or 0. */
function depthOf(layout: Layout): number {
  const { unit, side } = layout;
  const across = teamsAcross(layout);
  const bytes = (depth: number): number =>
    (2 + across) * side * (depth * bytesOf(unit) + PADDING_BYTES) + 2 * across * unit.m * unit.n * 4;
  return [32, 16, 8].find((depth) => depth % unit.k === 0 && bytes(depth) <= WORKGROUP_BYTES) ?? 0;
}

/** The variants that take `input`, the default first. A name holds all that its shader needs to know of the adapter. */
export function matrixVariants({ matrices, maxSubgroup }: Capabilities, input: MatrixUnit["input"]): string[] {
  const fits = (unit: MatrixUnit, side: number): boolean =>
    [unit.m, unit.n].every((size) => size % 8 === 0 && side % size === 0) &&
    side ** 2 <= MOST_FRAGMENTS * unit.m * unit.n &&
    depthOf({ unit, maxSubgroup, side }) > 0;
  return matrices
    .filter((unit) => unit.input === input && fits(unit, 32))
    .slice(0, 2)
    .flatMap((unit) =>
      [32, 64]
        .filter((side) => fits(unit, side))
        .map((side) => `matrix-${input}-${unit.m}x${unit.n}x${unit.k}-side${side}-lanes${maxSubgroup}`),
    );
}

function layoutOf(variant: string): Layout {
  const [bits, m, n, k, side, maxSubgroup] = (variant.match(/\d+/g) ?? []).map(Number);
  return { unit: { input: bits === 16 ? "f16" : "f32", m, n, k }, maxSubgroup, side };
}

interface Slice {
  /** Defines `copy_<tensor>(lane, k, end)`. */
  readonly code: string;
  /** The fragment that starts `at` this row of A or column of B, and `depth` into the slice. */
  fragment(at: string): string;
}

/** A slice lies as its operand does, so that neighbouring lanes copy neighbouring numbers. `alongK` says how that is. */
function sliceOf(tensor: "a" | "b", alongK: boolean, extent: number, layout: Layout, lanes: number): Slice {
  const { unit } = layout;
  const [rows, columns] = alongK ? [extent, depthOf(layout)] : [depthOf(layout), extent];
  const stride = columns + PADDING_BYTES / bytesOf(unit);
  const [matrix, corner, type] = tensor === "a" ? ["matrixA", "corner.x", "Left"] : ["matrixB", "corner.y", "Right"];
  const order = alongK === (tensor === "a") ? "row_major" : "col_major";
  return {
    fragment(at) {
      const offset = alongK ? `(${at}) * ${stride} + depth` : `depth * ${stride} + ${at}`;
      return `subgroupMatrixLoad<${type}, ${order}>(&slice_${tensor}, ${offset}, ${stride}u)`;
    },
    code: wgsl`
      var<workgroup> slice_${tensor}: array<${unit.input}, ${rows * stride}>;

      fn copy_${tensor}(lane: u32, k: u32, end: u32) {
        for (var at = 4 * lane; at < ${rows * columns}; at += ${4 * lanes}) {
          let row = at / ${columns};
          let column = at % ${columns};
          #if ${alongK}
            let values = select(vec4f(), loadRow_${tensor}(${matrix}, ${corner} + row, k + column), k + column < end);
          #else
            let values = select(vec4f(), loadRow_${tensor}(${matrix}, k + row, ${corner} + column), k + row < end);
          #endif
          ${unroll(4, (i) => `slice_${tensor}[row * ${stride} + column + ${i}] = ${unit.input}(values[${i}]);`)}
        }
      }`,
  };
}

export function matrixMethod({ transposeA, transposeB }: MatmulShape, variant: string): Method {
  const layout = layoutOf(variant);
  const { unit, side, maxSubgroup } = layout;
  const { input, m, n, k } = unit;
  const across = teamsAcross(layout);
  const [teams, lanes] = [2 * across, 2 * across * maxSubgroup];
  const a = sliceOf("a", !transposeA, 2 * side, layout, lanes);
  const b = sliceOf("b", transposeB, across * side, layout, lanes);
  const eachFragment = (line: (i: number, j: number) => string): string =>
    unroll(side / m, (i) => unroll(side / n, (j) => line(i, j)));
  const storeFragment = (i: number, j: number): string =>
    `case ${i * (side / n) + j}: { subgroupMatrixStore<row_major>(&sums, subgroupId * ${m * n}, sum_${i}_${j}, ${n}u); }`;
  return {
    tile: [2 * side, across * side],
    lanes,
    matrices: true,
    code: wgsl`
      // WGSL names a matrix's columns before its rows.
      alias Left = subgroup_matrix_left<${input}, ${k}, ${m}>;
      alias Right = subgroup_matrix_right<${input}, ${n}, ${k}>;
      alias Sum = subgroup_matrix_result<f32, ${n}, ${m}>;

      ${a.code}
      ${b.code}

      // No lane can look into a fragment, so the sums leave through here: one fragment of each team at a time.
      var<workgroup> sums: array<f32, ${teams * m * n}>;

      fn squareOf(team: u32) -> vec2u {
        return vec2u(team / ${across}, team % ${across}) * ${side};
      }

      fn saveSums(lane: u32, inSquare: vec2u) {
        // Every team has stored its fragment.
        workgroupBarrier();
        for (var at = 4 * lane; at < ${teams * m * n}; at += ${4 * lanes}) {
          let place = corner + squareOf(at / ${m * n}) + inSquare + vec2u(at / ${n} % ${m}, at % ${n});
          saveRow_c(matrixC, place.x, place.y, vec4f(sums[at], sums[at + 1], sums[at + 2], sums[at + 3]));
        }
        // Everyone has read them before the next ones overwrite them.
        workgroupBarrier();
      }

      fn tile(lane: u32, first: u32, end: u32) {
        let isTeam = subgroupId < ${teams};
        let square = squareOf(subgroupId);
        ${eachFragment((i, j) => `var sum_${i}_${j} = Sum();`)}
        for (var k = first; k < end; k += ${depthOf(layout)}) {
          copy_a(lane, k, end);
          copy_b(lane, k, end);
          // Both slices are whole before anyone reads them.
          workgroupBarrier();
          if (isTeam) {
            for (var depth = 0u; depth < ${depthOf(layout)}; depth += ${k}) {
              ${unroll(side / m, (i) => `let a_${i} = ${a.fragment(`square.x + ${i * m}`)};`)}
              ${unroll(side / n, (j) => `let b_${j} = ${b.fragment(`square.y + ${j * n}`)};`)}
              ${eachFragment((i, j) => `sum_${i}_${j} = subgroupMatrixMultiplyAccumulate(a_${i}, b_${j}, sum_${i}_${j});`)}
            }
          }
          // Everyone has read them before the next ones overwrite them.
          workgroupBarrier();
        }
        for (var fragment = 0u; fragment < ${(side / m) * (side / n)}; fragment++) {
          if (isTeam) {
            switch fragment {
              ${eachFragment(storeFragment)}
              default: {}
            }
          }
          saveSums(lane, vec2u(fragment / ${side / n} * ${m}, fragment % ${side / n} * ${n}));
        }
      }`,
  };
}
