// What all matmul variants share: where the operands lie, which tile of C a group owns, and split-K. Sizes are
// run-time values, so one compiled shader serves every layer and every token count.
//
// A weight's gradient is a small C with a long k, and its few tiles would leave most of a GPU idle. Split-K gives each
// group one part of k. A second launch adds the parts, always in the same order.

import type { Shader } from "../../gpu/kernel.ts";
import { BLOCK_MATH, blockElement, blockLoader, blockSaver } from "../wgsl/blocks.ts";
import { ceilDiv, eachItem, floatsPerLoad, wgsl } from "../wgsl/template.ts";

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
  /** C also gets the product of two more operands, of this depth. Methods see those as going on from A and B along k. */
  readonly second?: { readonly k: number; readonly sameTypes: boolean };
}

/** How a group works out its tile. */
export interface Method extends Pick<Shader, "lanes" | "subgroups" | "matrices"> {
  readonly tile: readonly [height: number, width: number];
  /** It reads A one number at a time. */
  readonly singleA?: boolean;
  /** Defines `fn tile(lane: u32, first: u32, end: u32)`, which sums over k from `first` to `end`, and saves the tile. */
  readonly code: string;
}

/** Groups go down this many tiles before they move across, so that those which run together share A and B in cache. */
const BAND = 8;
/** Split-K aims at this many groups, a few for each core of a large card. That also bounds the memory for the parts. */
const ENOUGH_GROUPS = 256;
/** A part of k is a multiple of this. A shorter one would not pay for storing its sums. */
const PART = 128;

/** Which of the three matrices are taken four numbers at a time. */
export function alignmentOf(
  { m, n, k, transposeA, transposeB }: MatmulShape,
  singleA = false,
): Record<"a" | "b" | "c", boolean> {
  return {
    a: !singleA && k % 4 === 0 && (!transposeA || m % 4 === 0),
    b: k % 4 === 0 && (transposeB || n % 4 === 0),
    c: n % 4 === 0,
  };
}

export function productShader(shape: MatmulShape, { tile, code, singleA, ...method }: Method, split = false): Shader {
  const { batch, m, n, transposeA, transposeB, second } = shape;
  const k = shape.k + (second?.k ?? 0);
  const [tilesDown, tilesAcross] = [ceilDiv(m, tile[0]), ceilDiv(n, tile[1])];
  const tiles = batch * tilesDown * tilesAcross;
  const depth = PART * ceilDiv(k, PART * (split ? Math.max(1, Math.floor(ENOUGH_GROUPS / tiles)) : 1));
  const parts = depth < k ? ceilDiv(k, depth) : 1;
  const aligned = alignmentOf(shape, singleA);
  const matrix = (index: string, [rows, columns]: string[], wide: boolean): string => {
    const stride = wide ? `${columns} / 4` : columns;
    return `Matrix(${index} * ${rows} * (${stride}), ${stride}, ${rows}, ${columns})`;
  };
  const operands = Object.entries({ a: aligned.a, b: aligned.b });
  if (second) operands.push(...Object.entries({ a2: aligned.a, b2: aligned.b }));
  const place = (suffix: string, k: string): string => wgsl`
    matrixA${suffix} = ${matrix("product", transposeA ? [k, "p.m"] : ["p.m", k], aligned.a)};
    matrixB${suffix} = ${matrix("product", transposeB ? ["p.n", k] : [k, "p.n"], aligned.b)};`;
  const orSecond = (load: (suffix: string, k: string) => string): string => wgsl`
    #if ${second !== undefined}
      if (k >= p.seam) {
        return ${load("2", "k - p.seam")};
      }
    #endif
    return ${load("", "k")};`;
  const flops = (): number => 2 * batch * m * n * k;
  return {
    ...method,
    reads: Object.fromEntries(operands.map(([name, wide]) => [name, blockElement(wide)])),
    writes: { c: blockElement(aligned.c) },
    sizes: { batch, m, n, k, seam: shape.k, depth, tilesDown, tilesAcross },
    groups: parts * tiles,
    work: flops,
    flops,
    finish: parts > 1 ? { scratch: parts * batch * m * n, shader: sumOfParts(shape, parts) } : undefined,
    code: wgsl`
      ${BLOCK_MATH}
      ${operands.map(([name, wide]) => blockLoader(name, wide)).join("\n")}
      ${blockSaver("c", aligned.c, (at, value) => `store(${at}, ${value})`)}

      var<private> matrixA: Matrix; // A and B as they are stored
      var<private> matrixB: Matrix;
      ${second ? "var<private> matrixA2: Matrix;\nvar<private> matrixB2: Matrix;" : ""}
      var<private> matrixC: Matrix;
      var<private> corner: vec2u;   // the row and column at which the group's tile starts

      fn rowOfA(m: u32, k: u32) -> vec4f {
        ${orSecond((of, k) => `loadRow_a${of}(matrixA${of}, m, ${k})`)}
      }

      fn blockOfA(m: u32, k: u32) -> Block {
        ${orSecond((of, k) => (transposeA ? `transpose(load_a${of}(matrixA${of}, ${k}, m))` : `load_a${of}(matrixA${of}, m, ${k})`))}
      }

      fn blockOfB(k: u32, n: u32) -> Block {
        ${orSecond((of, k) => (transposeB ? `transpose(load_b${of}(matrixB${of}, n, ${k}))` : `load_b${of}(matrixB${of}, ${k}, n)`))}
      }

      ${code}

      fn run(group: u32, lane: u32) {
        let tiles = p.tilesDown * p.tilesAcross;
        let result = group / tiles;
        let product = result % p.batch;
        ${place("", "p.seam")}
        ${second ? place("2", "(p.k - p.seam)") : ""}
        matrixC = ${matrix("result", ["p.m", "p.n"], aligned.c)};

        let top = group % tiles / (${BAND} * p.tilesAcross) * ${BAND};
        let inBand = group % tiles - top * p.tilesAcross;
        let height = min(${BAND}, p.tilesDown - top);
        corner = vec2u(top + inBand % height, inBand / height) * vec2u(${tile[0]}, ${tile[1]});

        let first = result / p.batch * p.depth;
        tile(lane, first, min(first + p.depth, p.k));
      }`,
  };
}

function sumOfParts({ batch, m, n }: MatmulShape, parts: number): Shader {
  const { count, type } = floatsPerLoad(n);
  return eachItem((batch * m * n) / count, {
    reads: { parts: type },
    writes: { c: type },
    sizes: { parts },
    code: wgsl`
      fn item(i: u32) {
        var sum = parts[i];
        for (var part = 1u; part < p.parts; part++) {
          sum += parts[part * p.itemCount + i];
        }
        store(i, sum);
      }`,
  });
}
