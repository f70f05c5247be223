// The decoder-only transformer, for every family: a token embedding, a list of layers (block.ts), a final norm and an
// output head. It has no batch axis. Sequences are packed end to end, and the attention mask keeps them apart
// (packing.ts).

import { uploaded } from "../autograd/create.ts";
import { ropeAngles } from "../autograd/ops/attention.ts";
import { linear } from "../autograd/ops/matmul.ts";
import { concat } from "../autograd/ops/shape.ts";
import { embedding, targetLogProbs } from "../autograd/ops/vocabulary.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import { Embedding } from "../nn/layers.ts";
import { Module } from "../nn/module.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";
import { hash32 } from "../random.ts";
import { Block, createNorm, runBlocks, type Stack, type WeightOptions } from "./block.ts";
import type { ModelConfig } from "./config.ts";
import { ropeFrequencies } from "./rope.ts";
import type { RopeConfig } from "./stack-config.ts";
import type { ForwardOptions, Norm, TokenLayout } from "./sublayer.ts";

/** The decoder's input, which `packTokens` makes. All but the patches are u32. */
export type Tokens = {
  readonly ids: Tensor;
  readonly positions: Tensor;
  readonly mask: Tensor;
  /** The mask of the layers with a sliding window, if the model has any. */
  readonly localMask?: Tensor;
  /** `rows` has each token's row in the token embeddings followed by the vision tower's output. */
  readonly images?: { readonly patches: Tensor; readonly rows: Tensor };
};

/** Turns images into vectors that take the place of token embeddings. */
export interface VisionTower extends Stack {
  /** Whether its weights, or LoRA adapters on them, are trained. */
  readonly isTrained: boolean;
  /** The input of `forward`, from the pixels of some images. */
  patchesOf(images: readonly Uint8Array[]): Tensor;
  /** A vector for each placeholder of those images: [images * tokens, the decoder's width]. */
  forward(patches: Tensor, checkpoint?: boolean): Tensor;
  namedWeights(): NamedTensor[];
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
    readonly config: ModelConfig,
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
  #layout({ positions, mask, localMask = mask }: Tokens): TokenLayout {
    const { rope, local, headWidth } = this.config;
    const angles = (settings: RopeConfig): Tensor =>
      ropeAngles(positions, uploaded(this.device, ropeFrequencies(settings, headWidth), [headWidth / 2]));
    return { mask, angles: rope && angles(rope), local: local && { mask: localMask, angles: angles(local.rope) } };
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
  logProbs(states: Tensor, targets: Tensor): Tensor {
    return targetLogProbs(states, this.head.shards, targets);
  }

  /** [tokens, vocabulary]. For a few tokens only. */
  logits(states: Tensor): Tensor {
    const parts = this.head.shards.map((shard) => linear(states, shard));
    return concat(parts, -1);
  }
}
