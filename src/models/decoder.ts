// The decoder-only transformer. It has no batch axis: rows are packed end to end into one list of tokens, and the
// attention mask keeps them apart.

import { checkpoint } from "../autograd/backward.ts";
import { uploaded } from "../autograd/create.ts";
import { attention, rope, ropeAngles } from "../autograd/ops/attention.ts";
import { writeRows } from "../autograd/ops/effects.ts";
import { dropout, gated } from "../autograd/ops/layers.ts";
import { linear } from "../autograd/ops/matmul.ts";
import { concat } from "../autograd/ops/shape.ts";
import { targetLogProbs } from "../autograd/ops/vocabulary.ts";
import type { Tensor } from "../autograd/tensor.ts";
import { hash32 } from "../data/random.ts";
import type { DecoderConfig } from "../formats/model-config.ts";
import type { Device } from "../gpu/device.ts";
import { Embedding, Linear, RMSNorm } from "../nn/layers.ts";
import { Module } from "../nn/module.ts";
import { ropeFrequencies } from "./positions.ts";

/** All are u32. The mask comes from `encodeMask`, and the others are [tokens]. */
export type Tokens = { readonly ids: Tensor; readonly positions: Tensor; readonly mask: Tensor };

export interface ForwardOptions {
  /** Dropout on what each attention and MLP adds to the stream. `keys` has one key for each token. */
  readonly dropout?: { readonly rate: number; readonly keys: Tensor };
  /** Computes each block again in backward, instead of keeping its activations. */
  readonly checkpoint?: boolean;
  /** Each layer's keys and values by position. The tokens are added to them, and the mask refers to them. */
  readonly cache?: readonly (readonly [keys: Tensor, values: Tensor])[];
}

export class Block extends Module {
  readonly attentionNorm: RMSNorm;
  /** Q, K and V in one matrix, and the gate and up in another: one wide matmul is faster than several. */
  readonly qkv: Linear;
  readonly output: Linear;
  readonly mlpNorm: RMSNorm;
  readonly gateUp: Linear;
  readonly down: Linear;

  constructor(
    device: Device,
    private readonly config: DecoderConfig,
    private readonly index: number,
    seed: number,
  ) {
    super();
    const { width, heads, kvHeads, headWidth, hidden, normEps: eps, attentionBias, mlpBias, initStd: std } = config;
    const init = (site: number, bias: boolean) => ({ seed: hash32(seed, index, site), std, bias });
    this.attentionNorm = new RMSNorm(device, width, { eps });
    this.qkv = new Linear(device, width, (heads + 2 * kvHeads) * headWidth, init(0, attentionBias));
    this.output = new Linear(device, heads * headWidth, width, init(1, attentionBias));
    this.mlpNorm = new RMSNorm(device, width, { eps });
    this.gateUp = new Linear(device, width, 2 * hidden, init(2, mlpBias));
    this.down = new Linear(device, hidden, width, init(3, mlpBias));
  }

  /** From [tokens, width] to the same. */
  forward(stream: Tensor, tokens: Tokens, angles: Tensor, options: ForwardOptions): Tensor {
    const drop = (x: Tensor, site: number): Tensor =>
      options.dropout ? dropout(x, options.dropout.rate, options.dropout.keys, 2 * this.index + site) : x;
    const x = stream.add(drop(this.attend(this.attentionNorm.forward(stream), tokens, angles, options), 0));
    const hidden = gated(this.gateUp.forward(this.mlpNorm.forward(x)), this.config.activation);
    return x.add(drop(this.down.forward(hidden), 1));
  }

  private attend(x: Tensor, { positions, mask }: Tokens, angles: Tensor, { cache }: ForwardOptions): Tensor {
    const { heads, kvHeads } = this.config;
    const [q, ...fresh] = rope(this.qkv.forward(x), angles, [heads, kvHeads, kvHeads], 2);
    const past = cache?.[this.index];
    for (const [which, table] of past?.entries() ?? []) writeRows(table, positions, fresh[which]);
    const [k, v] = past ?? fresh;
    return this.output.forward(attention(q, k, v, mask).reshape([x.shape[0], -1]));
  }
}

export class Decoder extends Module {
  readonly embedding: Embedding;
  readonly blocks: readonly Block[];
  readonly norm: RMSNorm;
  /** The output head has an embedding's shape, and is the embedding itself when they are tied. */
  readonly head: Embedding;

  constructor(
    readonly device: Device,
    readonly config: DecoderConfig,
    seed = 0,
  ) {
    super();
    const { vocabSize, width, layers, normEps: eps, tied, initStd: std } = config;
    const table = (site: number) => new Embedding(device, vocabSize, width, { seed: hash32(seed, site), std });
    this.embedding = table(0);
    this.blocks = Array.from({ length: layers }, (_, index) => new Block(device, config, index, seed));
    this.norm = new RMSNorm(device, width, { eps });
    this.head = tied ? this.embedding : table(1);
  }

  /** What the model makes of each token: [tokens, width]. */
  forward(tokens: Tokens, options: ForwardOptions = {}): Tensor {
    const frequencies = ropeFrequencies(this.config.rope, this.config.headWidth);
    const angles = ropeAngles(tokens.positions, uploaded(this.device, frequencies, [frequencies.length]));
    const last = this.blocks.reduce((stream, block) => {
      const run = (): Tensor => block.forward(stream, tokens, angles, options);
      return options.checkpoint ? checkpoint(run) : run();
    }, this.embedding.forward(tokens.ids));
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
