// One layer of a transformer: a mixer, which moves information between tokens, and then a feed-forward MLP, which works
// on each token alone. Each reads a normalized copy of the residual stream (pre-norm), and adds its result to the
// stream.

import { checkpoint } from "../autograd/backward.ts";
import { atSite } from "../autograd/graph.ts";
import { dropout } from "../autograd/ops/layers.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import type { NumberType } from "../gpu/number-types.ts";
import { normal } from "../nn/init.ts";
import { LayerNorm, Linear, RMSNorm, weight } from "../nn/layers.ts";
import { CHILDREN, Module } from "../nn/module.ts";
import { hash32 } from "../random.ts";
import { Attention } from "./attention.ts";
import { GatedDeltaNet } from "./gated-deltanet.ts";
import { Mlp } from "./mlp.ts";
import { ShortConv } from "./short-conv.ts";
import type { MixerType, StackConfig } from "./stack-config.ts";
import type { ForwardOptions, LayerFactory, Mixer, Norm, TokenLayout } from "./sublayer.ts";

export interface WeightOptions {
  readonly seed?: number;
  /** The weights are not trained, and the matrices are stored in this type. */
  readonly frozen?: NumberType;
}

/** The decoder, or its vision tower. */
export interface Stack {
  readonly config: StackConfig;
  readonly blocks: readonly Block[];
  readonly norm: Norm;
}

const MIXERS: Record<MixerType, new (config: StackConfig, layer: number, make: LayerFactory) => Mixer> = {
  attention: Attention,
  shortConv: ShortConv,
  deltaNet: GatedDeltaNet,
};

export class Block extends Module {
  readonly mixerNorm: Norm;
  readonly mixer: Mixer;
  readonly mlpNorm: Norm;
  readonly mlp: Mlp;
  readonly postNorms?: readonly [mixer: Norm, mlp: Norm];

  constructor(
    device: Device,
    private readonly config: StackConfig,
    private readonly layer: number,
    { seed = 0, frozen }: WeightOptions,
  ) {
    super();
    const shared = { frozen, std: config.initStd, transposed: config.names.transposed };
    const make: LayerFactory = {
      linear: (site, inputs, outputs, bias) =>
        new Linear(device, inputs, outputs, { ...shared, bias, seed: hash32(seed, layer, site) }),
      weight: (site, shape, init = normal(config.initStd, hash32(seed, layer, site))) =>
        weight(device, shape, init, { frozen: frozen && "f32" }),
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

  /** The post-norm, the scale and the dropout of a sublayer's output, where there are any. */
  #finish(sublayer: 0 | 1, output: Tensor, { dropoutKeys, dropout: rate = 0 }: ForwardOptions): Tensor {
    const normed = this.postNorms?.[sublayer].forward(output) ?? output;
    const { residualScale = 1 } = this.config;
    const scaled = residualScale === 1 ? normed : normed.mul(residualScale);
    return dropoutKeys ? dropout(scaled, rate, dropoutKeys, 2 * this.layer + sublayer) : scaled;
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
