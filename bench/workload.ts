// The reference workload, which every contender trains: a Llama of 885,888 parameters with tied embeddings and no
// biases, on the bytes of Moby-Dick, in f32. Weights and batches are fixed, so the losses must come out the same.

import { mobyDick } from "../src/generated/moby-dick.ts";

export interface ModelShape {
  vocabulary: number;
  width: number;
  layers: number;
  heads: number;
  hidden: number;
  normEpsilon: number;
  ropeTheta: number;
}

/** The reference model, or one like it of another size. */
export function modelShape(width = 128, vocabulary = 256): ModelShape {
  const heads = Math.max(4, width / 64);
  return { vocabulary, width, layers: 4, heads, hidden: 3 * width, normEpsilon: 1e-5, ropeTheta: 10_000 };
}

/** PyTorch's AdamW at a constant rate with no clipping. Only matrices decay, the embedding among them. */
export const ADAMW = { lr: 1e-3, beta1: 0.9, beta2: 0.95, epsilon: 1e-8, weightDecay: 0.1 } as const;

export interface BatchShape {
  rows: number;
  length: number;
}

export interface Workload {
  model: ModelShape;
  shape: BatchShape;
  /** shadergrad's `--tune`. Default: `auto`, with nothing cached, as in a first run. */
  tuning?: "off";
}

export const REFERENCE: Workload = { model: modelShape(), shape: { rows: 8, length: 128 } };

/** Both are [rows, length]. Each row is causal, starts at position 0, and scores every target. */
export interface Batch {
  inputs: Int32Array<ArrayBuffer>;
  targets: Int32Array<ArrayBuffer>;
}

/** By Hugging Face's names for a Llama. Matrices are [out, in]. */
export type Weights = Map<string, Float32Array<ArrayBuffer>>;

export interface Contender {
  /** What it computes on, if that is not the WebGPU adapter. */
  native?: string;
  /** Submits one whole training step, update included, and resolves to the mean loss before that update. */
  step(batch: Batch): Promise<number>;
}

/** What a file in contenders/ exports as `start`. */
export type StartContender = (gpu: GPU, weights: Weights, workload: Workload) => Promise<Contender>;

export function weightShapes({ vocabulary, width, layers, hidden }: ModelShape): Map<string, number[]> {
  const shapes = new Map<string, number[]>([["model.embed_tokens.weight", [vocabulary, width]]]);
  for (let index = 0; index < layers; index++) {
    const add = (name: string, ...shape: number[]) => shapes.set(`model.layers.${index}.${name}.weight`, shape);
    add("input_layernorm", width);
    for (const name of ["q", "k", "v", "o"]) add(`self_attn.${name}_proj`, width, width);
    add("post_attention_layernorm", width);
    add("mlp.gate_proj", hidden, width);
    add("mlp.up_proj", hidden, width);
    add("mlp.down_proj", width, hidden);
  }
  return shapes.set("model.norm.weight", [width]);
}

/** Gains are 1. Matrices are uniform, with a standard deviation of 0.02. */
export function initialWeights(model: ModelShape): Weights {
  let counter = 0;
  const draw = (): number => (hashToUnit(++counter) - 0.5) * Math.sqrt(12) * 0.02;
  const weights: Weights = new Map();
  for (const [name, [rows, columns]] of weightShapes(model)) {
    weights.set(name, columns ? Float32Array.from({ length: rows * columns }, draw) : new Float32Array(rows).fill(1));
  }
  return weights;
}

const TEXT = new TextEncoder().encode(mobyDick);

/** A token is a byte. In a larger vocabulary the byte before it counts too, so that ids spread over the table. */
export function batchAt(step: number, { model, shape: { rows, length } }: Workload): Batch {
  const batch = { inputs: new Int32Array(rows * length), targets: new Int32Array(rows * length) };
  for (let row = 0; row < rows; row++) {
    const start = Math.floor(hashToUnit(1 + step * rows + row) * (TEXT.length - length));
    const id = (at: number): number => ((TEXT[at - 1] ?? 0) * 256 + TEXT[at]) % model.vocabulary;
    const ids = Int32Array.from({ length: length + 1 }, (_, index) => id(start + index));
    batch.inputs.set(ids.subarray(0, -1), row * length);
    batch.targets.set(ids.subarray(1), row * length);
  }
  return batch;
}

/** MurmurHash3's finaliser, scaled to [0, 1). */
export function hashToUnit(counter: number): number {
  let bits = Math.imul(counter, 0x9e3779b1);
  bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
}
