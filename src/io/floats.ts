// The low-precision float formats, to and from f32. Downcasting rounds to the nearest value and ties to even, as PyTorch does.
//
//   F32   1 sign, 8 exponent, 23 fraction bits
//   BF16  1 sign, 8 exponent,  7 fraction bits: the top half of an F32, with its range
//   F16   1 sign, 5 exponent, 10 fraction bits: more precise, but it ends at 65,504
//   E4M3  1 sign, 4 exponent,  3 fraction bits: it ends at 448, so each block of numbers comes with a scale

import { InputError } from "../errors.ts";

const F32_INFINITY = 0x7f800000;
const F16_INFINITY = 0x7c00;
/** The difference of the exponent biases, 127 - 15, in the place of an F32's exponent. */
const REBIAS = 112 << 23;

export function bf16ToF32(halves: Uint16Array): Float32Array {
  const bits = new Uint32Array(halves.length);
  for (let i = 0; i < halves.length; i++) bits[i] = halves[i] << 16;
  return new Float32Array(bits.buffer);
}

export function f16ToF32(halves: Uint16Array): Float32Array {
  const values = new Float32Array(halves.length);
  const bits = bitsOf(values);
  for (let i = 0; i < halves.length; i++) {
    const magnitude = halves[i] & 0x7fff;
    if (magnitude >= F16_INFINITY) bits[i] = F32_INFINITY | (magnitude << 13);
    else if (magnitude >= 0x400) bits[i] = (magnitude << 13) + REBIAS;
    else values[i] = magnitude * 2 ** -24; // Subnormal: the fraction counts steps of 2^-24.
    bits[i] |= (halves[i] & 0x8000) << 16;
  }
  return values;
}

export function f32ToBf16(values: Float32Array): Uint16Array {
  const bits = bitsOf(values);
  const halves = new Uint16Array(values.length);
  for (let i = 0; i < bits.length; i++) {
    const isNan = (bits[i] & 0x7fffffff) > F32_INFINITY;
    halves[i] = isNan ? 0x7fc0 : roundShift(bits[i], 16);
  }
  return halves;
}

/** Refuses a finite value that would become infinity. `name` is what the error calls the values. */
export function f32ToF16(values: Float32Array, name = "A tensor"): Uint16Array {
  const bits = bitsOf(values);
  const halves = new Uint16Array(values.length);
  for (let i = 0; i < bits.length; i++) {
    const magnitude = bits[i] & 0x7fffffff;
    const exponent = magnitude >>> 23;
    let half = 0; // Below 2^-25, zero is nearest.
    if (magnitude >= F32_INFINITY) {
      half = magnitude === F32_INFINITY ? F16_INFINITY : 0x7e00;
    } else if (exponent > 112) {
      half = roundShift(magnitude - REBIAS, 13); // A carry out of the fraction raises the exponent, as it should.
      if (half >= F16_INFINITY) {
        throw new InputError(`${name} holds ${values[i]}, beyond F16's largest value, 65504. Use BF16 or F32.`);
      }
    } else if (exponent > 101) {
      half = roundShift((magnitude & 0x7fffff) | 0x800000, 126 - exponent); // Subnormal: the leading 1 is stored.
    }
    halves[i] = ((bits[i] >>> 16) & 0x8000) | half;
  }
  return halves;
}

/** Numbers that share a scale. A block is that f32, followed by their bytes. */
export const SCALED_BLOCK = 32;
export const E4M3_LARGEST = 448;
/** A block of zeros still needs a scale that can be divided by. */
export const SMALLEST_SCALE = 1e-36;
const BLOCK_BYTES = 4 + SCALED_BLOCK;

export function f32ToE4m3(values: Float32Array): Uint32Array {
  const bytes = new Uint8Array(Math.ceil(values.length / SCALED_BLOCK) * BLOCK_BYTES);
  const [scales, size] = [new Float32Array(bytes.buffer), new Float32Array(1)];
  const bits = bitsOf(size);
  for (let first = 0, at = 0; first < values.length; first += SCALED_BLOCK, at += BLOCK_BYTES) {
    const block = values.subarray(first, first + SCALED_BLOCK);
    scales[at / 4] = Math.max(SMALLEST_SCALE, Math.max(...block.map(Math.abs)) / E4M3_LARGEST);
    for (const [i, value] of block.entries()) {
      size[0] = Math.abs(value) / scales[at / 4];
      // Adding 2^-6 gives a subnormal the smallest normal exponent, whose steps are the same.
      const offset = size[0] < 2 ** -6 ? 8 : 0;
      size[0] += offset / 512;
      bytes[at + 4 + i] = (roundShift(bits[0] - (120 << 23), 20) - offset) | (value < 0 ? 0x80 : 0);
    }
  }
  return new Uint32Array(bytes.buffer);
}

export function e4m3ToF32(words: Uint32Array): Float32Array {
  const data = new DataView(words.buffer, words.byteOffset, words.byteLength);
  return new Float32Array((words.byteLength / BLOCK_BYTES) * SCALED_BLOCK).map((_, i) => {
    const at = Math.floor(i / SCALED_BLOCK) * BLOCK_BYTES;
    const byte = data.getUint8(at + 4 + (i % SCALED_BLOCK));
    const [exponent, fraction] = [(byte >> 3) & 15, byte & 7];
    const size = exponent === 0 ? fraction / 512 : (8 + fraction) * 2 ** (exponent - 10);
    return (byte & 0x80 ? -size : size) * data.getFloat32(at, true);
  });
}

/** bits / 2^shift, rounded to the nearest integer and ties to even. */
function roundShift(bits: number, shift: number): number {
  const odd = (bits >>> shift) & 1;
  return (bits + (1 << (shift - 1)) - 1 + odd) >>> shift;
}

function bitsOf(values: Float32Array): Uint32Array {
  return new Uint32Array(values.buffer, values.byteOffset, values.length);
}
