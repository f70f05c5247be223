// Dynamic loss scaling, as PyTorch's GradScaler has it. In f16 small gradients round to zero, so the loss is multiplied
// by a power of two, which the optimizer takes out again. The best scale is the largest at which nothing overflows: it
// is halved after a step that does, and doubled after many that do not. All of that happens on the GPU.

import { addNode } from "../autograd/graph.ts";
import { persistentZeros } from "../autograd/parameters.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import type { Persistent } from "../gpu/storage.ts";
import { rescaleKernel } from "../kernels/adamw.ts";

const FIRST_SCALE = 2 ** 16;

export class LossScale {
  /** The scale, and the steps since it last changed. */
  readonly state: Tensor;
  /** What the next step's loss must be multiplied by. */
  readonly value: Tensor;

  constructor(
    device: Device,
    private readonly growthInterval = 2000,
  ) {
    this.state = persistentZeros(device, "the loss scale", [2]);
    (this.state.region.storage as Persistent).initializers.set(0, () => Float32Array.of(FIRST_SCALE, 0));
    this.value = this.state.view([]);
  }

  /** Follows the verdict in an optimizer's state, which is the same on all ranks. */
  update(verdict: Tensor): void {
    addNode(rescaleKernel(this.growthInterval), [verdict], [this.state]);
  }
}
