// Reductions, padding and gather along one axis. Whatever its rank, the tensor is viewed as [outer, length, inner]: the
// axes before that one, the axis itself, and the axes after it.

import type { Kernel } from "../gpu/kernel.ts";
import { ceilDiv, eachItem, floatsPerLoad, wgsl } from "./wgsl/template.ts";

export type Around = { readonly outer: number; readonly length: number; readonly inner: number };

const REDUCTIONS = {
  sum: { term: "x", combine: "a + b" },
  sumOfSquares: { term: "x * x", combine: "a + b" },
  // The built-in max may drop a NaN.
  max: { term: "x", combine: "select(a, b, (b > a) | ((bitcast<Bits>(b) << Bits(1)) > Bits(0xff000000u)))" },
};

export type Reduction = keyof typeof REDUCTIONS;

/** A long axis is reduced in rounds, which keeps many threads busy and rounding errors small. */
export function lengthAfterRound(length: number): number {
  return ceilDiv(length, 128);
}

/** One round: [outer, length, inner] to [outer, lengthAfterRound(length), inner]. */
export function reduceKernel(reduction: Reduction, { outer, length, inner }: Around): Kernel {
  const parts = lengthAfterRound(length);
  const { count, type, alias } = floatsPerLoad(inner);
  // A bias's gradient sums the rows of its layer's output gradient, which mixed precision stores in 16 bits.
  const reads16Bits = reduction === "sum" && outer === 1 && count > 1;
  const element = (at: string): string => (reads16Bits ? `read_x(${at})` : `x[${at}]`);
  const code = wgsl`
    ${alias}
    alias Bits = ${count > 1 ? "vec4u" : "u32"};

    fn term(x: Floats) -> Floats {
      return ${REDUCTIONS[reduction].term};
    }

    fn item(i: u32) {
      let line = i / p.inner / p.parts * p.length * p.inner + i % p.inner;
      // The parts interleave, so that neighbouring threads' loads are coalesced.
      let part = i / p.inner % p.parts;
      var a = term(${element("line + part * p.inner")});
      for (var at = part + p.parts; at < p.length; at += p.parts) {
        let b = term(${element("line + at * p.inner")});
        a = ${REDUCTIONS[reduction].combine};
      }
      store(i, a);
    }`;
  const sizes = { length, inner: inner / count, parts };
  return {
    name: reduction,
    stores: "dense",
    typed: { reads: reads16Bits ? [0] : [] },
    shader: () =>
      eachItem((outer * parts * inner) / count, { reads: { x: type }, writes: { result: type }, sizes, code }),
    knownAnswer: reduction === "sumOfSquares" ? { test: reduction } : undefined,
  };
}

/** Puts the input at `start` on an axis of `total` zeros. */
export function padKernel({ outer, length, inner }: Around, start: number, total: number): Kernel {
  const code = wgsl`
    fn item(i: u32) {
      // Before the start this wraps around, so one comparison checks both ends.
      let at = i % p.total - p.start;
      var value = 0.0;
      if (at < p.length) {
        value = x[i / p.total * p.length + at];
      }
      store(i, value);
    }`;
  const sizes = { length: length * inner, start: start * inner, total: total * inner };
  return {
    name: "pad",
    settings: { start },
    stores: "dense",
    shader: () => eachItem(outer * total * inner, { reads: { x: "f32" }, writes: { result: "f32" }, sizes, code }),
  };
}

const NO_INDEX = 0xffffffff;

/** result[o, j, i] = x[o, indices[o, j, i], i], for `count` values of j. The `ignored` index gives 0. */
export function gatherForward({ outer, length, inner }: Around, count: number, ignored?: number): Kernel {
  const code = wgsl`
    fn item(i: u32) {
      var value = 0.0;
      if (indices[i] != p.ignored) {
        value = x[(i / p.inner / p.count * p.length + indices[i]) * p.inner + i % p.inner];
      }
      store(i, value);
    }`;
  const shader = {
    reads: { x: "f32", indices: "u32" },
    writes: { result: "f32" },
    sizes: { length, inner, count, ignored: ignored ?? NO_INDEX },
    code,
  };
  return {
    name: "gather",
    settings: { ignored },
    stores: "dense",
    indices: { input: 1, below: length, ignored },
    shader: () => eachItem(outer * count * inner, shader),
  };
}

/** A scatter-add. Indices may repeat and WGSL has no f32 atomics, so one thread owns a whole line of dx. */
export function gatherBackward({ outer, length, inner }: Around, count: number, ignored?: number): Kernel {
  const code = wgsl`
    fn item(i: u32) {
      let line = i / p.inner * p.length * p.inner + i % p.inner;
      for (var at = 0u; at < p.length; at++) {
        dx[line + at * p.inner] = 0;
      }
      for (var j = 0u; j < p.count; j++) {
        let source = (i / p.inner * p.count + j) * p.inner + i % p.inner;
        if (indices[source] != p.ignored) {
          dx[line + indices[source] * p.inner] += dy[source];
        }
      }
    }`;
  const sizes = { length, inner, count, ignored: ignored ?? NO_INDEX };
  const shader = { reads: { dy: "f32", indices: "u32" }, writes: { dx: "f32" }, sizes, code };
  return {
    name: "gather backward",
    indices: { input: 1, below: length, ignored },
    shader: () => eachItem(outer * inner, shader),
  };
}
