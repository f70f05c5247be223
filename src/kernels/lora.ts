// Lays out LoRA's A and B for their matmuls. A fused layer may have several adapted parts, such as Q, K and V, whose Bs
// then form one block-diagonal matrix. `diagonal` is [outputs, parts]: LoRA's scale where an output belongs to a part,
// and 0 elsewhere.

import type { Kernel } from "../gpu/kernel.ts";
import { eachItem, floatsPerLoad, ifVec4, wgsl } from "./wgsl/template.ts";

export interface LoraShape {
  readonly inputs: number;
  readonly outputs: number;
  readonly parts: number;
  readonly rank: number;
}

/** B [outputs, rank] becomes [outputs, parts * rank]. A is copied too, so mixed precision needs no separate casts. */
export function loraMatrices({ inputs, outputs, parts, rank }: LoraShape): Kernel {
  const { count, type } = floatsPerLoad(rank);
  const sizes = { parts, columns: rank / count, sizeOfA: (parts * rank * inputs) / count };
  const code = wgsl`
    fn item(i: u32) {
      if (i < p.sizeOfA) {
        write_copyOfA(i, a[i]);
        return;
      }
      let at = i - p.sizeOfA;
      let outputAndPart = at / p.columns;
      write_blocks(at, b[outputAndPart / p.parts * p.columns + at % p.columns] * diagonal[outputAndPart]);
    }`;
  const shader = { reads: { a: type, b: type, diagonal: "f32" }, writes: { copyOfA: type, blocks: type }, sizes, code };
  return {
    name: "LoRA matrices",
    typed: { writes: ifVec4(type, 0, 1) },
    shader: () => eachItem((parts * rank * (inputs + outputs)) / count, shader),
  };
}

export function loraMatricesBackward({ outputs, parts, rank }: LoraShape): Kernel {
  const { count, type } = floatsPerLoad(rank);
  const code = wgsl`
    fn item(i: u32) {
      var sum = ${type}();
      let first = i / p.columns * p.parts;
      for (var outputAndPart = first; outputAndPart < first + p.parts; outputAndPart++) {
        sum += dBlocks[outputAndPart * p.columns + i % p.columns] * diagonal[outputAndPart];
      }
      store(i, sum);
    }`;
  const shader = {
    reads: { dBlocks: type, diagonal: "f32" },
    writes: { dB: type },
    sizes: { parts, columns: rank / count },
    code,
  };
  return { name: "LoRA matrices backward", stores: "dense", shader: () => eachItem((outputs * rank) / count, shader) };
}
