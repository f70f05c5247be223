// The two kernels that measure the roofline: one does arithmetic with no loads, and the other loads with no arithmetic.

import type { Kernel } from "../gpu/kernel.ts";
import { eachItem, unroll } from "../kernels/wgsl/template.ts";

/** Independent chains, for instruction-level parallelism. More would not fit in a CPU's registers. */
const CHAINS = 3;
const [ROUNDS, UNROLLED] = [64, 16];

/** Item i runs `steps` multiply-adds on `values` numbers, which count up from `i % starts`, and stores their sum. */
export const MULTIPLY_ADD = { starts: 1024, values: 4 * CHAINS, steps: ROUNDS * UNROLLED };

/** Each step is `x = x * factor + addend`. Both are run-time values, so that a compiler cannot fold the steps away. */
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
