// Sampling the next token from the logits, on the GPU. kernels/sample.ts has the algorithm.

import { tensor } from "../autograd/create.ts";
import { launch, type Tensor } from "../autograd/tensor.ts";
import { GpuError } from "../errors.ts";
import type { Device } from "../gpu/device.ts";
import { sampleKernel } from "../kernels/sample.ts";
import { column } from "./packing.ts";

export interface Sampling {
  /** 0 is greedy decoding: it always takes the likeliest token. */
  readonly temperature: number;
  /** Keeps the k likeliest tokens, and any that tie with the last of them. 0 keeps all. */
  readonly topK: number;
  /** Nucleus sampling: keeps the fewest likeliest tokens whose probabilities add up to this. */
  readonly topP: number;
  /** Keeps the tokens whose probability is at least this share of the likeliest one's. */
  readonly minP: number;
  /** As in CTRL: divides the logit of each id that the sequence already has, or multiplies it if it is negative. */
  readonly repetitionPenalty: number;
}

export const GREEDY: Sampling = { temperature: 0, topK: 0, topP: 1, minP: 0, repetitionPenalty: 1 };

/** For the repetition penalty: a bit set of the ids that each sequence has so far. */
export class SeenIds {
  readonly bits: Uint32Array;
  readonly words: number;

  constructor(
    rows: number,
    private readonly vocabulary: number,
  ) {
    this.words = Math.ceil(vocabulary / 32);
    this.bits = new Uint32Array(rows * this.words);
  }

  /** An image's placeholder may lie past the vocabulary. */
  add(row: number, ids: readonly number[]): void {
    for (const id of ids) if (id < this.vocabulary) this.bits[row * this.words + (id >> 5)] |= 1 << (id & 31);
  }

  clear(): void {
    this.bits.fill(0);
  }
}

/** Tensors, so that one program serves any settings. Without a repetition penalty, `seen` is one unused word. */
export type SamplingInputs = [settings: Tensor, draws: Tensor, seen: Tensor];

/** `draws` has a number for each row, uniform in [0, 1). */
export function samplingInputs(
  device: Device,
  { temperature, topK, topP, minP, repetitionPenalty }: Sampling,
  draws: readonly number[],
  seen: SeenIds,
): SamplingInputs {
  return [
    tensor(device, [Math.min(temperature, 1e30), topK, topP, minP, repetitionPenalty]),
    tensor(device, draws),
    column(device, repetitionPenalty === 1 ? new Uint32Array(1) : seen.bits),
  ];
}

/** An id for each row of `logits`, to be passed through `checkedId`. */
export function sampleTokens(logits: Tensor, inputs: SamplingInputs): Tensor {
  const [rows, vocabulary] = logits.shape;
  return launch(sampleKernel(rows, vocabulary), [logits, ...inputs], [rows]);
}

export function checkedId(id: number): number {
  if (id >= 0) return id;
  throw new GpuError("The model's output is not finite: its weights are damaged or have diverged.", {
    reason: "diverged",
  });
}
