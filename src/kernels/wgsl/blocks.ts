// Register tiling. Matmul and attention both work on 4 x 4 blocks: four vector loads bring sixteen numbers that are
// each used four times, and a transpose in registers is free. A `Block` is a `mat4x4f` whose element `[i]` is row i.

import { unroll, wgsl } from "./template.ts";

export const BLOCK_MATH = wgsl`
  alias Block = mat4x4f;

  // sum + a b, for a row a
  fn rowTimes(a: vec4f, b: Block, sum: vec4f) -> vec4f {
    return fma(a.wwww, b[3], fma(a.zzzz, b[2], fma(a.yyyy, b[1], fma(a.xxxx, b[0], sum))));
  }

  // sum + a b
  fn multiplyAdd(a: Block, b: Block, sum: Block) -> Block {
    return Block(rowTimes(a[0], b, sum[0]), rowTimes(a[1], b, sum[1]), rowTimes(a[2], b, sum[2]), rowTimes(a[3], b, sum[3]));
  }

  // sum + a b^T, for a column and a row
  fn addOuterProduct(a: vec4f, b: vec4f, sum: Block) -> Block {
    return Block(fma(a.xxxx, b, sum[0]), fma(a.yyyy, b, sum[1]), fma(a.zzzz, b, sum[2]), fma(a.wwww, b, sum[3]));
  }

  // A row-major matrix inside a tensor. "start" and "stride" count the tensor's array elements.
  struct Matrix { start: u32, stride: u32, rows: u32, columns: u32 }
`;

/** The WGSL for a block, given that of each row. */
export function blockOf(row: (i: number) => string): string {
  return `Block(${unroll(4, (i) => `${row(i)},`)})`;
}

/** The WGSL element type of a tensor that is read or written in blocks. */
export function blockElement(aligned: boolean): string {
  return aligned ? "vec4f" : "f32";
}

/**
 * Defines `load_<tensor>(matrix, row, column)`, which loads the block that starts there. `aligned` means that every row
 * starts at a multiple of four. Out of bounds, an aligned load repeats the edge, which needs no branch, and an
 * unaligned load gives 0.
 */
export function blockLoader(tensor: string, aligned: boolean): string {
  return wgsl`
    fn loadRow_${tensor}(m: Matrix, row: u32, column: u32) -> vec4f {
      let first = m.start + min(row, m.rows - 1) * m.stride;
      #if ${aligned}
        return read_${tensor}(first + min(column, m.columns - 4) / 4);
      #else
        let columns = column + vec4u(0, 1, 2, 3);
        let at = first + min(columns, vec4u(m.columns - 1));
        let values = vec4f(${unroll(4, (i) => `read_${tensor}(at[${i}]),`)});
        return select(vec4f(), values, (columns < vec4u(m.columns)) & vec4<bool>(row < m.rows));
      #endif
    }

    fn load_${tensor}(m: Matrix, row: u32, column: u32) -> Block {
      return ${blockOf((i) => `loadRow_${tensor}(m, row + ${i}, column)`)};
    }`;
}

/** Defines `store_<tensor>(matrix, row, column, block)`, which writes the part of the block that is in bounds. */
export function blockStorer(tensor: string, aligned: boolean, write: (at: string, value: string) => string): string {
  return wgsl`
    fn storeRow_${tensor}(m: Matrix, row: u32, column: u32, values: vec4f) {
      if (row >= m.rows || column >= m.columns) {
        return;
      }
      let first = m.start + row * m.stride;
      #if ${aligned}
        ${write("first + column / 4", "values")};
      #else
        for (var i = 0u; i < min(4, m.columns - column); i++) {
          ${write("first + column + i", "values[i]")};
        }
      #endif
    }

    fn store_${tensor}(m: Matrix, row: u32, column: u32, block: Block) {
      ${unroll(4, (i) => `storeRow_${tensor}(m, row + ${i}, column, block[${i}]);`)}
    }`;
}

/** The block that lane `lane` of the subgroup holds. It is a macro because the lane must be a constant. */
export function broadcastBlock(block: string, lane: number): string {
  return `Block(${[0, 1, 2, 3].map((row) => `subgroupBroadcast(${block}[${row}], ${lane}u)`).join(", ")})`;
}
