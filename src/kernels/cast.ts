// Downcasts for mixed precision: from f32 to 16 bits, and to block-scaled fp8. Both pad the last vector or block.

import type { Kernel } from "../gpu/kernel.ts";
import { E4M3_LARGEST, SCALED_BLOCK, SMALLEST_SCALE } from "../io/floats.ts";
import { ceilDiv, eachItem, floatsPerLoad, unroll, wgsl } from "./wgsl/template.ts";

/** Defines `load4(i)`, the input's i-th four numbers. Past the end it repeats the last. */
function fourAtATime(size: number): { reads: { x: string }; sizes: { last: number }; code: string } {
  const { count, type } = floatsPerLoad(size);
  const code = wgsl`
    fn load4(i: u32) -> vec4f {
      return ${count > 1 ? "read_x(min(i, p.last))" : `vec4f(${unroll(4, (c) => `read_x(min(4 * i + ${c}, p.last)),`)})`};
    }`;
  return { reads: { x: type }, sizes: { last: size / count - 1 }, code };
}

/** To 16 bits. `write_y` does the rounding. */
export function castKernel(size: number): Kernel {
  const input = fourAtATime(size);
  const code = wgsl`
    ${input.code}

    fn item(i: u32) {
      write_y(i, load4(i));
    }`;
  return {
    name: "cast",
    typed: { reads: [0], writes: [0] },
    shader: () => eachItem(ceilDiv(size, 4), { ...input, writes: { y: "vec4f" }, code }),
    knownAnswer: { test: "cast", shape: { size } },
  };
}

/** To fp8. E4M3 has too little range for one scale per tensor, so each block is scaled until its maximum just fits. */
export function scaledCastKernel(size: number): Kernel {
  const input = fourAtATime(size);
  const words = SCALED_BLOCK / 4;
  const code = wgsl`
    ${input.code}

    fn item(block: u32) {
      // Compared as bits, infinity and NaN are the largest. They end up in the scale, so readers see them.
      var absMaxes = vec4u();
      for (var i = block * ${words}; i < (block + 1) * ${words}; i++) {
        absMaxes = max(absMaxes, bitcast<vec4u>(load4(i)) & vec4u(0x7fffffff));
      }
      let absMax = max(max(absMaxes.x, absMaxes.y), max(absMaxes.z, absMaxes.w));
      let scale = max(bitcast<f32>(absMax) / ${E4M3_LARGEST}, ${SMALLEST_SCALE});
      y[block * ${words + 1}] = select(bitcast<u32>(scale), absMax, absMax >= 0x7f800000);
      for (var word = 0u; word < ${words}; word++) {
        let values = load4(block * ${words} + word);
        let magnitude = min(abs(values) / scale, vec4f(${E4M3_LARGEST}));
        let bits = bitcast<vec4u>(magnitude);
        let normal = (bits - (120 << 23) + 0x7ffff + ((bits >> vec4u(20)) & vec4u(1))) >> vec4u(20);
        let code = select(normal, vec4u(round(magnitude * 512)), magnitude < vec4f(0x1p-6));
        let bytes = (code | select(vec4u(), vec4u(0x80), values < vec4f())) << vec4u(0, 8, 16, 24);
        y[block * ${words + 1} + 1 + word] = bytes.x | bytes.y | bytes.z | bytes.w;
      }
    }`;
  return {
    name: "scaled cast",
    typed: { reads: [0] },
    shader: () => eachItem(ceilDiv(size, SCALED_BLOCK), { ...input, writes: { y: "u32" }, code }),
  };
}
