// What Muon needs besides matmuls. Matrices of one shape are copied out of a flat buffer into a batch, orthogonalised
// together, and subtracted from their weights. `starts` says where each lies: a slice of a fused matrix may start
// anywhere, and a binding may not.

import type { Kernel } from "../gpu/kernel.ts";
import { STATE } from "./adamw.ts";
import { eachItem, wgsl } from "./wgsl/template.ts";

/** `count` matrices of `size` numbers each. */
export interface Batch {
  readonly count: number;
  readonly size: number;
}

const PLACE = wgsl`
  fn placeOf(i: u32) -> u32 {
    return starts[i / p.size] + i % p.size;
  }`;

/** Updates `size` running means, a multiple of four, and leaves Nesterov's direction in the gradients' place. */
export function momentumKernel(size: number, momentum: number): Kernel {
  const code = wgsl`
    ${STATE}

    fn item(i: u32) {
      let s = state[0];
      if (s.applies == 0) {
        gradients[i] = vec4f();
        return;
      }
      let g = gradients[i] * s.gradientScale;
      let mean = means[i] + p.rate * (g - means[i]);
      means[i] = mean;
      gradients[i] = mean + p.rate * (g - mean);
    }`;
  const writes = { gradients: "vec4f", means: "vec4f" };
  const shader = { reads: { state: "State" }, writes, scalars: { rate: 1 - momentum }, code };
  return { name: "muon momentum", shader: () => eachItem(size / 4, shader) };
}

export function batchKernel({ count, size }: Batch): Kernel {
  const code = wgsl`
    ${PLACE}

    fn item(i: u32) {
      batch[i] = directions[placeOf(i)];
    }`;
  const shader = { reads: { directions: "f32", starts: "u32" }, writes: { batch: "f32" }, sizes: { size }, code };
  return { name: "muon batch", shader: () => eachItem(count * size, shader) };
}

/** a I + b G + c G^2, from `count` square matrices G and their squares. */
export function polynomialKernel(count: number, width: number, scalars: Record<"a" | "b" | "c", number>): Kernel {
  const code = wgsl`
    fn item(i: u32) {
      let onDiagonal = i / p.width % p.width == i % p.width;
      result[i] = select(0, p.a, onDiagonal) + p.b * gram[i] + p.c * squared[i];
    }`;
  const reads = { gram: "f32", squared: "f32" };
  const shader = { reads, writes: { result: "f32" }, sizes: { width }, scalars, code };
  return { name: "muon polynomial", shader: () => eachItem(count * width * width, shader) };
}

/** Decays the batch's weights, and moves them by `gain` times the rate. */
export function descentKernel({ count, size }: Batch, scalars: Record<"gain" | "weightDecay", number>): Kernel {
  const code = wgsl`
    ${STATE}
    ${PLACE}

    fn item(i: u32) {
      if (state[0].applies == 0) {
        return;
      }
      let at = placeOf(i);
      weights[at] = weights[at] * (1 - lr[0] * p.weightDecay) - lr[0] * p.gain * batch[i];
    }`;
  const reads = { state: "State", lr: "f32", starts: "u32", batch: "f32" };
  const shader = { reads, writes: { weights: "f32" }, sizes: { size }, scalars, code };
  return { name: "muon", shader: () => eachItem(count * size, shader) };
}
