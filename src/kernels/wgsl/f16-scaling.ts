// WebGPU has no bf16 fragments for tensor cores. But f16 holds a bf16's digits, if not its range. So a workgroup
// multiplies an operand by a power of two that brings its largest number so far just under f16's limit, and takes that
// power out of the f32 result. A number 2^32 times smaller than the largest still keeps all of its digits.

import { wgsl } from "./template.ts";

/** Threads call `offerLargest`, and after a barrier `shiftOf` gives the operand's power of two. It only ever falls. */
export function scaling(operands: number): string {
  return wgsl`
    // Above any shift of a product.
    const NO_SHIFT = 256;

    // For each operand, the f32 exponent of the largest number so far. A maximum is the same in any order.
    var<workgroup> exponents: array<atomic<u32>, ${operands}>;

    fn offerLargest(operand: u32, most: vec4f) {
      let exponent = subgroupMax(bitcast<u32>(max(max(most.x, most.y), max(most.z, most.w))) >> 23);
      if (subgroupLane == 0) {
        atomicMax(&exponents[operand], exponent);
      }
    }

    // It brings that number to between 2^14 and 2^15.
    fn shiftOf(operand: u32) -> i32 {
      return 141 - clamp(i32(atomicLoad(&exponents[operand])), 15, 254);
    }

    fn twoTo(power: i32) -> f32 {
      return bitcast<f32>(u32(clamp(power + 127, 0, 255)) << 23);
    }

    // 2^-shift as two factors, since one might lie outside f32's range.
    fn undoing(shift: i32) -> vec2f {
      return vec2f(twoTo(-shift / 2), twoTo(shift / 2 - shift));
    }`;
}
