// What all matmul variants share: how the operands are loaded, which tile of C a workgroup computes, and split-K. Sizes
// are kernel arguments, so one compiled shader serves every layer and every token count.
//
// A weight's gradient is a small C with a long k, and its few tiles would leave most of a GPU idle. Split-K gives each
// workgroup one part of k. A second launch adds the parts in a fixed order, so the result is deterministic.

import type { Shader } from "../../gpu/kernel.ts";
import { BLOCK_MATH, blockElement, blockLoader, blockStorer } from "../wgsl/blocks.ts";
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
  /** In backward, the operand that was saved from forward. */
  readonly saved?: 0 | 1;
  /** Fuses a second product, as LoRA needs: C = A B + A2 B2. Methods see A2 and B2 as continuing A and B along k. */
  readonly second?: { readonly k: number; readonly sameTypes: boolean };
}

/** How a workgroup computes its tile of C. */
export interface Method extends Pick<Shader, "threads" | "subgroups" | "tensorCores"> {
  readonly tile: readonly [height: number, width: number];
  /** Whether it reads A as scalars, not vectors. */
  readonly scalarA?: boolean;
  /** Defines `fn tile(thread: u32, kStart: u32, kEnd: u32)`, which sums over that range of k, and stores the tile. */
  readonly code: string;
}

/**
 * Grouped tile order, as in Triton's matmul: workgroups go down this many tiles before they move to the next column, so
 * those that run together share A and B in the L2 cache.
 */
const BAND_HEIGHT = 8;
/** Split-K aims at this many workgroups, a few per core of a large GPU. That also bounds the parts' memory. */
const SPLIT_K_GROUPS = 256;
/** A part's length is a multiple of this. A shorter part would not pay for storing its sums. */
const PART_MULTIPLE = 128;

/** Which of the three matrices are accessed as vec4f. */
export function alignmentOf(
  { m, n, k, transposeA, transposeB }: MatmulShape,
  scalarA = false,
): Record<"a" | "b" | "c", boolean> {
  return {
    a: !scalarA && k % 4 === 0 && (!transposeA || m % 4 === 0),
    b: k % 4 === 0 && (transposeB || n % 4 === 0),
    c: n % 4 === 0,
  };
}

export function matmulShader(shape: MatmulShape, { tile, code, scalarA, ...method }: Method, split = false): Shader {
  const { batch, m, n, transposeA, transposeB, second } = shape;
  const k = shape.k + (second?.k ?? 0);
  const [tilesDown, tilesAcross] = [ceilDiv(m, tile[0]), ceilDiv(n, tile[1])];
  const tiles = batch * tilesDown * tilesAcross;
  const maxParts = split ? Math.max(1, Math.floor(SPLIT_K_GROUPS / tiles)) : 1;
  const partLength = PART_MULTIPLE * ceilDiv(k, PART_MULTIPLE * maxParts);
  const parts = partLength < k ? ceilDiv(k, partLength) : 1;
  const aligned = alignmentOf(shape, scalarA);
  const matrix = (index: string, [rows, columns]: string[], isVec4: boolean): string => {
    const stride = isVec4 ? `${columns} / 4` : columns;
    return `Matrix(${index} * ${rows} * (${stride}), ${stride}, ${rows}, ${columns})`;
  };
  const operands = Object.entries({ a: aligned.a, b: aligned.b });
  if (second) operands.push(...Object.entries({ a2: aligned.a, b2: aligned.b }));
  const locate = (suffix: string, k: string): string => wgsl`
    matrixA${suffix} = ${matrix("batchIndex", transposeA ? [k, "p.m"] : ["p.m", k], aligned.a)};
    matrixB${suffix} = ${matrix("batchIndex", transposeB ? ["p.n", k] : [k, "p.n"], aligned.b)};`;
  const orSecond = (load: (suffix: string, k: string) => string): string => wgsl`
    #if ${second !== undefined}
      if (k >= p.secondStart) {
        return ${load("2", "k - p.secondStart")};
      }
    #endif
    return ${load("", "k")};`;
  const flops = (): number => 2 * batch * m * n * k;
  return {
    ...method,
    reads: Object.fromEntries(operands.map(([name, isVec4]) => [name, blockElement(isVec4)])),
    writes: { c: blockElement(aligned.c) },
    sizes: { batch, m, n, k, secondStart: shape.k, partLength, tilesDown, tilesAcross },
    groups: parts * tiles,
    work: flops,
    flops,
    finish: parts > 1 ? { scratch: parts * batch * m * n, shader: splitKReduction(shape, parts) } : undefined,
    code: wgsl`
      ${BLOCK_MATH}
      ${operands.map(([name, isVec4]) => blockLoader(name, isVec4)).join("\n")}
      ${blockStorer("c", aligned.c, (at, value) => `store(${at}, ${value})`)}

      var<private> matrixA: Matrix; // A and B as they are stored
      var<private> matrixB: Matrix;
      ${second ? "var<private> matrixA2: Matrix;\nvar<private> matrixB2: Matrix;" : ""}
      var<private> matrixC: Matrix;
      var<private> origin: vec2u;   // the row and column of C at which the workgroup's tile starts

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

      fn run(group: u32, thread: u32) {
        let tiles = p.tilesDown * p.tilesAcross;
        // The output is [parts, batch, m, n].
        let outputIndex = group / tiles;
        let batchIndex = outputIndex % p.batch;
        ${locate("", "p.secondStart")}
        ${second ? locate("2", "(p.k - p.secondStart)") : ""}
        matrixC = ${matrix("outputIndex", ["p.m", "p.n"], aligned.c)};

        let bandTop = group % tiles / (${BAND_HEIGHT} * p.tilesAcross) * ${BAND_HEIGHT};
        let inBand = group % tiles - bandTop * p.tilesAcross;
        let height = min(${BAND_HEIGHT}, p.tilesDown - bandTop);
        origin = vec2u(bandTop + inBand % height, inBand / height) * vec2u(${tile[0]}, ${tile[1]});

        let kStart = outputIndex / p.batch * p.partLength;
        tile(thread, kStart, min(kStart + p.partLength, p.k));
      }`,
  };
}

function splitKReduction({ batch, m, n }: MatmulShape, parts: number): Shader {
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
