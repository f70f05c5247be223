// Helpers for writing WGSL: `#if`, loop unrolling, vectorized loads, and launches with one thread per element.

import { wgsl as preprocess } from "wgsl-preprocessor/wgsl-preprocessor.js";
import type { Shader } from "../../gpu/kernel.ts";

/** A template tag that understands `#if ${condition}`, `#elif`, `#else` and `#endif`. */
export const wgsl: (strings: TemplateStringsArray, ...values: (string | number | boolean)[]) => string = preprocess;

/** Unrolls a loop. A compiler keeps an array in registers only if all its indices are constants. */
export function unroll(count: number, body: (index: number) => string): string {
  return Array.from({ length: count }, (_, index) => body(index)).join("\n");
}

/** Unrolls two nested loops. */
export function unrollGrid(rows: number, columns: number, body: (i: number, j: number) => string): string {
  return unroll(rows, (i) => unroll(columns, (j) => body(i, j)));
}

export function ceilDiv(a: number, b: number): number {
  return Math.ceil(a / b);
}

/** Vectorized loads, like CUDA's float4. A kernel counts a row's `columns` in the WGSL type `Floats`. */
export interface Floats {
  readonly count: number;
  readonly type: "vec4f" | "f32";
  /** Declares `Floats`. */
  readonly alias: string;
  /** Each reduces one `Floats` to an f32. */
  sumOf(x: string): string;
  maxOf(x: string): string;
}

/** Four floats at a time if all the widths are multiples of four, and otherwise one. */
export function floatsPerLoad(...widths: number[]): Floats {
  const isVec4 = widths.every((width) => width % 4 === 0);
  const type = isVec4 ? "vec4f" : "f32";
  return {
    count: isVec4 ? 4 : 1,
    type,
    alias: `alias Floats = ${type};`,
    sumOf: (x) => (isVec4 ? `dot(${x}, Floats(1))` : x),
    maxOf: (x) => (isVec4 ? `max(max(${x}.x, ${x}.y), max(${x}.z, ${x}.w))` : x),
  };
}

/** For `Typed.writes`: these outputs can be stored in 16 bits only if they are written as vec4f. */
export function ifVec4(type: string, ...outputs: number[]): number[] {
  return type === "vec4f" ? outputs : [];
}

const ITEM_THREADS = 128;

/** One thread per item. The shader's code defines `fn item(i: u32)`, which runs once for each `i` below `count`. */
export function eachItem(count: number, shader: Omit<Shader, "threads" | "groups">): Shader {
  return {
    ...shader,
    sizes: { ...shader.sizes, itemCount: count },
    threads: ITEM_THREADS,
    groups: ceilDiv(count, ITEM_THREADS),
    code: `${shader.code}

      fn run(group: u32, thread: u32) {
        let i = group * ${ITEM_THREADS} + thread;
        if (i < p.itemCount) {
          item(i);
        }
      }`,
  };
}
