// Muon's kernels, besides the matmuls of its Newton-Schulz iteration. Matrices of one shape are copied from a flat
// buffer into a batch, orthogonalised together, and subtracted from their weights. `starts` gives each matrix's offset,
// because a slice of a fused matrix can start anywhere, while a WebGPU binding must be aligned.

import type { Kernel } from "../gpu/kernel.ts";
import { STATE } from "./adamw.ts";
import { eachItem, wgsl } from "./wgsl/template.ts";

/** `count` matrices of `size` numbers each. */
export interface Batch {
  readonly count: number;
  readonly size: number;
}

const FLAT_INDEX = wgsl`
  fn flatIndex(i: u32) -> u32 {
    return starts[i / p.size] + i % p.size;
  }`;

/** Updates `size` momenta, a multiple of four, and overwrites the gradients with the Nesterov update. */
export function momentumKernel(size: number, momentum: number): Kernel {
  const code = wgsl`
    ${STATE}

    fn item(i: u32) {
      let current = state[0];
      if (current.applies == 0) {
        gradients[i] = vec4f();
        return;
      }
      let g = gradients[i] * current.gradientScale;
      let m = momenta[i] + p.rate * (g - momenta[i]);
      momenta[i] = m;
      gradients[i] = m + p.rate * (g - m);
    }`;
  const writes = { gradients: "vec4f", momenta: "vec4f" };
  const shader = { reads: { state: "State" }, writes, scalars: { rate: 1 - momentum }, code };
  return { name: "muon momentum", shader: () => eachItem(size / 4, shader) };
}

export function batchKernel({ count, size }: Batch): Kernel {
  const code = wgsl`
    ${FLAT_INDEX}

    fn item(i: u32) {
      batch[i] = directions[flatIndex(i)];
    }`;
  const shader = { reads: { directions: "f32", starts: "u32" }, writes: { batch: "f32" }, sizes: { size }, code };
  return { name: "muon batch", shader: () => eachItem(count * size, shader) };
}

/** The Newton-Schulz polynomial a I + b G + c G^2, for `count` Gram matrices G. */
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

/** Applies weight decay, and subtracts the batch times `gain` times the learning rate. */
export function descentKernel({ count, size }: Batch, scalars: Record<"gain" | "weightDecay", number>): Kernel {
  const code = wgsl`
    ${STATE}
    ${FLAT_INDEX}

    fn item(i: u32) {
      if (state[0].applies == 0) {
        return;
      }
      let at = flatIndex(i);
      weights[at] = weights[at] * (1 - lr[0] * p.weightDecay) - lr[0] * p.gain * batch[i];
    }`;
  const reads = { state: "State", lr: "f32", starts: "u32", batch: "f32" };
  const shader = { reads, writes: { weights: "f32" }, sizes: { size }, scalars, code };
  return { name: "muon", shader: () => eachItem(count * size, shader) };
}
