// Gated DeltaNet (Yang et al., 2024), the mixer of most of Qwen3.5's layers. Q, K and V take a short convolution,
// and then the gated delta rule (kernels/delta-rule.ts) takes attention's place. Its cache does not grow with the text.

import { full } from "../autograd/create.ts";
import { cachedDeltaRule, gatedDeltaRule } from "../autograd/ops/delta-rule.ts";
import { writeRows } from "../autograd/ops/effects.ts";
import { rmsNorm } from "../autograd/ops/layers.ts";
import { concat } from "../autograd/ops/shape.ts";
import { persistentZeros } from "../autograd/parameters.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import { constant } from "../nn/init.ts";
import type { Linear } from "../nn/layers.ts";
import { Module } from "../nn/module.ts";
import type { Segments } from "./segments.ts";
import { CausalConv } from "./short-conv.ts";
import type { DeltaNetConfig, StackConfig } from "./stack-config.ts";
import type { ForwardOptions, LayerFactory, Mixer, TokenLayout } from "./sublayer.ts";

export class GatedDeltaNet extends Module implements Mixer {
  readonly qkv: Linear;
  readonly conv: CausalConv;
  /** Gives two numbers a head: b for beta, which is how strongly a token writes, and a for the decay. */
  readonly ba: Linear;
  /** As in Mamba-2, the decay is exp(-A * softplus(a + dtBias)), and A is stored as its logarithm. */
  readonly logA: Tensor;
  readonly dtBias: Tensor;
  readonly normGain: Tensor;
  readonly outputGate: Linear;
  readonly output: Linear;
  readonly #sizes: DeltaNetConfig;

  constructor(
    private readonly config: StackConfig,
    private readonly layer: number,
    make: LayerFactory,
  ) {
    super();
    this.#sizes = config.deltaNet as DeltaNetConfig;
    const { keyHeads, heads, keyWidth, valueWidth, taps } = this.#sizes;
    const channels = 2 * keyHeads * keyWidth + heads * valueWidth;
    this.qkv = make.linear(0, config.width, channels, false);
    this.conv = new CausalConv(make, 4, channels, taps, false);
    this.ba = make.linear(5, config.width, 2 * heads, false);
    // A is spread evenly between 0 and 16, so the heads forget at different rates.
    const logRates = Float32Array.from({ length: heads }, (_, head) => Math.log((16 * (head + 0.5)) / heads));
    this.logA = make.weight(0, [heads], (count, start) => logRates.slice(start, start + count));
    this.dtBias = make.weight(0, [heads], constant(1));
    this.normGain = make.weight(0, [valueWidth], constant(1));
    this.outputGate = make.linear(6, config.width, heads * valueWidth, false);
    this.output = make.linear(1, heads * valueWidth, config.width, false);
  }

  forward(x: Tensor, layout: TokenLayout, { cache, dropoutKeys }: ForwardOptions): Tensor {
    const { keyHeads, heads, keyWidth, valueWidth } = this.#sizes;
    const [tokens] = x.shape;
    const [convState, state] = cache?.layers[this.layer] ?? [];
    const convolved = this.conv.forward(this.qkv.forward(x, dropoutKeys), layout, convState);
    const [queriesAndKeys, values] = convolved[this.config.activation]().split(
      [2 * keyHeads * keyWidth, heads * valueWidth],
      1,
    );
    const qk = l2Norm(queriesAndKeys.reshape([tokens, 2, keyHeads, keyWidth]));
    const v = values.reshape([tokens, heads, valueWidth]);

    const [b, a] = this.ba.forward(x, dropoutKeys).split(heads, 1);
    // -softplus(y) is logSigmoid(-y).
    const logAlpha = a.add(this.dtBias).neg().logSigmoid().mul(this.logA.exp());
    const gates = concat([logAlpha.unsqueeze(2), b.logSigmoid().unsqueeze(2)], 2);

    const { segments } = layout as Segments;
    const [mixed, finals] = state
      ? cachedDeltaRule(qk, v, gates, segments, state)
      : [gatedDeltaRule(qk, v, gates, segments)];
    if (state) writeRows(state, segments.slice(3, 4, 1), finals);
    // Queries should be scaled by 1 / sqrt(keyWidth). The norm would undo that but for its epsilon, so we scale that.
    const normed = rmsNorm(mixed, this.normGain, this.config.normEps * keyWidth).reshape([tokens, -1]);
    return this.output.forward(normed.mul(this.outputGate.forward(x, dropoutKeys).silu()), dropoutKeys);
  }

  createCache(device: Device, { sequences }: { sequences: number }): Tensor[] {
    const { heads, keyWidth, valueWidth } = this.#sizes;
    const state = persistentZeros(device, "a recurrent state", [sequences, heads, valueWidth, keyWidth]);
    return [this.conv.createState(device, sequences), state];
  }

  projections() {
    return {
      deltaQkv: { linear: this.qkv },
      deltaBa: { linear: this.ba, fused: [this.#sizes.heads, this.#sizes.heads] },
      deltaGate: { linear: this.outputGate },
      deltaOutput: { linear: this.output },
    };
  }

  otherWeights() {
    return { conv: this.conv, logA: this.logA, dtBias: this.dtBias, deltaNorm: { weight: this.normGain } };
  }
}

/** x / sqrt(sum(x²) + 1e-6). With keys of unit length, a write can never make the state grow without bound. */
function l2Norm(x: Tensor): Tensor {
  const width = x.shape[x.shape.length - 1];
  return rmsNorm(x, full(x.device, [width], 1 / Math.sqrt(width)), 1e-6 / width);
}
