// Rotary position embedding (RoPE). Channels c and c + width / 2 of a head form a 2D point, which is rotated by an
// angle proportional to the token's position. A query's dot product with a key then depends only on their distance.
//
// One fused matmul computes Q, K and V side by side. They must be split anyway, so the same pass rotates Q and K.
// Backward rotates the other way, and concatenates the parts. Partial RoPE rotates only a head's first channels.

import type { Kernel } from "../gpu/kernel.ts";
import { MATH } from "./wgsl/math.ts";
import { eachItem, floatsPerLoad, ifVec4, unroll, wgsl } from "./wgsl/template.ts";

/** Positions [tokens] and frequencies [half] give [tokens, 2, half]: each token's cosines, then its sines. */
export function anglesKernel(tokens: number, half: number): Kernel {
  const code = wgsl`
    ${MATH}

    fn item(i: u32) {
      let token = i / p.half;
      let rotation = cosSin(f32(positions[token]) * frequencies[i % p.half]);
      angles[i + token * p.half] = rotation.x;
      angles[i + (token + 1) * p.half] = rotation.y;
    }`;
  const shader = { reads: { positions: "u32", frequencies: "f32" }, writes: { angles: "f32" }, sizes: { half }, code };
  return {
    name: "rope angles",
    shader: () => eachItem(tokens * half, shader),
    knownAnswer: { test: "angles" },
  };
}

export interface RopeShape {
  readonly tokens: number;
  readonly headWidth: number;
  /** How many of a head's channels are rotated. Default: all. */
  readonly rotaryWidth?: number;
  /** The number of heads in each part, such as Q, K and V. */
  readonly heads: readonly number[];
  /** How many of the parts are rotated, from the first on. The others are only copied. With 0 there are no angles. */
  readonly turned: number;
}

export function ropeKernel(shape: RopeShape, direction: "forward" | "backward"): Kernel {
  const { tokens, headWidth, rotaryWidth = headWidth, heads, turned } = shape;
  const forward = direction === "forward";
  const { count, type, alias } = floatsPerLoad(headWidth / 2, rotaryWidth / 2);
  const [half, pairs] = [headWidth / 2 / count, rotaryWidth / 2 / count];
  const firstHeadOf = (part: number): number => heads.slice(0, part).reduce((sum, size) => sum + size, 0);
  const allHeads = firstHeadOf(heads.length);

  const movePart = (part: number): string => {
    const [fused, piece] = [
      { tensor: "fused", at: "fusedAt" },
      { tensor: `part${part}`, at: "at" },
    ];
    const [source, target] = forward ? [fused, piece] : [piece, fused];
    return wgsl`
      if (head >= ${firstHeadOf(part)} && head < ${firstHeadOf(part + 1)}) {
        let at = (token * ${heads[part]} + head - ${firstHeadOf(part)}) * ${2 * half} + channel;
        let a = read_${source.tensor}(${source.at});
        let b = read_${source.tensor}(${source.at} + apart);
        write_${target.tensor}(${target.at}, ${part < turned ? "a * cosine - b * sine" : "a"});
        write_${target.tensor}(${target.at} + apart, ${part < turned ? "b * cosine + a * sine" : "b"});
      }`;
  };
  const code = wgsl`
    ${alias}

    fn item(i: u32) {
      // A thread moves two channels. Those past the rotated ones are paired up too, and get an angle of zero.
      let pair = i % ${half};
      let isRotated = pair < ${pairs};
      let channel = select(pair + ${pairs}, pair, isRotated);
      let apart = select(${half - pairs}u, ${pairs}u, isRotated);
      let head = i / ${half} % ${allHeads};
      let token = i / ${half * allHeads};
      let fusedAt = 2 * (i - pair) + channel;
      #if ${turned > 0}
        let angleAt = token * ${2 * pairs} + pair % ${pairs};
        let cosine = select(Floats(1), angles[angleAt], isRotated);
        let sine = select(Floats(0), ${forward ? "" : "-"}angles[angleAt + ${pairs}], isRotated);
      #endif
      ${unroll(heads.length, movePart)}
    }`;
  const parts = Object.fromEntries(heads.map((_, part) => [`part${part}`, type]));
  const [reads, writes] = forward ? [{ fused: type }, parts] : [parts, { fused: type }];
  return {
    name: forward ? "rope" : "rope backward",
    settings: { turned },
    typed: {
      reads: Object.keys(reads).map((_, at) => (turned > 0 ? at + 1 : at)),
      writes: ifVec4(type, ...Object.keys(writes).keys()),
    },
    shader: () =>
      eachItem(tokens * allHeads * half, {
        reads: { ...(turned > 0 && { angles: "Floats" }), ...reads },
        writes,
        code,
      }),
  };
}
