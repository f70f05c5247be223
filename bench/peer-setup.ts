// What the two peers need alike before their first step. None of it is timed.

import { type ModelShape, type Weights, weightShapes } from "./workload.ts";

/** Both look for WebGPU where a browser has it, and do so as they are imported. */
export function imitateBrowser(gpu: GPU): void {
  Object.defineProperty(globalThis, "navigator", { value: { gpu, userAgent: "node" }, configurable: true });
}

/** Makes a tensor of each weight. Projections become [in, out], the layout that the peers' own layers use. */
export function loadWeights<T>(
  weights: Weights,
  model: ModelShape,
  make: (values: Float32Array<ArrayBuffer>, shape: number[]) => T,
): Record<string, T> {
  const tensors: Record<string, T> = {};
  for (const [name, shape] of weightShapes(model)) {
    const values = weights.get(name);
    if (!values) throw new Error(`The weights lack ${name}.`);
    const [outputs, inputs] = shape;
    const transposed = () => values.map((_, index) => values[(index % outputs) * inputs + Math.floor(index / outputs)]);
    tensors[name] = name.includes("_proj") ? make(transposed(), [inputs, outputs]) : make(values, shape);
  }
  return tensors;
}

/** The cosine or sine of RoPE's angles, [length, head width / 2]. */
export function ropeTable(
  model: ModelShape,
  length: number,
  wave: (angle: number) => number,
): Float32Array<ArrayBuffer> {
  const pairs = model.width / model.heads / 2;
  return Float32Array.from({ length: length * pairs }, (_, index) =>
    wave(Math.floor(index / pairs) * model.ropeTheta ** (-(index % pairs) / pairs)),
  );
}
