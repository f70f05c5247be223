// FlashAttention's products on a GPU without tensor cores. A workgroup of 8 x 16 threads owns 32 rows, and streams 64
// rows per step, so each thread has a 4 x 4 block of the scores. Operands pass through workgroup (shared) memory:
//   streamed  a chunk of the streamed rows, in the tensor's layout;
//   scratch   at different times: a chunk of the owned rows, a row reduction's partial results, and the weights;
//   staged_*  the owned rows, copied once, if the GPU has room for them beyond WebGPU's default 16 KiB.
// Owned rows and weights are stored transposed, as one vector per four owned rows. Eight neighbouring threads differ
// only in those rows, so they access eight consecutive vectors or all the same one: there are no bank conflicts.
//
// Every product ends with a barrier, so the next one can overwrite that memory at once.

import { blockOf } from "../wgsl/blocks.ts";
import { ceilDiv, unroll, wgsl } from "../wgsl/template.ts";
import { TILE } from "./mask.ts";
import { IN_REGISTERS, type Products, rowReductions, SIDE } from "./products.ts";

export const THREADS_PER_ROW = 16;
export const [THREADS, STEP] = [SIDE * THREADS_PER_ROW, 4 * THREADS_PER_ROW];
/** Vectors in `streamed`, and in `scratch`. */
const CHUNK = SIDE * STEP;

/** The workgroup memory that a pass needs with this many owned tensors staged. */
export function workgroupBytes(width: number, staged: number): number {
  return 16 * (2 * CHUNK + staged * SIDE * TILE * ceilDiv(width, TILE));
}

/** Fills `streamed` from `x`, in rows of `columns` vectors. Extra rows repeat the last, and extra channels are 0. */
function stream(x: string, firstRow: string, firstColumn: string | number, columns: number): string {
  return wgsl`
    for (var i = 0u; i < ${CHUNK / THREADS}; i++) {
      let row = min(${firstRow} + i * ${THREADS / columns} + thread / ${columns}, end - 1);
      let column = ${firstColumn} + 4 * (thread % ${columns});
      streamed[i * ${THREADS} + thread] = select(vec4f(), loadRow_${x}(${x}Head, row, column), column < WIDTH);
    }`;
}

/** Puts four channels of the thread's owned rows into `buffer`, from its row `row` on. */
function transposeInto(buffer: string, own: string, channel: string, row: string): string {
  return wgsl`
    let block = transpose(load_${own}(${own}Head, owned, ${channel}));
    ${unroll(4, (r) => `${buffer}[(${row} + ${r}) * ${SIDE} + position.x] = block[${r}];`)}`;
}

/** Defines `rowMax` and `rowSum`, whose partial results go through `buffer`. */
export function reductionsThrough(buffer: string): string {
  return rowReductions(
    (combined) => wgsl`
      ${buffer}[position.y * ${SIDE} + position.x] = value;
      // Every thread has written its partial result before any is read.
      workgroupBarrier();
      var a = ${buffer}[position.x];
      for (var other = 1u; other < ${THREADS_PER_ROW}; other++) {
        let b = ${buffer}[other * ${SIDE} + position.x];
        a = ${combined};
      }
      // Every thread has read them before the buffer is reused.
      workgroupBarrier();
      return a;`,
  );
}

/** `staged` names the owned tensors that are copied once. */
export function inWorkgroupMemory(width: number, staged: readonly string[]): Products {
  const channels = TILE * ceilDiv(width, TILE);
  const preload: Products["preload"] = (own) => wgsl`
    for (var channel = 4 * position.y; channel < ${channels}; channel += ${4 * THREADS_PER_ROW}) {
      ${transposeInto(`staged_${own}`, own, "channel", "channel")}
    }`;
  const ownedRow = (own: string, r: number): string =>
    staged.includes(own)
      ? `staged_${own}[(channel + 4 * column + ${r}) * ${SIDE} + position.x]`
      : `scratch[(4 * column + ${r}) * ${SIDE} + position.x]`;
  return {
    threadsPerRow: THREADS_PER_ROW,
    sums: IN_REGISTERS,
    position: `vec2u(thread % ${SIDE}, thread / ${SIDE})`,
    shared: wgsl`
      var<workgroup> streamed: array<vec4f, ${CHUNK}>;
      var<workgroup> scratch: array<vec4f, ${CHUNK}>;
      ${staged.map((own) => `var<workgroup> staged_${own}: array<vec4f, ${SIDE * channels}>;`).join("\n")}

      ${reductionsThrough("scratch")}`,
    preload: (own) => (staged.includes(own) ? preload(own) : ""),
    storedProbs: staged.length > 0 ? (j) => `scratch[(4 * position.y + ${j}) * ${SIDE} + position.x]` : undefined,
    dots: (name, own, x) => wgsl`
      var ${name} = Block();
      for (var channel = 0u; channel < ${channels}; channel += ${TILE}) {
        ${stream(x, "at", "channel", SIDE)}
        #if ${!staged.includes(own)}
          if (position.y < ${SIDE}) {
            ${transposeInto("scratch", own, "channel + 4 * position.y", "4 * position.y")}
          }
        #endif
        // Both operands are complete before any thread reads them.
        workgroupBarrier();
        for (var column = 0u; column < ${Math.min(SIDE, ceilDiv(width, 4))}; column++) {
          let ownedBlock = ${blockOf((r) => ownedRow(own, r))};
          ${unroll(4, (j) => `${name}[${j}] = rowTimes(streamed[(4 * position.y + ${j}) * ${SIDE} + column], ownedBlock, ${name}[${j}]);`)}
        }
        // Every thread has finished reading this chunk before it is overwritten.
        workgroupBarrier();
      }`,
    accumulate: (sums, weights, x) => wgsl`
      ${unroll(4, (j) => `scratch[(4 * position.y + ${j}) * ${SIDE} + position.x] = ${weights}[${j}];`)}
      ${unroll(
        ceilDiv(width, 4 * THREADS_PER_ROW),
        (j) => wgsl`
          for (var first = 0u; first < min(${STEP}, end - at); first += ${TILE}) {
            ${stream(x, "at + first", 4 * THREADS_PER_ROW * j, THREADS_PER_ROW)}
            // The weights and this chunk are complete before any thread reads them.
            workgroupBarrier();
            for (var row = 0u; row < ${TILE}; row += 4) {
              ${unroll(4, (r) => `${sums}_${j} = addOuterProduct(streamed[(row + ${r}) * ${THREADS_PER_ROW} + position.y], scratch[(first + row + ${r}) * ${SIDE} + position.x], ${sums}_${j});`)}
            }
            // Every thread has finished reading this chunk before it is overwritten.
            workgroupBarrier();
          }`,
      )}`,
  };
}
