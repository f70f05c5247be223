// How attention's two kinds of product are spread over lanes. Every pass of attention *owns* a tile of 32 rows
// (queries, or keys) and *streams* the other side past it. Each lane serves four owned rows, which are always the
// four components of its vectors, so a softmax over the streamed side is plain vector arithmetic.
//
// These two ways need no optional feature. `attention-subgroups.ts` has two that do.
//   workgroup  8 x 8 lanes take 32 streamed rows at a step, through workgroup memory, 32 channels at a time.
//              It needs 9 KiB at any head width.
//   registers  8 lanes take 4 streamed rows at a step, and keep their own rows whole in registers. It has no barrier,
//              which suits a CPU, but it fits only narrow heads.

import type { Shader } from "../gpu/kernel.ts";
import { TILE } from "./attention-mask.ts";
import { ceilDiv, unroll, wgsl } from "./template.ts";

/** The snippets of WGSL from which the passes are written. `x` and `own` name tensors, with a Matrix `<name>Head`. */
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
  /** Before the loop: prepares `own` for `dots`. */
  hold(own: string): string;
  /** Declares the block `name`, whose [j][i] is streamed row j of `x` times owned row i of `own`. */
  dots(name: string, own: string, x: string): string;
  /** Adds the streamed rows of `x`, weighted by a block like those from `dots`, to the blocks `sums_0`, `sums_1`... */
  gather(sums: string, weights: string, x: string): string;
}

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

const SHARE_AND_MULTIPLY = wgsl`
  // Two squares of 8 x 8 blocks, in planes, so that neighbouring lanes read neighbouring vectors.
  var<workgroup> left: array<array<vec4f, ${SIDE * SIDE}>, 4>;
  var<workgroup> right: array<array<vec4f, ${SIDE * SIDE}>, 4>;

  // Each lane brings one block of each square, at a depth: aAt is (depth, row), and bAt is (depth, column).
  // It gets start + left[place.y] right[place.x] over the first depths.
  fn shareAndMultiply(a: Block, aAt: vec2u, b: Block, bAt: vec2u, depths: u32, start: Block) -> Block {
    ${unroll(4, (r) => `left[${r}][aAt.x * ${SIDE} + aAt.y] = a[${r}];`)}
    ${unroll(4, (r) => `right[${r}][bAt.x * ${SIDE} + bAt.y] = b[${r}];`)}
    // Both squares are whole before anyone reads them.
    workgroupBarrier();
    var sum = start;
    for (var depth = 0u; depth < depths; depth++) {
      let l = depth * ${SIDE} + place.y;
      let r = depth * ${SIDE} + place.x;
      sum = multiplyAdd(Block(${unroll(4, (i) => `left[${i}][l],`)}), Block(${unroll(4, (i) => `right[${i}][r],`)}), sum);
    }
    // Everyone has read them before the next ones overwrite them.
    workgroupBarrier();
    return sum;
  }`;

const ROWS_THROUGH_MEMORY = wgsl`
  var<workgroup> offers: array<vec4f, ${SIDE * SIDE}>;

  ${rowFunctions(
    (joined) => wgsl`
      offers[place.y * ${SIDE} + place.x] = mine;
      // Every offer is made before any is taken. The barriers of the next product keep the next offers back.
      workgroupBarrier();
      var a = offers[place.x];
      for (var other = 1u; other < ${SIDE}; other++) {
        let b = offers[other * ${SIDE} + place.x];
        a = ${joined};
      }
      return a;`,
  )}`;

export function workgroup(width: number, shareAndMultiply = SHARE_AND_MULTIPLY): Tiles {
  // In both products a lane loads the block at row place.x and column place.y, so a row's loads fall side by side.
  return {
    across: SIDE,
    place: `vec2u(lane / ${SIDE}, lane % ${SIDE})`,
    shared: `${shareAndMultiply}\n${ROWS_THROUGH_MEMORY}`,
    hold: () => "",
    dots: (name, own, x) => wgsl`
      var ${name} = Block();
      for (var channel = 0u; channel < ${width}; channel += ${TILE}) {
        let streamed = load_${x}(${x}Head, at + 4 * place.x, channel + 4 * place.y);
        let mine = transpose(load_${own}(${own}Head, owned, channel + 4 * place.y));
        let depths = min(${SIDE}, (${width + 3} - channel) / 4);
        ${name} = shareAndMultiply(streamed, place.yx, mine, place.yx, depths, ${name});
      }`,
    gather: (sums, weights, x) =>
      unroll(
        ceilDiv(width, TILE),
        (j) => wgsl`{
          let streamed = transpose(load_${x}(${x}Head, at + 4 * place.x, ${TILE * j} + 4 * place.y));
          ${sums}_${j} = shareAndMultiply(streamed, place, ${weights}, place.yx, ${SIDE}, ${sums}_${j});
        }`,
      ),
  };
}
