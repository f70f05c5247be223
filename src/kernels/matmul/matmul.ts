// C = A B, for any transpose of A and B: which variants an adapter is offered, and how they are timed. The methods are
// in the files beside this one: `matmul-workgroup.ts` and `matmul-matrices.ts` for a GPU, `matmul-tiles.ts` and
// `matmul-panel.ts` for a CPU, and `matmul-vector.ts` for decoding. What they share is in `matmul-frame.ts`.

import type { Capabilities } from "../../gpu/device.ts";
import type { Kernel, Shader } from "../../gpu/kernel.ts";
import type { NumberType } from "../../gpu/number-types.ts";
import { matmulAnswer } from "../../tuning/known-answers.ts";
import { type MatmulShape, productShader } from "./frame.ts";
import { panelMethod } from "./panel.ts";
import { matrixMethod, matrixVariants } from "./tensor-cores.ts";
import { subgroupFor, TILINGS, tiledMethod } from "./tiles.ts";
import { MOST_ROWS, vectorMethod } from "./vector.ts";
import { WORKGROUP_TILINGS, workgroupMethod } from "./workgroup.ts";

/** The widths up to this are thin, as LoRA's are. */
const THIN = 64;

/** Widths are timed in a few classes, so a model has a handful of keys however many layers it has. */
function widthClass(width: number): number {
  return [16, THIN, 128, 256, 512].find((bound) => width <= bound) ?? 2048;
}

/** A variant is a method's name, and then perhaps "split". */
function shaderOf(shape: MatmulShape, variant: string): Shader {
  const [name, split] = variant.split(" ");
  if (name.startsWith("vector")) return productShader(shape, vectorMethod(shape, name));
  if (name === "panel") return productShader(shape, panelMethod(shape));
  if (name in TILINGS) return productShader(shape, tiledMethod(TILINGS[name]));
  const method = name.startsWith("matrix")
    ? matrixMethod(shape, name)
    : workgroupMethod(WORKGROUP_TILINGS[name], shape);
  return productShader(shape, method, split !== undefined);
}

function runnable(names: string[], { minSubgroup }: Capabilities): string[] {
  return names.filter((name) => subgroupFor(TILINGS[name]) <= minSubgroup);
}

/** The sides of C, in classes. The one that counts tokens is Infinity. */
type Sides = readonly [height: number, width: number];

/** A CPU only imitates matrix units, slowly, and has too few cores to gain from splitting. */
function cpuVariants([height, width]: Sides, capabilities: Capabilities, isWide = false): string[] {
  const thin = width <= THIN ? ["subgroup-8x16"] : height <= 16 ? ["subgroup-16x8"] : [];
  // lavapipe has eight lanes and cheap loads from one address. SwiftShader has four, and every load is costly.
  const wide = !isWide ? [] : capabilities.minSubgroup >= 8 ? ["panel"] : runnable(["subgroup-32x16"], capabilities);
  const names = new Set([...thin, "subgroup-32x8", "subgroup-16x8", "registers-8x8"]);
  return [...wide, ...runnable([...names], capabilities), "workgroup-64x64"];
}

function gpuVariants([height, width]: Sides, depth: number, capabilities: Capabilities, typeA: NumberType): string[] {
  // Tensor cores that take f16 would round f32, which no run has asked for. bf16 and fp8 lose nothing if they are scaled.
  const inF16 = typeA === "f32" ? [] : matrixVariants(capabilities, "f16", typeA !== "f16");
  const matrices = [...inF16, ...matrixVariants(capabilities, "f32")];
  const side = Math.min(height, width);
  const thin = side === width ? "workgroup-64x16" : "workgroup-16x64";
  // Matrix units are an experimental feature, so they are never the default: they run only once the tuner has checked them.
  const square = ["workgroup-64x64", ...matrices];
  // The larger tile does twice the arithmetic for each load, but only a large C has enough of them to fill a GPU.
  const wide = side > 512 ? ["workgroup-128x128", ...square] : [...square, "workgroup-128x128"];
  const staged = side <= 16 ? [thin, ...square] : side <= THIN ? [...square, thin] : wide;
  // Many tokens and a wide C give enough tiles. A thin C never does, nor does a weight's gradient in large tiles.
  if (height === Infinity && width > THIN) return staged;
  const split = staged.map((name) => `${name} split`);
  // LoRA's first product is thin and deep. Threads that share out k need no second launch to add their parts.
  if (height === Infinity && depth > 2 * THIN) return ["vector-team", ...split];
  return side <= THIN || side > 512 ? [...split, staged[0]] : [staged[0], ...split];
}

function formOf({ transposeA, transposeB }: MatmulShape): string {
  return `${transposeA ? "T" : "N"}${transposeB ? "T" : "N"}`;
}

const shapes = new WeakMap<Kernel, MatmulShape>();

/** No slice of k may hold a part of both products. A deep second product would gain little, and keep its operands waiting. */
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
  const [inner, outer] = [widthClass(transposeA ? shape.m : shape.k), widthClass(shape.n)];
  const sides: Sides = [transposeA ? inner : Infinity, outer];
  const kernel: Kernel = {
    name: "matmul",
    settings: { transposeA, transposeB },
    stores: "dense",
    typed: { reads: operands, writes: shape.n % 4 === 0 ? [0] : [], operands, saved },
    plusProduct: (other, sameTypes) => withSecond(shape, shapes.get(other), sameTypes),
    shader: (variant) => shaderOf(shape, variant),
    knownAnswer: (types) => matmulAnswer(shape, types, matmulKernel),
    tuning: ([typeA = "f32", typeB = "f32"]) => ({
      key: `matmul ${typeA} ${typeB} ${formOf(shape)} ${inner}x${outer}`,
      variants: (capabilities) =>
        capabilities.kernels === "cpu"
          ? cpuVariants(sides, capabilities, Math.min(inner, outer) > THIN)
          : gpuVariants(sides, transposeA ? Infinity : inner, capabilities, typeA),
      sample: ({ software }) => {
        // A card gets more tokens for a narrow matrix, or there would be too little work to time.
        const [most, widest] = software ? [128, 256] : [Math.max(inner, outer) <= 512 ? 8192 : 1024, 2048];
        // Each side ends just inside a tile, so the edges are checked, and no tiling pays for a nearly empty tile.
        const [tokens, width, n] = [most, Math.min(inner, widest), Math.min(outer, widest)].map((side) => side - 4);
        const [m, k] = transposeA ? [width, tokens] : [tokens, width];
        const trial = {
          ...matmulKernel({ batch: 1, m, n, k, transposeA, transposeB }),
          types: { reads: [typeA, typeB] },
        };
        return { inputs: [m * k, k * n], launches: [{ kernel: trial, inputs: [0, 1], outputSizes: [m * n] }] };
      },
    }),
  };
  shapes.set(kernel, shape);
  return kernel;
}

/** See `autograd/phase.ts`. */
export type Phase = "prefill" | "decode";

/** A is not transposed. A row's result is the same to the bit whatever rows are beside it, so k is never split. */
export function generationKernel(shape: MatmulShape, phase: Phase): Kernel {
  return {
    ...matmulKernel(shape),
    plusProduct: undefined,
    tuning: () => ({
      key: `${phase} ${formOf(shape)}`,
      variants(capabilities) {
        if (capabilities.kernels === "gpu") return [phase === "prefill" ? "workgroup-64x64" : "vector-team"];
        // On a CPU the tiles add in the same order as a thread that is alone.
        const [tiled] = cpuVariants([Infinity, shape.n], capabilities);
        return [shape.m > MOST_ROWS ? tiled : "vector-alone", "vector-team"];
      },
    }),
  };
}
