// LFM2's mixer, a gated short convolution: output(C * conv(B * x)), where B, C and x are projections of the input. It
// sees only the last few tokens, so its cache does not grow with the text.

import { splitHeads } from "../autograd/ops/attention.ts";
import { causalConv } from "../autograd/ops/causal-conv.ts";
import { persistentZeros } from "../autograd/parameters.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import { constant } from "../nn/init.ts";
import type { Linear } from "../nn/layers.ts";
import { Module } from "../nn/module.ts";
import type { Segments } from "./segments.ts";
import type { StackConfig } from "./stack-config.ts";
import type { ForwardOptions, LayerFactory, Mixer, TokenLayout } from "./sublayer.ts";

/** A depthwise causal convolution, from [tokens, channels] to the same. */
export class CausalConv extends Module {
  readonly weight: Tensor;
  readonly bias?: Tensor;

  constructor(make: LayerFactory, site: number, channels: number, taps: number, bias: boolean) {
    super();
    this.weight = make.weight(site, [channels, 1, taps]);
    if (bias) this.bias = make.weight(site, [channels], constant(0));
  }

  /** In generation, `state` is what `createState` made. */
  forward(x: Tensor, layout: TokenLayout, state?: Tensor): Tensor {
    const { segments, segmentOf } = layout as Segments;
    const y = causalConv(x, this.weight, segments, segmentOf, state);
    return this.bias ? y.add(this.bias) : y;
  }

  createState(device: Device, sequences: number): Tensor {
    const [channels, , taps] = this.weight.shape;
    return persistentZeros(device, "a convolution's state", [sequences, taps - 1, channels]);
  }
}

export class ShortConv extends Module implements Mixer {
  readonly input: Linear;
  readonly conv: CausalConv;
  readonly output: Linear;

  constructor(
    config: StackConfig,
    private readonly layer: number,
    make: LayerFactory,
  ) {
    super();
    const { width, shortConv } = config as Required<StackConfig>;
    this.input = make.linear(0, width, 3 * width, shortConv.bias);
    this.conv = new CausalConv(make, 4, width, shortConv.taps, shortConv.bias);
    this.output = make.linear(1, width, width, shortConv.bias);
  }

  forward(x: Tensor, layout: TokenLayout, { cache, dropoutKeys }: ForwardOptions): Tensor {
    const parts = splitHeads(this.input.forward(x, dropoutKeys), x.shape[1], [1, 1, 1]);
    const [inputGate, outputGate, values] = parts.map((part) => part.reshape(x.shape));
    const mixed = this.conv.forward(inputGate.mul(values), layout, cache?.layers[this.layer][0]);
    return this.output.forward(outputGate.mul(mixed), dropoutKeys);
  }

  createCache(device: Device, { sequences }: { sequences: number }): Tensor[] {
    return [this.conv.createState(device, sequences)];
  }

  projections() {
    return { convInput: { linear: this.input }, convOutput: { linear: this.output } };
  }

  otherWeights() {
    return { conv: this.conv };
  }
}
