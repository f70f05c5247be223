// The decoder-only transformer, for every family: Llama, Qwen, Gemma and GPT-2 differ only in their config. It has no
// batch axis. Rows are packed end to end into one list of tokens, and the attention mask keeps them apart.

import { checkpoint } from "../autograd/backward.ts";
import { atSite } from "../autograd/graph.ts";
import { attention, rope, ropeAngles, splitHeads } from "../autograd/ops/attention.ts";
import { writeRows } from "../autograd/ops/effects.ts";
import { dropout, gated } from "../autograd/ops/layers.ts";
import { linear } from "../autograd/ops/matmul.ts";
import { concat } from "../autograd/ops/shape.ts";
import { embedding, targetLogProbs } from "../autograd/ops/vocabulary.ts";
import type { Tensor } from "../autograd/tensor.ts";
import { hash32 } from "../data/random.ts";
import type { DecoderConfig, RopeConfig } from "../formats/model-config.ts";
import type { Device } from "../gpu/device.ts";
import type { NumberType } from "../gpu/number-types.ts";
import { Embedding, LayerNorm, Linear, RMSNorm } from "../nn/layers.ts";
import { Module } from "../nn/module.ts";
import { ropeFrequencies } from "./positions.ts";
import { column, type Tokens } from "./tokens.ts";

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
interface Places {
  readonly mask: Tensor;
  readonly angles: Tensor | undefined;
}

function normOf(device: Device, { norm, normEps: eps }: DecoderConfig, width: number, { frozen }: WeightOptions): Norm {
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
    private readonly config: DecoderConfig,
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

export class Decoder extends Module {
  readonly embedding: Embedding;
  readonly positions?: Embedding;
  readonly blocks: readonly Block[];
  readonly norm: Norm;
  /** The output head has an embedding's shape, and is the embedding itself when they are tied. */
  readonly head: Embedding;

  constructor(
    readonly device: Device,
    readonly config: DecoderConfig,
    options: WeightOptions = {},
  ) {
    super();
    const { vocabSize, width, layers, context, tied, initStd: std } = config;
    // An error in the head goes straight into the logits, so the tables keep at least 8 bits.
    const frozen = options.frozen === "int4" ? "int8" : options.frozen;
    const table = (site: number, rows: number): Embedding =>
      new Embedding(device, rows, width, { frozen, seed: hash32(options.seed ?? 0, site), std });
    this.embedding = table(0, vocabSize);
    if (!config.rope) this.positions = table(2, context);
    this.blocks = Array.from({ length: layers }, (_, index) => new Block(device, config, index, options));
    this.norm = normOf(device, config, width, options);
    this.head = tied ? this.embedding : table(1, vocabSize);
  }

  /** What the model makes of each token: [tokens, width]. */
  forward({ ids, positions, mask, localMask = mask }: Tokens, options: ForwardOptions = {}): Tensor {
    const { rope, local, headWidth, embeddingScale } = this.config;
    const anglesOf = (settings?: RopeConfig): Tensor | undefined =>
      settings && ropeAngles(positions, column(this.device, ropeFrequencies(settings, headWidth)));
    const everywhere = { mask, angles: anglesOf(rope) };
    const nearby = { mask: localMask, angles: anglesOf(local?.rope) };

    let first = embedding(this.embedding.shards, ids, this.config.paddingId);
    if (embeddingScale !== 1) first = first.mul(embeddingScale);
    if (this.positions) first = first.add(this.positions.forward(positions));
    const last = this.blocks.reduce((stream, block, index) => {
      const places = local?.layers.includes(index) ? nearby : everywhere;
      const run = (): Tensor => atSite({ layer: index }, () => block.forward(stream, places, options));
      return options.checkpoint ? checkpoint(run) : run();
    }, first);
    return this.norm.forward(last);
  }

  /** The log-probability of each token's target: [tokens]. This is how training uses the head. */
  logProbs(states: Tensor, targets: Tensor): Tensor {
    return targetLogProbs(states, this.head.shards, targets);
  }

  /** [tokens, vocabulary]. For a few tokens only. */
  logits(states: Tensor): Tensor {
    return concat(
      this.head.shards.map((shard) => linear(states, shard)),
      -1,
    );
  }
}
