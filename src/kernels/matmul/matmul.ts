// C = A B, with A and B each transposed or not. This file decides which variants a GPU is offered.
// What they share is in `frame.ts`, and each method has a file:
//   workgroup.ts        a GPU's default, tiled through workgroup (shared) memory. Read this one first
//   tensor-cores.ts     the same on tensor cores
//   vector.ts           matrix-vector products (GEMV), for decoding and LoRA
//   tiles.ts, panel.ts  for software drivers, which run on a CPU

import type { Capabilities } from "../../gpu/device.ts";
import type { Kernel, Shader } from "../../gpu/kernel.ts";
import type { NumberType } from "../../gpu/number-types.ts";
import { type MatmulShape, matmulShader } from "./frame.ts";
import { panelMethod } from "./panel.ts";
import { tensorCoreMethod, tensorCoreVariants } from "./tensor-cores.ts";
import { subgroupFor, TILINGS, tiledMethod } from "./tiles.ts";
import { MAX_ROWS, vectorMethod } from "./vector.ts";
import { WORKGROUP_TILINGS, workgroupMethod } from "./workgroup.ts";

/** Widths up to this count as thin, as LoRA's rank does. */
const THIN = 64;

/** Widths are bucketed, so a model has only a handful of tuning keys. */
function bucketOf(width: number): number {
  return [16, THIN, 128, 256, 512].find((bound) => width <= bound) ?? 2048;
}

/** A variant is a method's name, followed by " split" for split-K. */
function shaderOf(shape: MatmulShape, variant: string): Shader {
  const [name, split] = variant.split(" ");
  if (name.startsWith("vector")) return matmulShader(shape, vectorMethod(shape, name));
  if (name === "panel") return matmulShader(shape, panelMethod(shape));
  if (name in TILINGS) return matmulShader(shape, tiledMethod(TILINGS[name]));
  const method = name.startsWith("matrix")
    ? tensorCoreMethod(shape, name)
    : workgroupMethod(WORKGROUP_TILINGS[name], shape);
  return matmulShader(shape, method, split !== undefined);
}

function runnable(names: string[], { minSubgroup }: Capabilities): string[] {
  return names.filter((name) => subgroupFor(TILINGS[name]) <= minSubgroup);
}

/** C's bucketed height and width. The side that counts tokens is Infinity. */
type Sides = readonly [height: number, width: number];

/** A CPU only emulates tensor cores, slowly, and has too few cores to gain from split-K. */
function cpuVariants([height, width]: Sides, capabilities: Capabilities, isWide = false): string[] {
  const thin = width <= THIN ? ["subgroup-8x16"] : height <= 16 ? ["subgroup-16x8"] : [];
  // lavapipe has subgroups of eight and cheap uniform loads. SwiftShader has four, and every load is slow.
  const wide = !isWide ? [] : capabilities.minSubgroup >= 8 ? ["panel"] : runnable(["subgroup-32x16"], capabilities);
  const names = new Set([...thin, "subgroup-32x8", "subgroup-16x8", "registers-8x8"]);
  return [...wide, ...runnable([...names], capabilities), "workgroup-64x64"];
}

function gpuVariants([height, width]: Sides, depth: number, capabilities: Capabilities, typeA: NumberType): string[] {
  // f16 tensor cores would round f32 inputs, so f32 never uses them. bf16 and fp8 lose nothing if they are scaled.
  const inF16 = typeA === "f32" ? [] : tensorCoreVariants(capabilities, "f16", typeA !== "f16");
  const onTensorCores = [...inF16, ...tensorCoreVariants(capabilities, "f32")];
  const side = Math.min(height, width);
  const thin = side === width ? "workgroup-64x16" : "workgroup-16x64";
  // Tensor cores are experimental in WebGPU, so they are never the default: the tuner must check them first.
  const square = ["workgroup-64x64", ...onTensorCores];
  // The larger tile does twice the arithmetic for each load, but only a large C has enough of them to fill a GPU.
  const wide = side > 512 ? ["workgroup-128x128", ...square] : [...square, "workgroup-128x128"];
  const unsplit = side <= 16 ? [thin, ...square] : side <= THIN ? [...square, thin] : wide;
  // Many tokens times a wide C give enough tiles without split-K. A thin C or a weight's gradient does not.
  if (height === Infinity && width > THIN) return unsplit;
  const split = unsplit.map((name) => `${name} split`);
  // LoRA's down-projection is thin and has a long k. In "vector-team" a workgroup's threads share k, in one launch.
  if (height === Infinity && depth > 2 * THIN) return ["vector-team", ...split];
  return side <= THIN || side > 512 ? [...split, unsplit[0]] : [unsplit[0], ...split];
}

function formOf({ transposeA, transposeB }: MatmulShape): string {
  return `${transposeA ? "T" : "N"}${transposeB ? "T" : "N"}`;
}

const shapes = new WeakMap<Kernel, MatmulShape>();

/**
 * Fuses two products into one kernel. The first one's k must be a multiple of 32, so that no slice of k spans both. The
 * second one's must be short: a long one would gain little, and keep its operands alive for longer.
 */
function withSecond(shape: MatmulShape, other: MatmulShape | undefined, sameTypes: boolean): Kernel | undefined {
  const isAlike = other?.batch === 1 && other.m === shape.m && other.n === shape.n && formOf(other) === formOf(shape);
  const fits = isAlike && !shape.transposeA && shape.k % 32 === 0 && other.k % 4 === 0 && other.k <= 4 * THIN;
  return fits && !other.second && !shape.second
    ? matmulKernel({ ...shape, second: { k: other.k, sameTypes } })
    : undefined;
}

export function matmulKernel(shape: MatmulShape): Kernel {
  const { transposeA, transposeB, saved, second } = shape;
  const operands = second ? [0, 1, 2, 3] : [0, 1];
  // In a linear layer the tokens are A's stored rows: m, except in the weight gradient, where they are k.
  const [inner, outer] = [bucketOf(transposeA ? shape.m : shape.k), bucketOf(shape.n)];
  const sides: Sides = [transposeA ? inner : Infinity, outer];
  const kernel: Kernel = {
    name: "matmul",
    settings: { transposeA, transposeB },
    stores: "dense",
    typed: { reads: operands, writes: shape.n % 4 === 0 ? [0] : [], operands, saved },
    plusProduct: (other, sameTypes) => withSecond(shape, shapes.get(other), sameTypes),
    shader: (variant) => shaderOf(shape, variant),
    knownAnswer: { test: "matmul", shape },
    tuning: ([typeA = "f32", typeB = "f32"]) => ({
      key: `matmul ${typeA} ${typeB} ${formOf(shape)} ${inner}x${outer}`,
      variants: (capabilities) =>
        capabilities.kernels === "cpu"
          ? cpuVariants(sides, capabilities, Math.min(inner, outer) > THIN)
          : gpuVariants(sides, transposeA ? Infinity : inner, capabilities, typeA),
      problem: { of: "matmul", inner, outer, transposeA, transposeB, typeA, typeB },
    }),
  };
  shapes.set(kernel, shape);
  return kernel;
}

/** See `autograd/phase.ts`. */
export type Phase = "prefill" | "decode";

/**
 * Matmul for generation, where A is not transposed. It is batch-invariant: a row's result is bit-identical whatever
 * other rows are in the batch. That rules out split-K.
 */
export function generationKernel(shape: MatmulShape, phase: Phase): Kernel {
  return {
    ...matmulKernel(shape),
    plusProduct: undefined,
    tuning: () => ({
      key: `${phase} ${formOf(shape)}`,
      variants(capabilities) {
        if (capabilities.kernels === "gpu") return [phase === "prefill" ? "workgroup-64x64" : "vector-team"];
        // On a CPU the tiled methods add in the same order as "vector-alone".
        const [tiled] = cpuVariants([Infinity, shape.n], capabilities);
        return [shape.m > MAX_ROWS ? tiled : "vector-alone", "vector-team"];
      },
    }),
  };
}
