// The layers that own weights. Their defaults are PyTorch's.

import { checkArguments, checkShape } from "../arguments.ts";
import { type Shape, sizeOf } from "../autograd/graph.ts";
import { layerNorm, rmsNorm } from "../autograd/ops/layers.ts";
import { linear } from "../autograd/ops/matmul.ts";
import { embedding } from "../autograd/ops/vocabulary.ts";
import { frozen, parameter } from "../autograd/parameters.ts";
import type { Tensor } from "../autograd/tensor.ts";
import { InputError } from "../errors.ts";
import type { Device } from "../gpu/device.ts";
import { blockOf, type NumberType, wordsFor } from "../gpu/number-types.ts";
import { ELEMENT_BYTES } from "../gpu/storage.ts";
import { hash32 } from "../random.ts";
import { constant, type Init, nextSeed, normal, uniform } from "./init.ts";
import type { Lora } from "./lora.ts";
import { Module } from "./module.ts";

interface FrozenOptions {
  /** @internal The weights are not trained, and matrices are stored in this type. */
  frozen?: NumberType;
}

export interface InitOptions extends FrozenOptions {
  /** Seeds the random initialization. Default: the number of layers made before on the device. */
  seed?: number;
  /** Draws the weights from a normal distribution with this standard deviation, and starts any bias at zero. */
  std?: number;
}

export interface LinearOptions extends InitOptions {
  /** Default true. */
  bias?: boolean;
  /** @internal The weight is [inputs, outputs], as GPT-2 has it. */
  transposed?: boolean;
}

export interface NormOptions extends FrozenOptions {
  /** Default 1e-5. */
  eps?: number;
  /** @internal The gain is this plus the weight. */
  offset?: number;
}

/** Vectors stay in f32, being small. So does a 16-bit matrix whose odd-length rows would not end on a 32-bit word. */
function typeOf(shape: Shape, type: NumberType): NumberType {
  return shape.length > 1 && (blockOf(type) !== 2 || shape[1] % 2 === 0) ? type : "f32";
}

/** @internal */
export function weight(device: Device, shape: Shape, init: Init, options: FrozenOptions, start = 0): Tensor {
  const values = (): Float32Array => init(sizeOf(shape), start);
  return options.frozen
    ? frozen(device, shape, typeOf(shape, options.frozen), values)
    : parameter(device, values, shape);
}

/** y = x W^T + b, from [..., inputs] to [..., outputs]. */
export class Linear extends Module {
  /** [outputs, inputs] */
  readonly weight: Tensor;
  readonly bias: Tensor | undefined;
  /** @internal A LoRA adapter, whose output is added to the layer's. */
  adapter: Lora | undefined;
  /** @internal */
  readonly transposed: boolean;

  constructor(device: Device, inputs: number, outputs: number, options: LinearOptions = {}) {
    super();
    checkArguments("Linear", arguments);
    const { bias = true, seed = nextSeed(device), std, transposed = false } = options;
    const bound = inputs ** -0.5;
    const [init, biasInit] =
      std === undefined ? [uniform(bound, seed), uniform(bound, hash32(seed))] : [normal(std, seed), constant(0)];
    this.transposed = transposed;
    this.weight = weight(device, transposed ? [inputs, outputs] : [outputs, inputs], init, options);
    if (bias) this.bias = weight(device, [outputs], biasInit, options);
  }

  forward(x: Tensor): Tensor;
  /** @internal The keys are for the LoRA adapter's dropout. */
  forward(x: Tensor, dropoutKeys: Tensor | undefined): Tensor;
  forward(x: Tensor, dropoutKeys?: Tensor): Tensor {
    const base = linear(x, this.weight, this.transposed);
    const y = this.adapter?.forward(x, base, dropoutKeys) ?? base;
    return this.bias ? y.add(this.bias) : y;
  }
}

/** A vector for each id: from u32 [...] to [..., width]. */
export class Embedding extends Module {
  /** @internal The table's rows, in as many pieces as the GPU's largest buffer demands. Usually that is one. */
  readonly shards: readonly Tensor[];

  constructor(device: Device, count: number, width: number, options: InitOptions = {}) {
    super();
    checkArguments("Embedding", arguments);
    const { seed = nextSeed(device), std = 1 } = options;
    checkShape([count, width]);
    const rowBytes = wordsFor(width, typeOf([count, width], options.frozen ?? "f32")) * ELEMENT_BYTES;
    const fitting = device.capabilities.bindingBytes / rowBytes;
    // A power of two, so that the head's chunks, which never span two shards, are the same on every GPU.
    const rows = count <= fitting ? count : 2 ** Math.floor(Math.log2(Math.max(1, fitting)));
    this.shards = Array.from({ length: Math.ceil(count / rows) }, (_, shard) =>
      weight(device, [Math.min(rows, count - shard * rows), width], normal(std, seed), options, shard * rows * width),
    );
  }

  /** [count, width]. An output head that is tied to the table is `x.matmul(embedding.weight.transpose())`. */
  get weight(): Tensor {
    if (this.shards.length === 1) return this.shards[0];
    throw new InputError("Embedding.weight: the table is too large to be one tensor on this GPU.");
  }

  forward(ids: Tensor): Tensor {
    return embedding(this.shards, ids);
  }
}

/** y = x / sqrt(mean(x²) + eps) * weight, over the last axis. */
export class RMSNorm extends Module {
  readonly weight: Tensor;
  readonly #eps: number;
  readonly #offset: number;

  constructor(device: Device, width: number, options: NormOptions = {}) {
    super();
    checkArguments("RMSNorm", arguments);
    [this.#eps, this.#offset] = [options.eps ?? 1e-5, options.offset ?? 0];
    this.weight = weight(device, [width], constant(1 - this.#offset), options);
  }

  forward(x: Tensor): Tensor {
    return rmsNorm(x, this.#offset ? this.weight.add(this.#offset) : this.weight, this.#eps);
  }
}

/** y = (x - mean(x)) / sqrt(variance(x) + eps) * weight + bias, over the last axis. */
export class LayerNorm extends Module {
  readonly weight: Tensor;
  readonly bias: Tensor;
  readonly #eps: number;

  constructor(device: Device, width: number, options: NormOptions = {}) {
    super();
    checkArguments("LayerNorm", arguments);
    this.weight = weight(device, [width], constant(1), options);
    this.bias = weight(device, [width], constant(0), options);
    this.#eps = options.eps ?? 1e-5;
  }

  forward(x: Tensor): Tensor {
    return layerNorm(x, this.weight, this.#eps).add(this.bias);
  }
}
