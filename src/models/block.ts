// One layer of a transformer: a mixer, which moves information between tokens, and then a feed-forward MLP, which works
// on each token alone. Each reads a normalized copy of the residual stream (pre-norm), and adds its result to the
// stream.

import { checkpoint } from "../autograd/backward.ts";
import { atSite } from "../autograd/graph.ts";
import { dropout } from "../autograd/ops/layers.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import type { NumberType } from "../gpu/number-types.ts";
import { LayerNorm, Linear, RMSNorm } from "../nn/layers.ts";
import { CHILDREN, Module } from "../nn/module.ts";
import { hash32 } from "../random.ts";
import { Attention } from "./attention.ts";
import type { MixerType, StackConfig } from "./config.ts";
import { Mlp } from "./mlp.ts";

export type Norm = RMSNorm | LayerNorm;

export interface WeightOptions {
  readonly seed?: number;
  /** The weights are not trained, and the matrices are stored in this type. */
  readonly frozen?: NumberType;
}

export interface ForwardOptions {
  /** A random key for each token. Without them there is no dropout, in the blocks or in their LoRA adapters. */
  readonly dropoutKeys?: Tensor;
  /** The rate of dropout on what each mixer and MLP adds to the residual stream. */
  readonly dropout?: number;
  /** Gradient checkpointing: backward computes each block again, instead of keeping its activations. */
  readonly checkpoint?: boolean;
  /** For generation: what each layer's `createCache` made, and the slot in it of each token. Masks then count slots. */
  readonly cache?: { readonly layers: readonly (readonly Tensor[])[]; readonly slots: Tensor };
  /** Is called with the inputs and the output of each layer's attention. */
  observe?(attention: Record<"q" | "k" | "v" | "mask" | "mixed", Tensor>): void;
}

/** How the tokens relate to one another: the attention mask, and RoPE's angles if the model has RoPE. */
export interface TokenLayout {
  readonly mask: Tensor;
  readonly angles?: Tensor;
  /** The same, for the layers with a sliding window. */
  readonly local?: TokenLayout;
}

/** A mixer or an MLP. It lists its weights by role, and a family's `names.block` says what files call each role. */
export interface Sublayer extends Module {
  /** `fused` has the output widths of the projections that one matrix holds side by side. */
  projections(): Record<string, { linear: Linear; fused?: readonly number[] }>;
  otherWeights?(): Record<string, { weight: Tensor; bias?: Tensor } | undefined>;
}

/** Attention is one. A convolution or a recurrence over the tokens fits the same interface. */
export interface Mixer extends Sublayer {
  /** From [tokens, width] to the same. */
  forward(x: Tensor, layout: TokenLayout, options: ForwardOptions): Tensor;
  /** What it remembers of earlier tokens during generation, with room for `slots` tokens of `sequences` sequences. */
  createCache(device: Device, size: { slots: number; sequences: number }): Tensor[];
}

/** Makes one block's layers. `site` tells its matrices apart, so that each has its own seed. */
export interface LayerFactory {
  linear(site: number, inputs: number, outputs: number, bias: boolean): Linear;
  norm(width: number): Norm;
}

const MIXERS: Record<MixerType, new (config: StackConfig, layer: number, make: LayerFactory) => Mixer> = {
  attention: Attention,
};

export class Block extends Module {
  readonly mixerNorm: Norm;
  readonly mixer: Mixer;
  readonly mlpNorm: Norm;
  readonly mlp: Mlp;
  readonly postNorms?: readonly [mixer: Norm, mlp: Norm];

  constructor(
    device: Device,
    config: StackConfig,
    private readonly layer: number,
    { seed = 0, frozen }: WeightOptions,
  ) {
    super();
    const shared = { frozen, std: config.initStd, transposed: config.names.transposed };
    const make: LayerFactory = {
      linear: (site, inputs, outputs, bias) =>
        new Linear(device, inputs, outputs, { ...shared, bias, seed: hash32(seed, layer, site) }),
      norm: (width) => createNorm(device, config, width, frozen),
    };
    this.mixerNorm = make.norm(config.width);
    this.mixer = new MIXERS[config.mixers[layer]](config, layer, make);
    this.mlpNorm = make.norm(config.width);
    this.mlp = new Mlp(config, make);
    if (config.postNorms) this.postNorms = [make.norm(config.width), make.norm(config.width)];
  }

  /** From [tokens, width] to the same. */
  forward(x: Tensor, layout: TokenLayout, options: ForwardOptions): Tensor {
    const mixer = (input: Tensor) => this.#finish(0, this.mixer.forward(input, layout, options), options);
    const mlp = (input: Tensor) => this.#finish(1, this.mlp.forward(input, options), options);

    const h = x.add(mixer(this.mixerNorm.forward(x)));
    return h.add(mlp(this.mlpNorm.forward(h)));
  }

  /** The post-norm and the dropout of a sublayer's output, where there are any. */
  #finish(sublayer: 0 | 1, output: Tensor, { dropoutKeys, dropout: rate = 0 }: ForwardOptions): Tensor {
    const normed = this.postNorms?.[sublayer].forward(output) ?? output;
    return dropoutKeys ? dropout(normed, rate, dropoutKeys, 2 * this.layer + sublayer) : normed;
  }

  /** `parameters()` lists the sublayers' layers as the block's own. Stored runs were trained in that order. */
  override [CHILDREN](): unknown[] {
    return [this.mixerNorm, ...this.mixer[CHILDREN](), this.mlpNorm, ...this.mlp[CHILDREN](), this.postNorms];
  }
}

export function createNorm(device: Device, config: StackConfig, width: number, frozen?: NumberType): Norm {
  const options = { eps: config.normEps, frozen };
  if (config.norm === "layer") return new LayerNorm(device, width, options);
  return new RMSNorm(device, width, { ...options, offset: config.norm === "rmsFromZero" ? 1 : 0 });
}

/** Passes [tokens, width] through the blocks in turn. */
export function runBlocks(blocks: readonly Block[], x: Tensor, layout: TokenLayout, options: ForwardOptions): Tensor {
  return blocks.reduce((stream, block, layer) => {
    const run = (): Tensor => atSite({ layer }, () => block.forward(stream, layout, options));
    return options.checkpoint ? checkpoint(run) : run();
  }, x);
}
