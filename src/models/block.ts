// One transformer block, for every family and for the image tower: they differ only in their config.

import { checkpoint } from "../autograd/backward.ts";
import { atSite } from "../autograd/graph.ts";
import { attention, rope, splitHeads } from "../autograd/ops/attention.ts";
import { writeRows } from "../autograd/ops/effects.ts";
import { dropout, gated } from "../autograd/ops/layers.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import type { NumberType } from "../gpu/number-types.ts";
import { LayerNorm, Linear, RMSNorm } from "../nn/layers.ts";
import { Module } from "../nn/module.ts";
import { hash32 } from "../random.ts";
import type { StackConfig } from "./config.ts";

export type Norm = RMSNorm | LayerNorm;

export interface WeightOptions {
  readonly seed?: number;
  /** The weights are not trained, and the matrices are stored in this type. */
  readonly frozen?: NumberType;
}

export interface ForwardOptions {
  /** One key for each token. Without them nothing is dropped, in the blocks or in their adapters. */
  readonly dropoutKeys?: Tensor;
  /** The rate of dropout on what each attention and MLP adds to the stream. */
  readonly dropout?: number;
  /** Computes each block again in backward, instead of keeping its activations. */
  readonly checkpoint?: boolean;
  /** Each layer's keys and values so far. The tokens are written to `slots`, and the masks refer to those. */
  readonly cache?: { readonly layers: readonly (readonly [keys: Tensor, values: Tensor])[]; readonly slots: Tensor };
  /** Is shown what goes into each layer's attention, and what comes out. */
  observe?(attention: Record<"q" | "k" | "v" | "mask" | "mixed", Tensor>): void;
}

/** What a block knows of where its tokens are. */
export interface Places {
  readonly mask: Tensor;
  readonly angles: Tensor | undefined;
}

export function normOf(
  device: Device,
  { norm, normEps: eps }: StackConfig,
  width: number,
  { frozen }: WeightOptions,
): Norm {
  if (norm === "layer") return new LayerNorm(device, width, { eps, frozen });
  return new RMSNorm(device, width, { eps, frozen, offset: norm === "rmsFromZero" ? 1 : 0 });
}

export class Block extends Module {
  readonly attentionNorm: Norm;
  /** Q, K and V in one matrix, and the MLP's gate and up in another: one wide matmul is faster than several. */
  readonly qkv: Linear;
  readonly headNorms?: readonly [queries: Norm, keys: Norm];
  readonly output: Linear;
  readonly mlpNorm: Norm;
  readonly up: Linear;
  readonly down: Linear;
  readonly outputNorms?: readonly [attention: Norm, mlp: Norm];

  constructor(
    device: Device,
    private readonly config: StackConfig,
    private readonly index: number,
    options: WeightOptions,
  ) {
    super();
    const { width, heads, kvHeads, headWidth, hidden, bias, initStd: std } = config;
    const norm = (size: number): Norm => normOf(device, config, size, options);
    const layer = (site: number, inputs: number, outputs: number, bias: boolean): Linear => {
      const seed = hash32(options.seed ?? 0, index, site);
      return new Linear(device, inputs, outputs, { ...options, seed, std, bias, transposed: config.naming === "gpt2" });
    };
    this.attentionNorm = norm(width);
    this.qkv = layer(0, width, (heads + 2 * kvHeads) * headWidth, bias.qkv);
    if (config.headNorms) this.headNorms = [norm(headWidth), norm(headWidth)];
    this.output = layer(1, heads * headWidth, width, bias.output);
    this.mlpNorm = norm(width);
    this.up = layer(2, width, config.gatedMlp ? 2 * hidden : hidden, bias.mlp);
    this.down = layer(3, hidden, width, bias.mlp);
    if (config.outputNorms) this.outputNorms = [norm(width), norm(width)];
  }

  /** From [tokens, width] to the same. */
  forward(stream: Tensor, places: Places, options: ForwardOptions): Tensor {
    const { dropoutKeys: keys, dropout: rate = 0 } = options;
    const join = (x: Tensor, branch: Tensor, site: number): Tensor => {
      const normed = this.outputNorms?.[site].forward(branch) ?? branch;
      return x.add(keys ? dropout(normed, rate, keys, 2 * this.index + site) : normed);
    };
    const x = join(stream, this.attend(this.attentionNorm.forward(stream), places, options), 0);
    const wide = this.up.forward(this.mlpNorm.forward(x), keys);
    const { gatedMlp, activation } = this.config;
    return join(x, this.down.forward(gatedMlp ? gated(wide, activation) : wide[activation](), keys), 1);
  }

  private attend(x: Tensor, { mask, angles }: Places, { cache, dropoutKeys, observe }: ForwardOptions): Tensor {
    const [q, ...fresh] = this.headsOf(this.qkv.forward(x, dropoutKeys), angles);
    const past = cache?.layers[this.index];
    for (const [which, table] of past?.entries() ?? []) writeRows(table, cache?.slots as Tensor, fresh[which]);
    const [k, v] = past ?? fresh;
    const mixed = attention(q, k, v, mask, this.config.attentionScale);
    observe?.({ q, k, v, mask, mixed });
    return this.output.forward(mixed.reshape([x.shape[0], -1]), dropoutKeys);
  }

  /** Q, K and V as [tokens, heads, head width]. Where no norm comes between, one kernel splits and turns them. */
  private headsOf(qkv: Tensor, angles: Tensor | undefined): Tensor[] {
    const { heads, kvHeads, headWidth } = this.config;
    const counts = [heads, kvHeads, kvHeads];
    if (angles && !this.headNorms) return rope(qkv, angles, counts, 2);
    return splitHeads(qkv, headWidth, counts).map((part, which) => {
      const norm = this.headNorms?.[which];
      return norm && angles ? rope(norm.forward(part), angles, [counts[which]])[0] : part;
    });
  }
}

/** Passes [tokens, width] through the blocks in turn. */
export function runBlocks(
  blocks: readonly Block[],
  first: Tensor,
  placesOf: (layer: number) => Places,
  options: ForwardOptions,
): Tensor {
  return blocks.reduce((stream, block, layer) => {
    const run = (): Tensor => atSite({ layer }, () => block.forward(stream, placesOf(layer), options));
    return options.checkpoint ? checkpoint(run) : run();
  }, first);
}
