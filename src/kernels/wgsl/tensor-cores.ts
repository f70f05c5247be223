// What matmul and attention share on tensor cores (WebGPU's subgroup matrices). As in CUDA's WMMA, a subgroup holds a
// small matrix as an opaque *fragment*, and multiplies two of them in one instruction.
//
// WebGPU has no bf16 fragments. But f16 holds all of a bf16's digits, and lacks only its range. So the *scaled*
// variants multiply each operand by a power of two, 2^shift, that brings its largest magnitude so far just under f16's
// limit, and divide the f32 result by it. A number 2^32 times smaller than the largest still keeps all its digits.

import type { TensorCoreShape } from "../../gpu/tensor-cores.ts";
import { unroll, unrollGrid, wgsl } from "./template.ts";

/** The WGSL for one subgroup's accumulator: a grid of fragments, named `<sums>_i_j`. */
export interface Fragments {
  /** Declares the fragment types `Left`, `Right` and `Sum`. */
  readonly types: string;
  each(line: (i: number, j: number) => string): string;
  declare(sums: string): string;
  /** sums += A B. `left` loads the fragment of A that starts at a row, and `right` that of B at a column. */
  multiply(sums: string, left: (row: number) => string, right: (column: number) => string): string;
  /** sums *= 2^power */
  rescale(sums: string, power: string): string;
}

export function fragmentsOf({ input, m, n, k }: TensorCoreShape, rows: number, columns: number): Fragments {
  const each: Fragments["each"] = (line) => unrollGrid(rows / m, columns / n, line);
  return {
    types: wgsl`
      // WGSL gives a matrix's columns before its rows.
      alias Left = subgroup_matrix_left<${input}, ${k}, ${m}>;
      alias Right = subgroup_matrix_right<${input}, ${n}, ${k}>;
      alias Sum = subgroup_matrix_result<f32, ${n}, ${m}>;`,
    each,
    declare: (sums) => each((i, j) => `var ${sums}_${i}_${j} = Sum();`),
    multiply: (sums, left, right) => wgsl`
      ${unroll(rows / m, (i) => `let a_${i} = ${left(i * m)};`)}
      ${unroll(columns / n, (j) => `let b_${j} = ${right(j * n)};`)}
      ${each((i, j) => `${sums}_${i}_${j} = subgroupMatrixMultiplyAccumulate(a_${i}, b_${j}, ${sums}_${i}_${j});`)}`,
    rescale: (sums, power) => wgsl`
      let correction = twoTo(${power});
      ${each((i, j) => `${sums}_${i}_${j} = subgroupMatrixScalarMultiply(${sums}_${i}_${j}, correction);`)}`,
  };
}

/** Every thread calls `recordAbsMax`. After a barrier, `shiftOf` gives the operand's shift, which can only fall. */
export function f16Scaling(operands: number): string {
  return wgsl`
    // Larger than the sum of any two shifts.
    const NO_SHIFT = 256;

    // Each operand's largest f32 exponent so far. A maximum does not depend on order, so the atomic is deterministic.
    var<workgroup> exponents: array<atomic<u32>, ${operands}>;

    fn recordAbsMax(operand: u32, absMax: vec4f) {
      let exponent = subgroupMax(bitcast<u32>(max(max(absMax.x, absMax.y), max(absMax.z, absMax.w))) >> 23);
      if (subgroupLane == 0) {
        atomicMax(&exponents[operand], exponent);
      }
    }

    // The shift that puts the operand's largest magnitude between 2^14 and 2^15.
    fn shiftOf(operand: u32) -> i32 {
      return 141 - clamp(i32(atomicLoad(&exponents[operand])), 15, 254);
    }

    fn twoTo(power: i32) -> f32 {
      return bitcast<f32>(u32(clamp(power + 127, 0, 255)) << 23);
    }

    // 2^-shift as two factors, since one might lie outside f32's range.
    fn unscaleFactors(shift: i32) -> vec2f {
      return vec2f(twoTo(-shift / 2), twoTo(shift / 2 - shift));
    }`;
}
