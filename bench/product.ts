// The second workload: one product of square f32 matrices, with either side transposed.

import { hashToUnit } from "./workload.ts";

/** "NT" is a b^T, and "TN" is a^T b. */
export const FORMS = ["NN", "NT", "TN", "TT"] as const;
export type Form = (typeof FORMS)[number];

export interface Operands {
  size: number;
  a: Float32Array<ArrayBuffer>;
  b: Float32Array<ArrayBuffer>;
}

export interface Products {
  /** What it computes on, if that is not the WebGPU adapter. */
  native?: string;
  /** Each way that the library has to submit this product. The fastest counts. */
  ways(form: Form): Promise<(() => Promise<void>)[]>;
  /** The latest result. */
  read(): Promise<ArrayLike<number>>;
}

/** What a file in contenders/ exports as `startProducts`. */
export type StartProducts = (gpu: GPU, operands: Operands) => Promise<Products>;

export function operandsOf(size: number): Operands {
  const draw = (first: number) => Float32Array.from({ length: size * size }, (_, at) => hashToUnit(first + at) - 0.5);
  return { size, a: draw(1), b: draw(1 + size * size) };
}

/**
 * Freivalds' check, in float64: for a vector r of random signs, C r must be A (B r). Every element of C counts, at the
 * cost of three passes. Sums in f32 pass it, and operands that were rounded to 16 bits do not.
 */
export function isProduct(result: ArrayLike<number>, form: Form, { size, a, b }: Operands): boolean {
  const apply = (matrix: ArrayLike<number>, transposed: boolean, vector: number[]): number[] =>
    vector.map((_, row) =>
      vector.reduce((sum, value, at) => sum + value * matrix[transposed ? at * size + row : row * size + at], 0),
    );
  const signs = Array.from({ length: size }, (_, at) => (hashToUnit(-1 - at) < 0.5 ? -1 : 1));
  const expected = apply(a, form[0] === "T", apply(b, form[1] === "T", signs));
  // A row's sum is about size / 12.
  const tolerance = (1e-4 * size) / 12;
  return apply(result, false, signs).every((value, row) => Math.abs(value - expected[row]) <= tolerance);
}
