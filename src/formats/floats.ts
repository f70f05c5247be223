// The two 16-bit float formats, to and from f32. Narrowing rounds to the nearest value and ties to even, as PyTorch does.
//
//   F32   1 sign, 8 exponent, 23 fraction bits
//   BF16  1 sign, 8 exponent,  7 fraction bits: the top half of an F32, with its range
//   F16   1 sign, 5 exponent, 10 fraction bits: more precise, but it ends at 65,504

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

/** bits / 2^shift, rounded to the nearest integer and ties to even. */
function roundShift(bits: number, shift: number): number {
  const odd = (bits >>> shift) & 1;
  return (bits + (1 << (shift - 1)) - 1 + odd) >>> shift;
}

function bitsOf(values: Float32Array): Uint32Array {
  return new Uint32Array(values.buffer, values.byteOffset, values.length);
}
