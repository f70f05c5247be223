// What the two halves of a block have to provide: the mixer (attention.ts) and the feed-forward MLP (mlp.ts).

import type { Shape } from "../autograd/graph.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import type { Init } from "../nn/init.ts";
import type { LayerNorm, Linear, RMSNorm } from "../nn/layers.ts";
import type { Module } from "../nn/module.ts";
import type { Segments } from "./segments.ts";

export type Norm = RMSNorm | LayerNorm;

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

/** How the tokens relate to one another: the attention mask, and RoPE's angles and segments if the model has them. */
export interface TokenLayout extends Partial<Segments> {
  readonly mask: Tensor;
  readonly angles?: Tensor;
  /** The same, for the layers with a sliding window. */
  readonly local?: TokenLayout;
}

/** A mixer or an MLP. It lists its weights by role, and a family's `names.block` says what files call each role. */
export interface Sublayer extends Module {
  /** `fused` has the output widths of the projections that one matrix holds side by side. */
  projections(): Record<string, { linear: Linear; fused?: readonly number[] }>;
  otherWeights?(): Record<string, { weight: Tensor; bias?: Tensor } | Tensor | undefined>;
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
  /** A small weight, which stays in f32. By default it starts as the matrices do. */
  weight(site: number, shape: Shape, init?: Init): Tensor;
}
