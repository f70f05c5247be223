// An entry of a state dict: a weight under the name and in the shape that it has in files.

import type { Shape } from "../autograd/graph.ts";
import type { Tensor } from "../autograd/tensor.ts";

export interface NamedTensor {
  readonly name: string;
  readonly shape: Shape;
  /** Persistent tensors that, end to end, hold the numbers. */
  readonly pieces: readonly Tensor[];
}
