// The elementwise kernel. Operands are read through strides, so this one kernel does all arithmetic, and also
// broadcasting (a stride of 0), transposing (swapped strides) and slicing (an offset).

import type { Kernel } from "../gpu/kernel.ts";
import { MATH } from "./wgsl/math.ts";
import { eachItem, floatsPerLoad, ifVec4, unroll, wgsl } from "./wgsl/template.ts";

/** Where an operand keeps the element for the output's index (i, j, ...): at offset + i * strides[0] + ... */
export interface Layout {
  readonly offset: number;
  readonly strides: readonly number[];
}

export function denseStrides(shape: readonly number[]): number[] {
  return shape.map((_, axis) => shape.slice(axis + 1).reduce((product, size) => product * size, 1));
}

/** Under mixed precision only activations read 16 bits. Logarithms and quotients need full precision. */
const READS_16_BITS = /^(relu|silu|gelu|geluTanh)( backward)?$/;

/** `formula` is WGSL in the operands' names. An operand that is a number is a constant; the others are tensors. */
export function mapKernel(
  name: string,
  formula: string,
  shape: readonly number[],
  operands: Readonly<Record<string, Layout | number>>,
): Kernel {
  const size = shape.reduce((product, length) => product * length, 1);
  const dense = denseStrides(shape);
  const axes = shape.flatMap((length, axis) => (length > 1 ? [axis] : []));
  const scalars: Record<string, number> = {};
  const sizes: Record<string, number> = {};
  const tensors: string[] = [];
  const reads16Bits = READS_16_BITS.test(name);

  const loads = Object.entries(operands).map(([operand, layout]) => {
    if (typeof layout === "number") {
      scalars[operand] = layout;
      return `Floats(p.${operand})`;
    }
    tensors.push(`${operand}Values`);
    const element = (at: string): string => (reads16Bits ? `read_${operand}Values(${at})` : `${operand}Values[${at}]`);
    if (layout.offset === 0 && axes.every((axis) => layout.strides[axis] === dense[axis])) return element("i");
    sizes[`${operand}Offset`] = layout.offset;
    const steps = axes.map((axis, n) => {
      Object.assign(sizes, { [`span${n}`]: dense[axis], [`length${n}`]: shape[axis] });
      sizes[`${operand}Stride${n}`] = layout.strides[axis];
      return ` + i / p.span${n} % p.length${n} * p.${operand}Stride${n}`;
    });
    return element(`p.${operand}Offset${steps.join("")}`);
  });

  const names = Object.keys(operands);
  const { count, type, alias } = floatsPerLoad(Object.keys(sizes).length > 0 ? 1 : size);
  const reads = Object.fromEntries(tensors.map((tensor) => [tensor, type]));
  const code = wgsl`
    ${alias}
    ${/\w\(/.test(formula) ? MATH : ""}

    fn apply(${names.map((operand) => `${operand}: f32`).join(", ")}) -> f32 {
      return ${formula};
    }

    fn item(i: u32) {
      ${unroll(names.length, (n) => `let ${names[n]} = ${loads[n]};`)}
      store(i, Floats(${unroll(count, (c) => `apply(${names.map((operand) => (count > 1 ? `${operand}[${c}]` : operand))}),`)}));
    }`;
  return {
    name,
    settings: { formula, operands },
    stores: "dense",
    typed: { reads: reads16Bits ? [...tensors.keys()] : [], writes: ifVec4(type, 0) },
    shader: () => eachItem(size / count, { reads, writes: { result: type }, sizes, scalars, code }),
  };
}

export function fillKernel(shape: readonly number[], value: number): Kernel {
  return mapKernel("fill", "value", shape, { value });
}

/** Copies its input. The "accumulate" epilogue is what adds it to the output. */
export function accumulateKernel(size: number): Kernel {
  return mapKernel("accumulate", "x", [size], { x: { offset: 0, strides: [1] } });
}

/** Between floats and indices, which is exact up to 2^24. Indices are read as signed, so -100 stays -100. */
export function convertKernel(size: number, from: "i32" | "f32", to: "i32" | "f32"): Kernel {
  const code = `fn item(i: u32) { result[i] = ${to}(x[i]); }`;
  return { name: `to ${to}`, shader: () => eachItem(size, { reads: { x: from }, writes: { result: to }, code }) };
}
