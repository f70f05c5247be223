// The decoder-only transformer, for every family: a token embedding, a list of layers (block.ts), a final norm and an
// output head. It has no batch axis. Sequences are packed end to end, and the attention mask keeps them apart
// (packing.ts).

import { linear } from "../autograd/ops/matmul.ts";
import { concat } from "../autograd/ops/shape.ts";
import { embedding, targetLogProbs } from "../autograd/ops/vocabulary.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import { Embedding } from "../nn/layers.ts";
import { withoutAdapters } from "../nn/lora.ts";
import { Module } from "../nn/module.ts";
import { hash32 } from "../random.ts";
import { Block, createNorm, runBlocks, type WeightOptions } from "./block.ts";
import type { ModelConfig } from "./config.ts";
import { type Packed, type PackOptions, packRows, type RowToPack, sumByAnswer, type Tokens } from "./packing.ts";
import { anglesAt } from "./rope.ts";
import type { RopeConfig } from "./stack-config.ts";
import type { ForwardOptions, Norm, TokenLayout } from "./sublayer.ts";
import type { VisionTower } from "./vision.ts";

export interface LogProbOptions extends Pick<ForwardOptions, "checkpoint" | "dropout"> {
  /** Divides the logits, as in sampling. */
  readonly temperature?: number;
}

export interface DecoderOptions extends WeightOptions {
  /** For a model that reads images. It is called last, so that the tower's parameters lie after the decoder's. */
  readonly createTower?: () => VisionTower;
}

export class Decoder extends Module {
  readonly embedding: Embedding;
  /** Learned position embeddings, for a model without RoPE. */
  readonly positions?: Embedding;
  readonly blocks: readonly Block[];
  readonly norm: Norm;
  /** The output head has an embedding's shape, and is the embedding itself when they are tied. */
  readonly head: Embedding;
  readonly tower?: VisionTower;

  constructor(
    readonly device: Device,
    public config: ModelConfig,
    options: DecoderOptions = {},
  ) {
    super();
    const { vocabSize, width, layers, context, tied, initStd: std } = config;
    // Quantization error in the head goes straight into the logits, so embeddings keep at least 8 bits.
    const frozen = options.frozen === "int4" ? "int8" : options.frozen;
    const table = (site: number, rows: number): Embedding =>
      new Embedding(device, rows, width, { frozen, seed: hash32(options.seed ?? 0, site), std });
    this.embedding = table(0, vocabSize);
    if (!config.rope) this.positions = table(2, context);
    this.blocks = Array.from({ length: layers }, (_, layer) => new Block(device, config, layer, options));
    this.norm = createNorm(device, config, width, options.frozen);
    this.head = tied ? this.embedding : table(1, vocabSize);
    this.tower = options.createTower?.();
  }

  /** Each token's last hidden state: [tokens, width]. */
  forward(tokens: Tokens, options: ForwardOptions = {}): Tensor {
    const layout = this.#layout(tokens);
    const x = this.#embed(tokens, options);
    return this.norm.forward(runBlocks(this.blocks, x, layout, options));
  }

  /** RoPE's angles are computed once, for all layers. */
  #layout({ positions, mask, localMask = mask, segments, segmentOf }: Tokens): TokenLayout {
    const { rope, local, headWidth } = this.config;
    const angles = (settings: RopeConfig): Tensor => anglesAt(positions, settings, headWidth);
    return {
      mask,
      segments,
      segmentOf,
      angles: rope && angles(rope),
      local: local && { mask: localMask, angles: angles(local.rope) },
    };
  }

  #embed({ ids, positions, images }: Tokens, { checkpoint }: ForwardOptions): Tensor {
    const { paddingId, embeddingScale } = this.config;
    let x = embedding(this.embedding.shards, ids, paddingId);
    if (embeddingScale !== 1) x = x.mul(embeddingScale);
    if (this.positions) x = x.add(this.positions.forward(positions));
    if (!images || !this.tower) return x;
    // The tower's vectors replace the embeddings of the images' placeholder tokens. `embedding` gathers rows.
    return embedding([concat([x, this.tower.forward(images.patches, checkpoint)])], images.rows);
  }

  /** The log-probability of each token's target: [tokens]. It never holds all the logits at once. */
  targetLogProbs(states: Tensor, targets: Tensor): Tensor {
    return targetLogProbs(this.#headInput(states), this.head.shards, targets);
  }

  /** [tokens, vocabulary]. For a few tokens only. */
  logits(states: Tensor): Tensor {
    const input = this.#headInput(states);
    const parts = this.head.shards.map((shard) => linear(input, shard));
    return concat(parts, -1);
  }

  /** The head is linear, so dividing its input divides the logits. */
  #headInput(states: Tensor): Tensor {
    const { logitDivisor = 1 } = this.config;
    return logitDivisor === 1 ? states : states.div(logitDivisor);
  }

  // The tasks on prompts and answers are written on the rest, which users' tasks have too.

  pack(rows: readonly RowToPack[], options?: PackOptions): Packed {
    return packRows(this, rows, options);
  }

  /** The last hidden state from which each target is predicted: [targets, width]. */
  hiddenStates(batch: Packed, options: ForwardOptions = {}): Tensor {
    return embedding([this.forward(batch.tokens, { ...options, dropoutKeys: batch.dropoutKeys })], batch.predictors);
  }

  /** [targets], with 0 for padding. The head, which is the widest layer, runs only where there is a target. */
  logProbs(batch: Packed, { temperature = 1, ...options }: LogProbOptions = {}): Tensor {
    const states = this.hiddenStates(batch, options);
    return this.targetLogProbs(temperature === 1 ? states : states.div(temperature), batch.targets).mul(batch.mask);
  }

  /** Each answer's log-probability, which is the sum of its tokens': [answers]. */
  answerLogProbs(batch: Packed, options?: LogProbOptions): Tensor {
    return sumByAnswer(batch, this.logProbs(batch, options));
  }

  /** Traces the base model: with no LoRA adapter, and so no gradient. */
  withoutAdapter<T>(trace: () => T): T {
    return withoutAdapters(trace);
  }
}
