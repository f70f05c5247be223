// The layers that own weights. Their defaults are PyTorch's.

import { checkShape } from "../autograd/create.ts";
import { type Shape, sizeOf } from "../autograd/graph.ts";
import { layerNorm, rmsNorm } from "../autograd/ops/layers.ts";
import { linear } from "../autograd/ops/matmul.ts";
import { embedding } from "../autograd/ops/vocabulary.ts";
import { parameter } from "../autograd/resident.ts";
import type { Tensor } from "../autograd/tensor.ts";
import { hash32 } from "../data/random.ts";
import type { Device } from "../gpu/device.ts";
import { ELEMENT_BYTES } from "../gpu/storage.ts";
import { constant, type Init, nextSeed, normal, uniform } from "./init.ts";
import { Module } from "./module.ts";

export interface InitOptions {
  /** Decides the first weights. Default: the number of layers made before on the device. */
  seed?: number;
  /** Draws the weights from a normal distribution with this standard deviation, and starts any bias at zero. */
  std?: number;
}

function weight(device: Device, shape: Shape, init: Init, start = 0): Tensor {
  return parameter(device, () => init(sizeOf(shape), start), shape);
}

/** y = x W^T + b, from [..., inputs] to [..., outputs]. */
export class Linear extends Module {
  /** [outputs, inputs] */
  readonly weight: Tensor;
  readonly bias: Tensor | undefined;

  constructor(device: Device, inputs: number, outputs: number, options: InitOptions & { bias?: boolean } = {}) {
    super();
    const { bias = true, seed = nextSeed(device), std } = options;
    const bound = inputs ** -0.5;
    this.weight = weight(device, [outputs, inputs], std === undefined ? uniform(bound, seed) : normal(std, seed));
    if (bias) this.bias = weight(device, [outputs], std === undefined ? uniform(bound, hash32(seed)) : constant(0));
  }

  forward(x: Tensor): Tensor {
    const y = linear(x, this.weight);
    return this.bias ? y.add(this.bias) : y;
  }
}

/** A vector for each id: from u32 [...] to [..., width]. */
export class Embedding extends Module {
  /** The table's rows, in as many pieces as the adapter's largest buffer demands. Usually that is one. */
  readonly shards: readonly Tensor[];

  constructor(device: Device, count: number, width: number, { seed = nextSeed(device), std = 1 }: InitOptions = {}) {
    super();
    checkShape([count, width]);
    const fitting = device.capabilities.bindingBytes / ELEMENT_BYTES / width;
    // A power of two, so that the head's chunks, which never span two shards, are the same on every adapter.
    const rows = Math.min(count, count <= fitting ? count : 2 ** Math.floor(Math.log2(Math.max(1, fitting))));
    this.shards = Array.from({ length: Math.ceil(count / rows) }, (_, shard) =>
      weight(device, [Math.min(rows, count - shard * rows), width], normal(std, seed), shard * rows * width),
    );
  }

  forward(ids: Tensor): Tensor {
    return embedding(this.shards, ids);
  }
}

export class RMSNorm extends Module {
  readonly weight: Tensor;
  readonly #eps: number;

  constructor(device: Device, width: number, { eps = 1e-5 }: { eps?: number } = {}) {
    super();
    this.weight = weight(device, [width], constant(1));
    this.#eps = eps;
  }

  forward(x: Tensor): Tensor {
    return rmsNorm(x, this.weight, this.#eps);
  }
}

export class LayerNorm extends Module {
  readonly weight: Tensor;
  readonly bias: Tensor;
  readonly #eps: number;

  constructor(device: Device, width: number, { eps = 1e-5 }: { eps?: number } = {}) {
    super();
    this.weight = weight(device, [width], constant(1));
    this.bias = weight(device, [width], constant(0));
    this.#eps = eps;
  }

  forward(x: Tensor): Tensor {
    return layerNorm(x, this.weight, this.#eps).add(this.bias);
  }
}
