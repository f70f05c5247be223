// Dynamic loss scaling (gradient scaling), like PyTorch's GradScaler. In f16 small gradients underflow to zero, so the
// loss is multiplied by a power of two, and the optimizer divides the gradients by it. The scale is halved after a step
// that overflows, and doubled after `growthInterval` steps that do not. All of that happens on the GPU.

import { addNode } from "../autograd/graph.ts";
import { persistentZeros } from "../autograd/parameters.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import type { Persistent } from "../gpu/storage.ts";
import { rescaleKernel } from "../kernels/adamw.ts";

const INITIAL_SCALE = 2 ** 16;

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
    (this.state.region.storage as Persistent).initializers.set(0, () => Float32Array.of(INITIAL_SCALE, 0));
    this.value = this.state.view([]);
  }

  /** Reads from the optimizer's state whether the step was skipped, which is the same on all ranks. */
  update(optimizerState: Tensor): void {
    addNode(rescaleKernel(this.growthInterval), [optimizerState], [this.state]);
  }
}
