// Dropout with no stored mask. It uses a counter-based random generator: whether an element is kept is a hash of its
// row's key, the dropout site and its index. So backward and activation checkpointing regenerate the same mask.

import type { Kernel } from "../gpu/kernel.ts";
import { eachItem, wgsl } from "./wgsl/template.ts";

/** Each key seeds `size / keyCount` consecutive elements. `site` tells apart the dropout layers that share keys. */
export function dropoutKernel(size: number, keyCount: number, rate: number, site: number): Kernel {
  const code = wgsl`
    // MurmurHash3's finaliser.
    fn hash(word: u32) -> u32 {
      var bits = (word ^ (word >> 16)) * 0x85ebca6bu;
      bits = (bits ^ (bits >> 13)) * 0xc2b2ae35u;
      return bits ^ (bits >> 16);
    }

    fn item(i: u32) {
      let stream = hash(keys[i / p.perKey] ^ hash(p.site + 0x9e3779b9u));
      let random = hash(stream ^ hash(i % p.perKey + 1));
      store(i, select(x[i] * p.scale, 0, random < p.threshold));
    }`;
  const sizes = { perKey: size / keyCount, site, threshold: Math.floor(rate * 2 ** 32) };
  const shader = {
    reads: { x: "f32", keys: "u32" },
    writes: { y: "f32" },
    sizes,
    scalars: { scale: 1 / (1 - rate) },
    code,
  };
  return { name: "dropout", settings: { rate, site }, stores: "dense", shader: () => eachItem(size, shader) };
}
