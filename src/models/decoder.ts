// The decoder-only transformer, for every family: Llama, Qwen, Gemma and GPT-2 differ only in their config. It has no
// batch axis. Rows are packed end to end into one list of tokens, and the attention mask keeps them apart.

import { ropeAngles } from "../autograd/ops/attention.ts";
import { linear } from "../autograd/ops/matmul.ts";
import { concat } from "../autograd/ops/shape.ts";
import { embedding, targetLogProbs } from "../autograd/ops/vocabulary.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import type { NumberType } from "../gpu/number-types.ts";
import { Embedding } from "../nn/layers.ts";
import { Module } from "../nn/module.ts";
import { hash32 } from "../random.ts";
import { Tower } from "../vision/model/tower.ts";
import { Block, type ForwardOptions, type Norm, normOf, runBlocks, type WeightOptions } from "./block.ts";
import type { ModelConfig, RopeConfig } from "./config.ts";
import { column, type Tokens } from "./packing.ts";
import { ropeFrequencies } from "./positions.ts";

export interface DecoderOptions extends WeightOptions {
  /** As `frozen`, for the image tower. */
  readonly frozenTower?: NumberType;
}

export class Decoder extends Module {
  readonly embedding: Embedding;
  readonly positions?: Embedding;
  readonly blocks: readonly Block[];
  readonly norm: Norm;
  /** The output head has an embedding's shape, and is the embedding itself when they are tied. */
  readonly head: Embedding;
  readonly tower?: Tower;

  constructor(
    readonly device: Device,
    readonly config: ModelConfig,
    options: DecoderOptions = {},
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
    if (config.vision)
      this.tower = new Tower(device, config.vision, config, { ...options, frozen: options.frozenTower });
  }

  /** What the model makes of each token: [tokens, width]. */
  forward({ ids, positions, mask, localMask = mask, images }: Tokens, options: ForwardOptions = {}): Tensor {
    const { rope, local, headWidth, embeddingScale } = this.config;
    const anglesOf = (settings?: RopeConfig): Tensor | undefined =>
      settings && ropeAngles(positions, column(this.device, ropeFrequencies(settings, headWidth)));
    const everywhere = { mask, angles: anglesOf(rope) };
    const nearby = { mask: localMask, angles: anglesOf(local?.rope) };

    let first = embedding(this.embedding.shards, ids, this.config.paddingId);
    if (embeddingScale !== 1) first = first.mul(embeddingScale);
    if (this.positions) first = first.add(this.positions.forward(positions));
    if (images && this.tower)
      first = embedding([concat([first, this.tower.forward(images.patches, options.checkpoint)])], images.picks);
    const last = runBlocks(
      this.blocks,
      first,
      (layer) => (local?.layers.includes(layer) ? nearby : everywhere),
      options,
    );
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
