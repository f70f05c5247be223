// How kernels read weights. A frozen matrix may be stored in 16 bits, two numbers to a word, which halves its memory.
// It is widened as it is read, so this needs no optional feature and all arithmetic stays in f32.

import { wgsl } from "./template.ts";

export type WeightType = "f32" | "bf16" | "f16";

const WIDEN = {
  // A bf16 is the top half of an f32.
  bf16: (word: string) => `bitcast<vec2f>(vec2u(${word} << 16, ${word} & 0xffff0000u))`,
  f16: (word: string) => `unpack2x16float(${word})`,
};

/** The element type under which to bind a tensor that is read four numbers at a time (`wide`), or one. */
export function elementOf(type: WeightType, wide: boolean): string {
  if (type === "f32") return wide ? "vec4f" : "f32";
  return wide ? "vec2u" : "u32";
}

/** Defines `read_<tensor>(i)`: its i-th four numbers if `wide`, and else its i-th number. */
export function reader(tensor: string, type: WeightType, wide: boolean): string {
  const widen = type === "f32" ? String : WIDEN[type];
  return wgsl`
    fn read_${tensor}(i: u32) -> ${wide ? "vec4f" : "f32"} {
      #if ${type === "f32"}
        return ${tensor}[i];
      #elif ${wide}
        let words = ${tensor}[i];
        return vec4f(${widen("words.x")}, ${widen("words.y")});
      #else
        let word = ${tensor}[i / 2];
        let pair = ${widen("word")};
        return select(pair.x, pair.y, i % 2 == 1);
      #endif
    }`;
}
