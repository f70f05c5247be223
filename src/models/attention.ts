// Self-attention as a block's mixer. With fewer key and value heads than query heads it is grouped-query attention
// (GQA), which shrinks the KV cache. The mask alone makes it causal, or gives it a sliding window.

import { attention, rope, splitHeads } from "../autograd/ops/attention.ts";
import { writeRows } from "../autograd/ops/effects.ts";
import { persistentZeros } from "../autograd/parameters.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import type { Linear } from "../nn/layers.ts";
import { Module } from "../nn/module.ts";
import type { StackConfig } from "./stack-config.ts";
import type { ForwardOptions, LayerFactory, Mixer, Norm, TokenLayout } from "./sublayer.ts";

export class Attention extends Module implements Mixer {
  /** The projections to Q, K and V in one matrix: one wide matmul is faster than three. */
  readonly qkv: Linear;
  /** QK-norm: each head's query and key are normalized, which keeps the attention logits from growing in training. */
  readonly qkNorm?: readonly [q: Norm, k: Norm];
  readonly output: Linear;

  constructor(
    private readonly config: StackConfig,
    private readonly layer: number,
    make: LayerFactory,
  ) {
    super();
    const { width, heads, kvHeads, headWidth, bias } = config;
    this.qkv = make.linear(0, width, (heads + 2 * kvHeads) * headWidth, bias.qkv);
    if (config.qkNorm) this.qkNorm = [make.norm(headWidth), make.norm(headWidth)];
    this.output = make.linear(1, heads * headWidth, width, bias.output);
  }

  forward(x: Tensor, layout: TokenLayout, { cache, dropoutKeys, observe }: ForwardOptions): Tensor {
    const { local, attentionScale } = this.config;
    const { mask, angles } = (local?.layers.includes(this.layer) && layout.local) || layout;
    let [q, k, v] = this.#heads(this.qkv.forward(x, dropoutKeys), angles);
    if (cache) {
      // The new keys and values join those of the earlier tokens, and the queries attend to them all.
      const [keys, values] = cache.layers[this.layer];
      writeRows(keys, cache.slots, k);
      writeRows(values, cache.slots, v);
      [k, v] = [keys, values];
    }
    const mixed = attention(q, k, v, mask, attentionScale);
    observe?.({ q, k, v, mask, mixed });
    return this.output.forward(mixed.reshape([x.shape[0], -1]), dropoutKeys);
  }

  /** Q, K and V as [tokens, heads, head width], with QK-norm and RoPE applied to Q and K. */
  #heads(qkv: Tensor, angles: Tensor | undefined): Tensor[] {
    const { heads, kvHeads, headWidth } = this.config;
    const counts = [heads, kvHeads, kvHeads];
    // With no norm between them, one kernel both splits and rotates.
    if (!this.qkNorm) return angles ? rope(qkv, angles, counts, 2) : splitHeads(qkv, headWidth, counts);
    const [q, k, v] = splitHeads(qkv, headWidth, counts);
    const [qNorm, kNorm] = this.qkNorm;
    const rotate = (x: Tensor): Tensor => (angles ? rope(x, angles, [x.shape[1]])[0] : x);
    return [rotate(qNorm.forward(q)), rotate(kNorm.forward(k)), v];
  }

  /** The KV cache: a key and a value for each slot. */
  createCache(device: Device, { slots }: { slots: number }): Tensor[] {
    const shape = [slots, this.config.kvHeads, this.config.headWidth];
    return [persistentZeros(device, "a KV cache", shape), persistentZeros(device, "a KV cache", shape)];
  }

  projections() {
    const { heads, kvHeads, headWidth } = this.config;
    const fused = [heads, kvHeads, kvHeads].map((count) => count * headWidth);
    return { qkv: { linear: this.qkv, fused }, output: { linear: this.output } };
  }

  otherWeights() {
    return { qNorm: this.qkNorm?.[0], kNorm: this.qkNorm?.[1] };
  }
}
