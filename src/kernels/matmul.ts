// C = A B, for any transpose of A and B. A matmul is limited by loads, not by arithmetic, so each variant is a way to
// use every loaded number more often:
//   registers  each lane keeps a tile of C in registers, and loads its own blocks of A and B;
//   workgroup  the lanes load a slice of A and of B together into workgroup memory, and all read from there;
//   subgroup   the lanes share their rows: each loads one block of A, and broadcasts it to its neighbours.
// All of them add the same products in the same order, so the choice does not change the result. Sizes are run-time
// values: one compiled shader serves every layer and every token count.

import type { Capabilities } from "../gpu/device.ts";
import type { Kernel, Shader } from "../gpu/kernel.ts";
import { BLOCK_MATH, blockElement, blockLoader, blockSaver, broadcastBlock } from "./blocks.ts";
import { ceilDiv, unroll, wgsl } from "./template.ts";

export interface MatmulShape {
  /** `batch` separate products, each [m, k] times [k, n]. */
  readonly batch: number;
  readonly m: number;
  readonly n: number;
  readonly k: number;
  /** A is stored as [k, m]. */
  readonly transposeA: boolean;
  /** B is stored as [n, k]. */
  readonly transposeB: boolean;
  /** In backward, the operand that was kept from forward. */
  readonly saved?: 0 | 1;
}

/** A group is `lanes` rows by columns of lanes, and each lane computes `blocks` rows by columns of 4 x 4 blocks. */
interface Tiling {
  readonly method: keyof typeof METHODS;
  readonly lanes: readonly [number, number];
  readonly blocks: readonly [number, number];
}

export const TILINGS: Record<string, Tiling> = {
  "registers-8x8": { method: "registers", lanes: [8, 8], blocks: [2, 2] },
  "workgroup-64x64": { method: "workgroup", lanes: [16, 16], blocks: [1, 1] },
  "workgroup-128x128": { method: "workgroup", lanes: [16, 16], blocks: [2, 2] },
  "subgroup-16x8": { method: "subgroup", lanes: [1, 16], blocks: [4, 2] },
  "subgroup-32x8": { method: "subgroup", lanes: [1, 16], blocks: [8, 2] },
};

/** Blocks of k that the workgroup variant holds at a time. With 128 x 128 tiles they fill the default 16 KiB. */
const SLICE = 4;

/** Each method fills `sum_i_j`, the block of C at `row(i)` and `column(j)`. */
const METHODS = {
  registers: (tiling: Tiling) => ({
    shared: "",
    loop: wgsl`
      for (var k = 0u; k < p.k; k += 4) {
        ${unroll(tiling.blocks[0], (i) => `let a_${i} = blockOfA(row(${i}), k);`)}
        ${unroll(tiling.blocks[1], (j) => `let b_${j} = blockOfB(k, column(${j}));`)}
        ${eachBlock(tiling, accumulate)}
      }`,
  }),

  workgroup: (tiling: Tiling) => {
    const { lanes, blocks } = tiling;
    const [rows, columns] = [lanes[0] * blocks[0], lanes[1] * blocks[1]];
    return {
      // Neighbouring lanes read neighbouring vectors, so no two of them wait for the same bank of workgroup memory.
      shared: wgsl`
        var<workgroup> sliceOfA: array<array<vec4f, ${rows}>, ${SLICE * 4}>;
        var<workgroup> sliceOfB: array<array<vec4f, ${columns}>, ${SLICE * 4}>;

        fn sharedA(depth: u32, at: u32) -> Block {
          return Block(${unroll(4, (r) => `sliceOfA[4 * depth + ${r}][at],`)});
        }

        fn sharedB(depth: u32, at: u32) -> Block {
          return Block(${unroll(4, (r) => `sliceOfB[4 * depth + ${r}][at],`)});
        }`,
      loop: wgsl`
        for (var k = 0u; k < p.k; k += ${SLICE * 4}) {
          for (var job = lane; job < ${(rows + columns) * SLICE}; job += ${lanes[0] * lanes[1]}) {
            let depth = job % ${SLICE};
            let at = job / ${SLICE};
            if (at < ${rows}) {
              let block = blockOfA(corner.x + 4 * at, k + 4 * depth);
              ${unroll(4, (r) => `sliceOfA[4 * depth + ${r}][at] = block[${r}];`)}
            } else {
              let block = blockOfB(k + 4 * depth, corner.y + 4 * (at - ${rows}));
              ${unroll(4, (r) => `sliceOfB[4 * depth + ${r}][at - ${rows}] = block[${r}];`)}
            }
          }
          // Both slices are whole before anyone reads them.
          workgroupBarrier();
          for (var depth = 0u; depth < min(${SLICE}, (p.k - k + 3) / 4); depth++) {
            ${unroll(blocks[0], (i) => `let a_${i} = sharedA(depth, place.x + ${i * lanes[0]});`)}
            ${unroll(blocks[1], (j) => `let b_${j} = sharedB(depth, place.y + ${j * lanes[1]});`)}
            ${eachBlock(tiling, accumulate)}
          }
          // Everyone has read them before the next ones overwrite them.
          workgroupBarrier();
        }`,
    };
  },

  // Any subgroup of at least `blocks[0]` lanes will do: the first lanes of each one hold all the rows.
  subgroup: ({ blocks }: Tiling) => ({
    shared: "",
    loop: wgsl`
      for (var k = 0u; k < p.k; k += 4) {
        let mine = blockOfA(row(subgroupLane % ${blocks[0]}), k);
        ${unroll(blocks[1], (j) => `let b_${j} = blockOfB(k, column(${j}));`)}
        ${unroll(blocks[0], (i) => `let a_${i} = ${broadcastBlock("mine", i)};\n${unroll(blocks[1], (j) => accumulate(i, j))}`)}
      }`,
  }),
};

function accumulate(i: number, j: number): string {
  return `sum_${i}_${j} = multiplyAdd(a_${i}, b_${j}, sum_${i}_${j});`;
}

function eachBlock({ blocks }: Tiling, line: (i: number, j: number) => string): string {
  return unroll(blocks[0], (i) => unroll(blocks[1], (j) => line(i, j)));
}

function matmulShader({ batch, m, n, k, transposeA, transposeB }: MatmulShape, tiling: Tiling): Shader {
  const { lanes, blocks } = tiling;
  const [height, width] = [4 * lanes[0] * blocks[0], 4 * lanes[1] * blocks[1]];
  const [tilesDown, tilesAcross] = [ceilDiv(m, height), ceilDiv(n, width)];
  const aligned = {
    a: k % 4 === 0 && (!transposeA || m % 4 === 0),
    b: k % 4 === 0 && (transposeB || n % 4 === 0),
    c: n % 4 === 0,
  };
  const matrix = (rows: string, columns: string, wide: boolean): string => {
    const stride = wide ? `${columns} / 4` : columns;
    return `Matrix(product * ${rows} * (${stride}), ${stride}, ${rows}, ${columns})`;
  };
  const { shared, loop } = METHODS[tiling.method](tiling);
  return {
    reads: { a: blockElement(aligned.a), b: blockElement(aligned.b) },
    writes: { c: blockElement(aligned.c) },
    sizes: { m, n, k, tilesDown, tilesAcross },
    lanes: lanes[0] * lanes[1],
    groups: batch * tilesDown * tilesAcross,
    work: 2 * batch * m * n * k,
    subgroups: tiling.method === "subgroup",
    code: wgsl`
      ${BLOCK_MATH}
      ${blockLoader("a", aligned.a)}
      ${blockLoader("b", aligned.b)}
      ${blockSaver("c", aligned.c, (at, value) => `store(${at}, ${value})`)}
      ${shared}

      var<private> product: u32;  // which product of the batch
      var<private> corner: vec2u; // the row and column at which the group's tile starts
      var<private> place: vec2u;  // this lane's row and column among the lanes

      fn row(i: u32) -> u32 {
        return corner.x + 4 * (place.x + i * ${lanes[0]});
      }

      fn column(j: u32) -> u32 {
        return corner.y + 4 * (place.y + j * ${lanes[1]});
      }

      fn blockOfA(m: u32, k: u32) -> Block {
        #if ${transposeA}
          return transpose(load_a(${matrix("p.k", "p.m", aligned.a)}, k, m));
        #else
          return load_a(${matrix("p.m", "p.k", aligned.a)}, m, k);
        #endif
      }

      fn blockOfB(k: u32, n: u32) -> Block {
        #if ${transposeB}
          return transpose(load_b(${matrix("p.n", "p.k", aligned.b)}, n, k));
        #else
          return load_b(${matrix("p.k", "p.n", aligned.b)}, k, n);
        #endif
      }

      fn run(group: u32, lane: u32) {
        product = group / p.tilesAcross / p.tilesDown;
        corner = vec2u(group / p.tilesAcross % p.tilesDown * ${height}, group % p.tilesAcross * ${width});
        place = vec2u(lane / ${lanes[1]}, lane % ${lanes[1]});
        ${eachBlock(tiling, (i, j) => `var sum_${i}_${j} = Block();`)}
        ${loop}
        let result = ${matrix("p.m", "p.n", aligned.c)};
        ${eachBlock(tiling, (i, j) => `save_c(result, row(${i}), column(${j}), sum_${i}_${j});`)}
      }`,
  };
}

function variants({ software, minSubgroup }: Capabilities): string[] {
  const usable = Object.keys(TILINGS).filter((name) => {
    const { method, blocks } = TILINGS[name];
    return method !== "subgroup" || blocks[0] <= minSubgroup;
  });
  const preferred = software ? ["subgroup-32x8", "subgroup-16x8", "registers-8x8"] : ["workgroup-64x64"];
  return [...new Set([...preferred.filter((name) => usable.includes(name)), ...usable])];
}

/** Widths are timed in a few classes, so a model has a handful of keys however many layers it has. */
function widthClass(width: number): number {
  return [128, 512].find((bound) => width <= bound) ?? 2048;
}

export function matmulKernel(shape: MatmulShape): Kernel {
  const { transposeA, transposeB, saved } = shape;
  // In a linear layer the tokens are A's stored rows: m, except in the weight gradient, where they are k.
  const [inner, outer] = [widthClass(transposeA ? shape.m : shape.k), widthClass(shape.n)];
  return {
    name: "matmul",
    settings: { transposeA, transposeB },
    stores: "dense",
    typed: { reads: [0, 1], writes: shape.n % 4 === 0 ? [0] : [], operands: [0, 1], saved },
    shader: (variant) => matmulShader(shape, TILINGS[variant]),
    tuning: ([typeA = "f32", typeB = "f32"]) => ({
      key: `matmul ${typeA} ${typeB} ${transposeA ? "T" : "N"}${transposeB ? "T" : "N"} ${inner}x${outer}`,
      variants,
      sample: ({ software }) => {
        const [tokens, widest] = software ? [128, 256] : [1024, 2048];
        const [width, n] = [Math.min(inner, widest), Math.min(outer, widest)];
        const [m, k] = transposeA ? [width, tokens] : [tokens, width];
        const kernel = {
          ...matmulKernel({ batch: 1, m, n, k, transposeA, transposeB }),
          types: { reads: [typeA, typeB] },
        };
        return { inputs: [m * k, k * n], launches: [{ kernel, inputs: [0, 1], outputSizes: [m * n] }] };
      },
    }),
  };
}
