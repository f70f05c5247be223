// Two kernels that do as much as an adapter can of one thing each: arithmetic with no loads, and loads with no
// arithmetic. No real kernel beats either, so they show how much room one has left.

import type { Kernel } from "../gpu/kernel.ts";
import { eachItem, unroll } from "../kernels/wgsl/template.ts";

/** Vectors that do not wait for each other. More would not fit a CPU's registers. */
const CHAINS = 3;
const [ROUNDS, UNROLLED] = [64, 16];

/** An item starts with `i % MULTIPLY_ADD.starts` plus 0, 1, 2 and so on, and gives the sum of what becomes of those. */
export const MULTIPLY_ADD = { starts: 1024, values: 4 * CHAINS, steps: ROUNDS * UNROLLED };

/** Each step makes `x * factor + addend` of every value. Both come at run time, so a compiler cannot skip any. */
export function multiplyAddKernel(items: number, factor: number, addend: number): Kernel {
  const code = `
    fn item(i: u32) {
      let factor = vec4f(p.factor);
      let addend = vec4f(p.addend);
      let start = f32(i % ${MULTIPLY_ADD.starts}) + vec4f(0, 1, 2, 3);
      ${unroll(CHAINS, (j) => `var x_${j} = start + ${4 * j};`)}
      for (var round = 0u; round < p.rounds; round++) {
        ${unroll(UNROLLED, () => unroll(CHAINS, (j) => `x_${j} = fma(x_${j}, factor, addend);`))}
      }
      sums[i] = dot(vec4f() ${unroll(CHAINS, (j) => `+ x_${j}`)}, vec4f(1));
    }`;
  const work = (): number => 2 * items * MULTIPLY_ADD.values * MULTIPLY_ADD.steps;
  const shader = { reads: {}, writes: { sums: "f32" }, sizes: { rounds: ROUNDS }, scalars: { factor, addend } };
  return { name: "multiply-add loop", shader: () => eachItem(items, { ...shader, work, code }) };
}

/** `size` is a multiple of four. */
export function streamKernel(size: number): Kernel {
  const shader = { reads: { x: "vec4f" }, writes: { y: "vec4f" }, code: "fn item(i: u32) { y[i] = x[i]; }" };
  return { name: "streaming copy", shader: () => eachItem(size / 4, shader) };
}
