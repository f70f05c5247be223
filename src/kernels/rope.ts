// Rotary position embedding. Channel c of a head and channel c + width / 2 form a point, which is turned by an angle
// that grows with the token's position. A query's product with a key then depends only on how far apart they are.
//
// One matmul makes Q, K and V side by side. They have to be pulled apart anyway, so the same pass turns Q and K.
// Backward is the mirror image: it turns the other way and puts the parts together.

import type { Kernel } from "../gpu/kernel.ts";
import { anglesAnswer } from "../tuning/known-answers.ts";
import { MATH } from "./wgsl/math.ts";
import { eachItem, floatsPerLoad, ifWide, unroll, wgsl } from "./wgsl/template.ts";

/** Positions [tokens] and frequencies [half] give [tokens, 2, half]: each token's cosines, then its sines. */
export function anglesKernel(tokens: number, half: number): Kernel {
  const code = wgsl`
    ${MATH}

    fn item(i: u32) {
      let token = i / p.half;
      let turn = cosSin(f32(positions[token]) * frequencies[i % p.half]);
      angles[i + token * p.half] = turn.x;
      angles[i + (token + 1) * p.half] = turn.y;
    }`;
  const shader = { reads: { positions: "u32", frequencies: "f32" }, writes: { angles: "f32" }, sizes: { half }, code };
  return {
    name: "rope angles",
    shader: () => eachItem(tokens * half, shader),
    knownAnswer: () => anglesAnswer(anglesKernel),
  };
}

export interface RopeShape {
  readonly tokens: number;
  readonly headWidth: number;
  /** The number of heads in each part. */
  readonly heads: readonly number[];
  /** This many parts, from the first on, are turned. The others are only copied. With 0 there are no angles. */
  readonly turned: number;
}

function ropeKernel({ tokens, headWidth, heads, turned }: RopeShape, direction: "forward" | "backward"): Kernel {
  const forward = direction === "forward";
  const { count, type, alias } = floatsPerLoad(headWidth / 2);
  const half = headWidth / 2 / count;
  const before = (part: number): number => heads.slice(0, part).reduce((sum, size) => sum + size, 0);
  const allHeads = before(heads.length);

  const movePart = (part: number): string => {
    const [whole, piece] = [
      { tensor: "whole", at: "wholeAt" },
      { tensor: `part${part}`, at: "at" },
    ];
    const [source, target] = forward ? [whole, piece] : [piece, whole];
    return wgsl`
      if (head >= ${before(part)} && head < ${before(part + 1)}) {
        let at = (token * ${heads[part]} + head - ${before(part)}) * ${2 * half} + channel;
        let a = read_${source.tensor}(${source.at});
        let b = read_${source.tensor}(${source.at} + ${half});
        write_${target.tensor}(${target.at}, ${part < turned ? "a * cosine - b * sine" : "a"});
        write_${target.tensor}(${target.at} + ${half}, ${part < turned ? "b * cosine + a * sine" : "b"});
      }`;
  };
  const code = wgsl`
    ${alias}

    fn item(i: u32) {
      let channel = i % ${half};
      let head = i / ${half} % ${allHeads};
      let token = i / ${half * allHeads};
      let wholeAt = 2 * i - channel;
      #if ${turned > 0}
        let cosine = angles[token * ${2 * half} + channel];
        let sine = ${forward ? "" : "-"}angles[token * ${2 * half} + ${half} + channel];
      #endif
      ${unroll(heads.length, movePart)}
    }`;
  const parts = Object.fromEntries(heads.map((_, part) => [`part${part}`, type]));
  const [reads, writes] = forward ? [{ whole: type }, parts] : [parts, { whole: type }];
  return {
    name: forward ? "rope" : "rope backward",
    settings: { turned },
    typed: {
      reads: Object.keys(reads).map((_, at) => (turned > 0 ? at + 1 : at)),
      writes: ifWide(type, ...Object.keys(writes).keys()),
    },
    shader: () =>
      eachItem(tokens * allHeads * half, { reads: { ...(turned > 0 && { angles: "F" }), ...reads }, writes, code }),
  };
}

export const ropeForward = (shape: RopeShape): Kernel => ropeKernel(shape, "forward");
export const ropeBackward = (shape: RopeShape): Kernel => ropeKernel(shape, "backward");
