// Blockwise affine quantization of weights to 4 or 8 bits. Each block of 32 numbers has its own grid of levels, given
// by a minimum and a scale, so an outlier spoils only its neighbours:
//
//   number = low + step * code
//
// A block is one word that holds `low` and `step` as two bf16, followed by its codes, from each word's lowest bits up.
// Blocks follow the numbers in row-major order, whatever the length of a row.

import { bf16ToF32, f32ToBf16, SCALED_BLOCK } from "./floats.ts";

export type CodeBits = 4 | 8;

export function wordsInBlock(bits: CodeBits): number {
  return 1 + (SCALED_BLOCK * bits) / 32;
}

/** A block that holds an infinity or a NaN gives only NaN, so that the fault still shows. */
export function quantize(numbers: Float32Array, bits: CodeBits): Uint32Array {
  const values = padToBlocks(numbers);
  const [blocks, top] = [values.length / SCALED_BLOCK, 2 ** bits - 1];
  const exact = new Float32Array(2 * blocks);
  for (let block = 0; block < blocks; block++) {
    minMaxGrid(values, block, top, exact);
    // With 256 levels there is little to gain, and rounding the grid to bf16 would undo it.
    if (bits === 4) refitGrid(values, block, top, exact);
  }
  // Codes are chosen for the grids as they are stored.
  const halves = f32ToBf16(exact);
  const [grids, headers] = [bf16ToF32(halves), new Uint32Array(halves.buffer)];
  const words = new Uint32Array(blocks * wordsInBlock(bits));
  for (let block = 0, i = 0, at = 0; block < blocks; block++) {
    const low = grids[2 * block];
    const perStep = 1 / grids[2 * block + 1];
    words[at++] = headers[block];
    while (i < (block + 1) * SCALED_BLOCK) {
      let word = 0;
      for (let shift = 0; shift < 32; shift += bits) word |= nearestCode((values[i++] - low) * perStep, top) << shift;
      words[at++] = word;
    }
  }
  return words;
}

export function dequantize(words: Uint32Array, bits: CodeBits): Float32Array {
  const size = wordsInBlock(bits);
  const headers = words.filter((_, at) => at % size === 0);
  const grids = bf16ToF32(new Uint16Array(headers.buffer));
  return new Float32Array(headers.length * SCALED_BLOCK).map((_, i) => {
    const [block, bit] = [Math.floor(i / SCALED_BLOCK), (i % SCALED_BLOCK) * bits];
    const code = (words[block * size + 1 + (bit >> 5)] >>> (bit % 32)) % 2 ** bits;
    return grids[2 * block] + grids[2 * block + 1] * code;
  });
}

/** Pads by repeating the last number, which does not widen its block's grid. */
function padToBlocks(values: Float32Array): Float32Array {
  if (values.length % SCALED_BLOCK === 0) return values;
  const whole = new Float32Array(Math.ceil(values.length / SCALED_BLOCK) * SCALED_BLOCK);
  whole.set(values);
  return whole.fill(values[values.length - 1], values.length);
}

/** Where a block's numbers are all alike its step is 0, and `steps` may be NaN or infinite. That gives code 0. */
function nearestCode(steps: number, top: number): number {
  return Math.max(0, Math.min(top, (steps + 0.5) | 0));
}

/** Min-max quantization: the grid runs from the block's least number to its greatest. */
function minMaxGrid(values: Float32Array, block: number, top: number, grids: Float32Array): void {
  let low = Number.POSITIVE_INFINITY;
  let high = Number.NEGATIVE_INFINITY;
  let sum = 0;
  for (let i = block * SCALED_BLOCK; i < (block + 1) * SCALED_BLOCK; i++) {
    const value = values[i];
    if (value < low) low = value;
    if (value > high) high = value;
    sum += value;
  }
  grids[2 * block] = Number.isFinite(sum) ? low : Number.NaN;
  grids[2 * block + 1] = (high - low) / top;
}

/** Gives each number its code, and then moves the grid to the least-squares line through codes and numbers. */
function refitGrid(values: Float32Array, block: number, top: number, grids: Float32Array): void {
  const low = grids[2 * block];
  const perStep = 1 / grids[2 * block + 1];
  let codes = 0;
  let squares = 0;
  let heights = 0;
  let products = 0;
  for (let i = block * SCALED_BLOCK; i < (block + 1) * SCALED_BLOCK; i++) {
    const height = values[i] - low;
    const code = nearestCode(height * perStep, top);
    codes += code;
    squares += code * code;
    heights += height;
    products += code * height;
  }
  const determinant = SCALED_BLOCK * squares - codes * codes;
  if (determinant === 0) return;
  const step = (SCALED_BLOCK * products - codes * heights) / determinant;
  grids[2 * block] = low + (heights - step * codes) / SCALED_BLOCK;
  grids[2 * block + 1] = step;
}
