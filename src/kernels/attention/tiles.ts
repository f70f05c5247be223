// How attention's two kinds of product are spread over lanes. Every pass of attention *owns* a tile of 32 rows
// (queries, or keys) and *streams* the other side past it. Each lane serves four owned rows, which are always the
// four components of its vectors, so a softmax over the streamed side is plain vector arithmetic.
//
// The way here is the CPU's: 8 lanes take 4 streamed rows at a step, and keep their own rows whole in registers. It has
// no barrier, but fits only narrow heads. `attention-subgroups.ts` has the CPU's way for wide ones. The GPU's are in
// `attention-workgroup.ts` and `attention-matrices.ts`.

import type { Shader } from "../../gpu/kernel.ts";
import { ceilDiv, unroll, wgsl } from "../wgsl/template.ts";
import { TILE } from "./mask.ts";

/**
 * The snippets of WGSL from which the passes are written. `x` and `own` name tensors, with a Matrix `<name>Head`. A step
 * streams rows from `at` on, and none from `end` on counts.
 */
export interface Tiles {
  /**
   * Lanes that serve the same owned rows. Lane `place.y` among them takes streamed rows `at + 4 * place.y` on, and of
   * the sums, every `across`th block from block `place.y` on.
   */
  readonly across: number;
  /** Gives `place`, from `lane`. */
  readonly place: string;
  readonly features?: Pick<Shader, "subgroups" | "matrices">;
  /** Declarations, with `rowMax` and `rowSum`, which combine a value over those lanes. */
  readonly shared: string;
  /** Statements that come first. */
  readonly setUp?: string;
  readonly sums: Sums;
  /** Before the loop: prepares `own` for `dots`. */
  hold(own: string): string;
  /** Declares the block `name`, whose [j][i] is streamed row j of `x` times owned row i of `own`. */
  dots(name: string, own: string, x: string): string;
  /** Adds the streamed rows of `x`, weighted by a block like those from `dots`, to the blocks `sums_0`, `sums_1`... */
  gather(sums: string, weights: string, x: string): string;
  /** Row j of the block `weights`, from where `gather` left it, if `dots` with the first owned tensor does not touch that. */
  readonly keptWeights?: (j: number) => string;
}

/** Where the running sums are kept. Each method takes the name of one of a thread's blocks, such as `sums_0`. */
export interface Sums {
  declare(sums: string): string;
  /** Multiplies each owned row by its number in the vector `factor`. */
  rescale(sums: string, factor: string): string;
  /** Declares it as `block`. */
  read(sums: string): string;
  /** Whether the softmax takes a new maximum, where its old one is `high` and the thread's largest scores are `top`. */
  readonly needRescaling: string;
}

export const IN_REGISTERS: Sums = {
  declare: (sums) => `var ${sums} = Block();`,
  rescale: (sums, factor) => `${sums} = scaled(${sums}, ${factor});`,
  read: (sums) => `let block = ${sums};`,
  needRescaling: "true",
};

/** Blocks along a tile's side. */
export const SIDE = TILE / 4;

/** Defines `rowMax` and `rowSum` from one body, which starts from `mine` and joins the vectors `a` and `b`. */
export function rowFunctions(body: (joined: string) => string): string {
  return Object.entries({ rowMax: "max(a, b)", rowSum: "a + b" })
    .map(([name, joined]) => `fn ${name}(mine: vec4f) -> vec4f {\n${body(joined)}\n}`)
    .join("\n");
}

export function registers(width: number): Tiles {
  const blocks = ceilDiv(width, 4);
  return {
    across: 1,
    sums: IN_REGISTERS,
    // With a plain zero, the compiler sees that all lanes stream the same rows.
    place: "vec2u(lane, 0)",
    shared: rowFunctions(() => "return mine;"),
    hold: (own) => unroll(blocks, (j) => `let ${own}_${j} = transpose(load_${own}(${own}Head, owned, ${4 * j}));`),
    dots: (name, own, x) => wgsl`
      var ${name} = Block();
      ${unroll(blocks, (j) => `${name} = multiplyAdd(load_${x}(${x}Head, at, ${4 * j}), ${own}_${j}, ${name});`)}`,
    gather: (sums, weights, x) =>
      unroll(
        blocks,
        (j) => `${sums}_${j} = multiplyAdd(transpose(load_${x}(${x}Head, at, ${4 * j})), ${weights}, ${sums}_${j});`,
      ),
  };
}
