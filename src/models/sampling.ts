// From logits to tokens, on the GPU. `kernels/sample.ts` has the method.

import { tensor } from "../autograd/create.ts";
import { launch, type Tensor } from "../autograd/tensor.ts";
import { GpuError } from "../errors.ts";
import type { Device } from "../gpu/device.ts";
import { sampleKernel } from "../kernels/sample.ts";

export interface Sampling {
  /** 0 always takes the likeliest token. */
  readonly temperature: number;
  /** Keeps the k likeliest tokens, and any that tie with the last of them. 0 keeps all. */
  readonly topK: number;
  /** Keeps the fewest likeliest tokens whose probabilities add up to this. */
  readonly topP: number;
}

export const GREEDY: Sampling = { temperature: 0, topK: 0, topP: 1 };

/** Tensors, so that one program serves any settings. */
export type SamplingInputs = [settings: Tensor, draws: Tensor];

/** `draws` has a number for each row, uniform in [0, 1). */
export function samplingInputs(
  device: Device,
  { temperature, topK, topP }: Sampling,
  draws: readonly number[],
): SamplingInputs {
  return [tensor(device, [Math.min(temperature, 1e30), topK, topP]), tensor(device, draws)];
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
