// Two more ways to spread attention's products over lanes, for adapters whose lanes can work together.
//   subgroup   a *team* of 4 or 8 lanes serves the same owned rows, and each keeps a share of their channels in
//              registers. They swap partial sums and weights directly, so there is no barrier at any head width.
//   matrices   8 x 8 lanes put squares of 32 x 32 into workgroup memory, and the tensor cores multiply them.

import type { MatrixUnit } from "../gpu/matrix-units.ts";
import { TILE } from "./attention-mask.ts";
import { rowFunctions, SIDE, type Tiles } from "./attention-tiles.ts";
import { ceilDiv, unroll, wgsl } from "./template.ts";

/** Any subgroup of at least `team` lanes will do. */
export function subgroup(width: number, team: number): Tiles {
  const eachBlock = (line: (j: number, column: string) => string): string =>
    unroll(ceilDiv(width, 4 * team), (j) => line(j, `4 * (place.y + ${j * team})`));
  const blockOf = (row: (i: number) => string): string => `Block(${unroll(4, (i) => `${row(i)},`)})`;
  return {
    across: team,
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

// WGSL may turn a number past 65,504 into any f16, such as the largest. Loss scaling must see the overflow, so all bits
// of the exponent are set there, as they are for an infinity or a NaN.
const TO_F16 = wgsl`
  fn toOperand(x: vec4f) -> vec4h {
    let tooLarge = (bitcast<vec4u>(x) & vec4u(0x7fffffff)) > vec4u(bitcast<u32>(65504f));
    let marks = select(vec4u(), vec4u(0x7c00), tooLarge);
    let words = bitcast<vec2u>(vec4h(select(x, vec4f(), tooLarge)));
    return bitcast<vec4h>(words | marks.xz | (marks.yw << vec2u(16)));
  }`;

const TO_F32 = wgsl`
  fn toOperand(x: vec4f) -> vec4f {
    return x;
  }`;

const ROWS_THROUGH_MEMORY = wgsl`
  var<workgroup> offers: array<vec4f, ${SIDE * SIDE}>;

  ${rowFunctions(
    (joined) => wgsl`
      offers[place.y * ${SIDE} + place.x] = mine;
      // Every offer is made before any is taken. The barriers of the next product keep the next offers back.
      workgroupBarrier();
      var a = offers[place.x];
      for (var other = 1u; other < ${SIDE}; other++) {
        let b = offers[other * ${SIDE} + place.x];
        a = ${joined};
      }
      return a;`,
  )}`;

/**
 * `shareAndMultiply(a, aAt, b, bAt, depths, start)` takes one block of two squares from each lane, at (depth, row) and at
 * (depth, column). It gives `start` plus the lane's block of their product, over the first `depths`.
 */
function inSquares(width: number, shareAndMultiply: string): Tiles {
  // In both products a lane loads the block at row place.x and column place.y, so a row's loads fall side by side.
  return {
    across: SIDE,
    place: `vec2u(lane / ${SIDE}, lane % ${SIDE})`,
    shared: `${shareAndMultiply}\n${ROWS_THROUGH_MEMORY}`,
    hold: () => "",
    dots: (name, own, x) => wgsl`
      var ${name} = Block();
      for (var channel = 0u; channel < ${width}; channel += ${TILE}) {
        let streamed = load_${x}(${x}Head, at + 4 * place.x, channel + 4 * place.y);
        let mine = transpose(load_${own}(${own}Head, owned, channel + 4 * place.y));
        let depths = min(${SIDE}, (${width + 3} - channel) / 4);
        ${name} = shareAndMultiply(streamed, place.yx, mine, place.yx, depths, ${name});
      }`,
    gather: (sums, weights, x) =>
      unroll(
        ceilDiv(width, TILE),
        (j) => wgsl`{
          let streamed = transpose(load_${x}(${x}Head, at + 4 * place.x, ${TILE * j} + 4 * place.y));
          ${sums}_${j} = shareAndMultiply(streamed, place, ${weights}, place.yx, ${SIDE}, ${sums}_${j});
        }`,
      ),
  };
}

/** The unit's sizes must divide a tile. Softmax and the running sums stay with the lanes, in f32. */
export function matrices(width: number, { input, m, n, k }: MatrixUnit): Tiles {
  // Rows are 16 bytes longer than they need be, so that those of a matrix start in different banks of memory.
  const [stride, productStride] = [TILE + (input === "f16" ? 8 : 4), TILE + 4];
  const share = (square: string, block: string, row: string, column: string): string =>
    unroll(
      4,
      (r) => wgsl`{
        let values = toOperand(select(vec4f(), ${block}[${r}], ${block}At.x < depths));
        ${unroll(4, (c) => `${square}[(4 * ${row} + ${r}) * ${stride} + 4 * ${column} + ${c}] = values[${c}];`)}
      }`,
    );
  const productRow = (r: number): string => `vec4f(${unroll(4, (c) => `product[corner + ${r * productStride + c}],`)})`;
  const shareAndMultiply = wgsl`
    var<workgroup> left: array<${input}, ${TILE * stride}>;
    var<workgroup> right: array<${input}, ${TILE * stride}>;
    var<workgroup> product: array<f32, ${TILE * productStride}>;

    alias Left = subgroup_matrix_left<${input}, ${k}, ${m}>;
    alias Right = subgroup_matrix_right<${input}, ${n}, ${k}>;
    alias Sum = subgroup_matrix_result<f32, ${n}, ${m}>;

    ${input === "f16" ? TO_F16 : TO_F32}

    fn shareAndMultiply(a: Block, aAt: vec2u, b: Block, bAt: vec2u, depths: u32, start: Block) -> Block {
      ${share("left", "a", "aAt.y", "aAt.x")}
      ${share("right", "b", "bAt.x", "bAt.y")}
      // Both squares are whole, and everyone has read the last product.
      workgroupBarrier();
      // The subgroups, however many there are, take the product's strips in turn.
      for (var row = subgroupId * ${m}; row < ${TILE}; row += ${SIDE * SIDE * m} / subgroupSize) {
        ${unroll(TILE / k, (d) => `let a_${d} = subgroupMatrixLoad<Left, row_major>(&left, row * ${stride} + ${d * k}, ${stride}u);`)}
        for (var column = 0u; column < ${TILE}; column += ${n}) {
          var sum = Sum();
          ${unroll(TILE / k, (d) => {
            const b = `subgroupMatrixLoad<Right, row_major>(&right, column + ${d * k * stride}, ${stride}u)`;
            return `sum = subgroupMatrixMultiplyAccumulate(a_${d}, ${b}, sum);`;
          })}
          subgroupMatrixStore<row_major>(&product, row * ${productStride} + column, sum, ${productStride}u);
        }
      }
      // The product is whole, and the squares are free for the next ones.
      workgroupBarrier();
      let corner = 4 * (place.y * ${productStride} + place.x);
      return start + Block(${unroll(4, (r) => `${productRow(r)},`)});
    }`;
  return { ...inSquares(width, shareAndMultiply), features: { matrices: true } };
}
