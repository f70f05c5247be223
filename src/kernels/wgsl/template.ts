// The little that kernels share for writing WGSL: the preprocessor's `#if`, unrolling, and one-lane-an-item launches.

import { wgsl as preprocess } from "wgsl-preprocessor/wgsl-preprocessor.js";
import type { Shader } from "../../gpu/kernel.ts";

/** A template tag that understands `#if ${condition}`, `#elif`, `#else` and `#endif`. */
export const wgsl: (strings: TemplateStringsArray, ...values: (string | number | boolean)[]) => string = preprocess;

/** Writes a loop out in full. Values stay in registers only if every index is a constant. */
export function unroll(count: number, body: (index: number) => string): string {
  return Array.from({ length: count }, (_, index) => body(index)).join("\n");
}

export function ceilDiv(a: number, b: number): number {
  return Math.ceil(a / b);
}

/** Declares `F` as four floats where all the widths allow it, since wide loads are faster, and as one float elsewhere. */
export function floatsPerLoad(...widths: number[]): { count: number; type: string; alias: string } {
  const wide = widths.every((width) => width % 4 === 0);
  const type = wide ? "vec4f" : "f32";
  return { count: wide ? 4 : 1, type, alias: `alias F = ${type};` };
}

/** For `Typed.writes`: these outputs can be narrow only if they are written four numbers at a time. */
export function ifWide(type: string, ...outputs: number[]): number[] {
  return type === "vec4f" ? outputs : [];
}

const ITEM_LANES = 128;

/** A shader whose lanes work alone. Its code defines `fn item(i: u32)`, which runs once for each `i` below `count`. */
export function eachItem(count: number, shader: Omit<Shader, "lanes" | "groups">): Shader {
  return {
    ...shader,
    sizes: { ...shader.sizes, itemCount: count },
    lanes: ITEM_LANES,
    groups: ceilDiv(count, ITEM_LANES),
    code: `${shader.code}

      fn run(group: u32, lane: u32) {
        let i = group * ${ITEM_LANES} + lane;
        if (i < p.itemCount) {
          item(i);
        }
      }`,
  };
}
