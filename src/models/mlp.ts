// A block's feed-forward part. Plain, it is down(activation(up(x))). Gated, it is down(activation(gate(x)) * up(x)),
// which with SiLU is SwiGLU and with GELU is GeGLU (Shazeer, 2020).

import { gated } from "../autograd/ops/layers.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Linear } from "../nn/layers.ts";
import { Module } from "../nn/module.ts";
import type { StackConfig } from "./stack-config.ts";
import type { ForwardOptions, LayerFactory, Sublayer } from "./sublayer.ts";

export class Mlp extends Module implements Sublayer {
  /** If the MLP is gated, this one matrix holds the gate projection and then the up projection. */
  readonly up: Linear;
  readonly down: Linear;

  constructor(
    private readonly config: StackConfig,
    make: LayerFactory,
  ) {
    super();
    const { width, hidden, gatedMlp, bias } = config;
    this.up = make.linear(2, width, gatedMlp ? 2 * hidden : hidden, bias.mlp);
    this.down = make.linear(3, hidden, width, bias.mlp);
  }

  forward(x: Tensor, { dropoutKeys }: ForwardOptions): Tensor {
    const { gatedMlp, activation } = this.config;
    const up = this.up.forward(x, dropoutKeys);
    const activated = gatedMlp ? gated(up, activation) : up[activation]();
    return this.down.forward(activated, dropoutKeys);
  }

  projections() {
    const { gatedMlp, hidden } = this.config;
    return { up: { linear: this.up, fused: gatedMlp ? [hidden, hidden] : undefined }, down: { linear: this.down } };
  }
}
