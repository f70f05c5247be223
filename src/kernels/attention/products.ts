// How attention's matrix products are divided among threads. In every pass a workgroup *owns* a tile of 32 rows
// (queries, or keys), and *streams* the other side's rows past it. A thread serves four owned rows, which are always
// the four components of its vectors, so a softmax over the streamed side is plain vector arithmetic.
//
// This file has the interface, and its simplest implementation. The others are `workgroup.ts` and `tensor-cores.ts` for
// a GPU, and `subgroups.ts` for wide heads on a CPU.

import type { Shader } from "../../gpu/kernel.ts";
import { ceilDiv, unroll, wgsl } from "../wgsl/template.ts";
import { TILE } from "./mask.ts";

/**
 * The WGSL snippets from which the passes are written. `own` names an owned tensor and `x` a streamed one, and each has
 * a Matrix `<name>Head`. A step streams the rows from `at` on, and ignores those from `end` on.
 */
export interface Products {
  /**
   * The threads that serve the same owned rows. Thread `position.y` of them takes the four streamed rows from `at + 4 *
   * position.y`, and every `threadsPerRow`th block of the accumulators, starting at block `position.y`.
   */
  readonly threadsPerRow: number;
  /** An expression for `position`, from `thread`. */
  readonly position: string;
  readonly features?: Pick<Shader, "subgroups" | "tensorCores">;
  /** Module-level declarations. They include `rowMax` and `rowSum`, which reduce over the threads of a row. */
  readonly shared: string;
  /** Statements that come first. */
  readonly prologue?: string;
  readonly sums: Accumulators;
  /** Before the loop: loads `own` for `dots`. */
  preload(own: string): string;
  /** As in Q K^T: declares the block `name`, whose [j][i] is streamed row j of `x` dot owned row i of `own`. */
  dots(name: string, own: string, x: string): string;
  /** As in P V: adds the streamed rows of `x`, weighted by a block shaped like those of `dots`, to `<sums>_j`. */
  accumulate(sums: string, weights: string, x: string): string;
  /** Reads row j of `probs` back from where `accumulate` left it. Absent if the next `dots` overwrites it. */
  readonly storedProbs?: (j: number) => string;
}

/** Where the accumulators are kept. Each method takes the name of one of a thread's blocks, such as `sums_0`. */
export interface Accumulators {
  declare(sums: string): string;
  /** Multiplies each owned row by its number in the vector `factor`. */
  rescale(sums: string, factor: string): string;
  /** Declares it as `block`. */
  read(sums: string): string;
  /** A condition on `runningMax` and the thread's `stepMax`: whether the online softmax updates its maximum. */
  readonly needsNewMax: string;
}

export const IN_REGISTERS: Accumulators = {
  declare: (sums) => `var ${sums} = Block();`,
  rescale: (sums, factor) => `${sums} = scaled(${sums}, ${factor});`,
  read: (sums) => `let block = ${sums};`,
  needsNewMax: "true",
};

/** Blocks along a tile's side. */
export const SIDE = TILE / 4;

/** Defines `rowMax` and `rowSum` from one body, which reduces `value` by combining the vectors `a` and `b`. */
export function rowReductions(body: (combined: string) => string): string {
  return Object.entries({ rowMax: "max(a, b)", rowSum: "a + b" })
    .map(([name, combined]) => `fn ${name}(value: vec4f) -> vec4f {\n${body(combined)}\n}`)
    .join("\n");
}

/** For small heads on a CPU: each of 8 threads keeps its four owned rows in registers. There are no barriers. */
export function inRegisters(width: number): Products {
  const blocks = ceilDiv(width, 4);
  return {
    threadsPerRow: 1,
    sums: IN_REGISTERS,
    // The constant zero lets the compiler see that all threads stream the same rows.
    position: "vec2u(thread, 0)",
    shared: rowReductions(() => "return value;"),
    preload: (own) => unroll(blocks, (j) => `let ${own}_${j} = transpose(load_${own}(${own}Head, owned, ${4 * j}));`),
    dots: (name, own, x) => wgsl`
      var ${name} = Block();
      ${unroll(blocks, (j) => `${name} = multiplyAdd(load_${x}(${x}Head, at, ${4 * j}), ${own}_${j}, ${name});`)}`,
    accumulate: (sums, weights, x) =>
      unroll(
        blocks,
        (j) => `${sums}_${j} = multiplyAdd(transpose(load_${x}(${x}Head, at, ${4 * j})), ${weights}, ${sums}_${j});`,
      ),
  };
}
