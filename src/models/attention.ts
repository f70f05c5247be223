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
  /** How many heads' worth of outputs Q, K and V each have. With a gate, each query is followed by its head's gate. */
  readonly #counts: number[];

  constructor(
    private readonly config: StackConfig,
    private readonly layer: number,
    make: LayerFactory,
  ) {
    super();
    const { width, heads, kvHeads, headWidth, bias } = config;
    this.#counts = [config.attentionGate ? 2 * heads : heads, kvHeads, kvHeads];
    this.qkv = make.linear(0, width, (this.#counts[0] + 2 * kvHeads) * headWidth, bias.qkv);
    if (config.qkNorm) this.qkNorm = [make.norm(headWidth), make.norm(headWidth)];
    this.output = make.linear(1, heads * headWidth, width, bias.output);
  }

  forward(x: Tensor, layout: TokenLayout, { cache, dropoutKeys, observe }: ForwardOptions): Tensor {
    const { local, nopeLayers, attentionScale } = this.config;
    const { mask, angles } = (local?.layers.includes(this.layer) && layout.local) || layout;
    const qkv = this.qkv.forward(x, dropoutKeys);
    let [q, k, v, gate] = this.#heads(qkv, nopeLayers?.includes(this.layer) ? undefined : angles);
    if (cache) {
      // The new keys and values join those of the earlier tokens, and the queries attend to them all.
      const [keys, values] = cache.layers[this.layer];
      writeRows(keys, cache.slots, k);
      writeRows(values, cache.slots, v);
      [k, v] = [keys, values];
    }
    const mixed = attention(q, k, v, mask, attentionScale);
    observe?.({ q, k, v, mask, mixed });
    const gated = gate ? mixed.mul(gate.sigmoid()) : mixed;
    return this.output.forward(gated.reshape([x.shape[0], -1]), dropoutKeys);
  }

  /** Q, K, V and any gate as [tokens, heads, head width], with QK-norm and RoPE applied to Q and K. */
  #heads(qkv: Tensor, angles: Tensor | undefined): Tensor[] {
    const { heads, headWidth, attentionGate } = this.config;
    // With nothing between them, one kernel both splits and rotates.
    if (angles && !this.qkNorm && !attentionGate) return rope(qkv, angles, this.#counts, 2);
    const [queries, k, v] = splitHeads(qkv, headWidth, this.#counts);
    const [q, gate] = attentionGate ? queries.reshape([-1, heads, 2 * headWidth]).split(headWidth, -1) : [queries];
    const [qNorm, kNorm] = this.qkNorm ?? [];
    const rotate = (x: Tensor): Tensor => (angles ? rope(x, angles, [x.shape[1]])[0] : x);
    return [rotate(qNorm?.forward(q) ?? q), rotate(kNorm?.forward(k) ?? k), v, ...(gate ? [gate] : [])];
  }

  /** The KV cache: a key and a value for each slot. */
  createCache(device: Device, { slots }: { slots: number }): Tensor[] {
    const shape = [slots, this.config.kvHeads, this.config.headWidth];
    return [persistentZeros(device, "a KV cache", shape), persistentZeros(device, "a KV cache", shape)];
  }

  projections() {
    const fused = this.#counts.map((count) => count * this.config.headWidth);
    return { qkv: { linear: this.qkv, fused }, output: { linear: this.output } };
  }

  otherWeights() {
    return { qNorm: this.qkNorm?.[0], kNorm: this.qkNorm?.[1] };
  }
}
