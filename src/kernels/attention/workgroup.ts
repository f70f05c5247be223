// FlashAttention's products on a GPU without tensor cores. A workgroup of 8 x 16 threads owns 32 rows, and takes 64
// streamed rows at a step, so each thread has a 4 x 4 block of the scores. Operands pass through workgroup memory:
//   streamed  a piece of the streamed rows, as they lie in the tensor;
//   scratch   in turn a piece of the owned rows, the offers for a row's maximum or sum, and the weights;
//   staged_*  the owned rows, copied once, where the adapter has room for them beside WebGPU's default 16 KiB.
// Owned rows and weights lie transposed, as a vector for each four owned rows. Eight neighbouring threads differ only in
// those rows, so they touch eight vectors in a row or all the same one, and there are no bank conflicts.
//
// Every product ends with a barrier, so the next one may overwrite that memory at once.

import { ceilDiv, unroll, wgsl } from "../wgsl/template.ts";
import { TILE } from "./mask.ts";
import { IN_REGISTERS, rowFunctions, SIDE, type Tiles } from "./tiles.ts";

export const ACROSS = 16;
export const [THREADS, STEP] = [SIDE * ACROSS, 4 * ACROSS];
/** Vectors in `streamed`, and in `scratch`. */
const PIECE = SIDE * STEP;

/** The workgroup memory that a pass needs with this many owned tensors staged. */
export function workgroupBytes(width: number, staged: number): number {
  return 16 * (2 * PIECE + staged * SIDE * TILE * ceilDiv(width, TILE));
}

/** Fills `streamed` from the tensor `x`, with rows of `columns` vectors. It repeats the last row, and pads it with zeros. */
function stream(x: string, firstRow: string, firstColumn: string | number, columns: number): string {
  return wgsl`
    for (var turn = 0u; turn < ${PIECE / THREADS}; turn++) {
      let row = min(${firstRow} + turn * ${THREADS / columns} + lane / ${columns}, end - 1);
      let column = ${firstColumn} + 4 * (lane % ${columns});
      streamed[turn * ${THREADS} + lane] = select(vec4f(), loadRow_${x}(${x}Head, row, column), column < WIDTH);
    }`;
}

/** Puts four channels of the thread's owned rows into `buffer`, from its row `row` on. */
function transposeInto(buffer: string, own: string, channel: string, row: string): string {
  return wgsl`
    let block = transpose(load_${own}(${own}Head, owned, ${channel}));
    ${unroll(4, (r) => `${buffer}[(${row} + ${r}) * ${SIDE} + place.x] = block[${r}];`)}`;
}

/** Defines `rowMax` and `rowSum`, whose offers go through `buffer`. */
export function rowsThrough(buffer: string): string {
  return rowFunctions(
    (joined) => wgsl`
      ${buffer}[place.y * ${SIDE} + place.x] = mine;
      // Every offer is made before any is taken.
      workgroupBarrier();
      var a = ${buffer}[place.x];
      for (var other = 1u; other < ${ACROSS}; other++) {
        let b = ${buffer}[other * ${SIDE} + place.x];
        a = ${joined};
      }
      workgroupBarrier();
      return a;`,
  );
}

/** `staged` names the owned tensors that are copied once. */
export function workgroup(width: number, staged: readonly string[]): Tiles {
  const channels = TILE * ceilDiv(width, TILE);
  const hold: Tiles["hold"] = (own) => wgsl`
    for (var channel = 4 * place.y; channel < ${channels}; channel += ${4 * ACROSS}) {
      ${transposeInto(`staged_${own}`, own, "channel", "channel")}
    }`;
  const ownedRow = (own: string, r: number): string =>
    staged.includes(own)
      ? `staged_${own}[(channel + 4 * column + ${r}) * ${SIDE} + place.x]`
      : `scratch[(4 * column + ${r}) * ${SIDE} + place.x]`;
  return {
    across: ACROSS,
    sums: IN_REGISTERS,
    place: `vec2u(lane % ${SIDE}, lane / ${SIDE})`,
    shared: wgsl`
      var<workgroup> streamed: array<vec4f, ${PIECE}>;
      var<workgroup> scratch: array<vec4f, ${PIECE}>;
      ${staged.map((own) => `var<workgroup> staged_${own}: array<vec4f, ${SIDE * channels}>;`).join("\n")}

      ${rowsThrough("scratch")}`,
    hold: (own) => (staged.includes(own) ? hold(own) : ""),
    keptWeights: staged.length > 0 ? (j) => `scratch[(4 * place.y + ${j}) * ${SIDE} + place.x]` : undefined,
    dots: (name, own, x) => wgsl`
      var ${name} = Block();
      for (var channel = 0u; channel < ${channels}; channel += ${TILE}) {
        ${stream(x, "at", "channel", SIDE)}
        #if ${!staged.includes(own)}
          if (place.y < ${SIDE}) {
            ${transposeInto("scratch", own, "channel + 4 * place.y", "4 * place.y")}
          }
        #endif
        // Both operands are whole before anyone reads them.
        workgroupBarrier();
        for (var column = 0u; column < ${Math.min(SIDE, ceilDiv(width, 4))}; column++) {
          let mine = Block(${unroll(4, (r) => `${ownedRow(own, r)},`)});
          ${unroll(4, (j) => `${name}[${j}] = rowTimes(streamed[(4 * place.y + ${j}) * ${SIDE} + column], mine, ${name}[${j}]);`)}
        }
        workgroupBarrier();
      }`,
    gather: (sums, weights, x) => wgsl`
      ${unroll(4, (j) => `scratch[(4 * place.y + ${j}) * ${SIDE} + place.x] = ${weights}[${j}];`)}
      ${unroll(
        ceilDiv(width, 4 * ACROSS),
        (j) => wgsl`
          for (var first = 0u; first < min(${STEP}, end - at); first += ${TILE}) {
            ${stream(x, "at + first", 4 * ACROSS * j, ACROSS)}
            // The weights and this piece are whole before anyone reads them.
            workgroupBarrier();
            for (var row = 0u; row < ${TILE}; row += 4) {
              ${unroll(4, (r) => `${sums}_${j} = addOuterProduct(streamed[(row + ${r}) * ${ACROSS} + place.y], scratch[(first + row + ${r}) * ${SIDE} + place.x], ${sums}_${j});`)}
            }
            workgroupBarrier();
          }`,
      )}`,
  };
}
