// Gemma 3's vision tower. SigLIP is a vision transformer (ViT): the decoder's own blocks over an image's patches, with
// bidirectional attention. Its outputs are average-pooled to a few vectors, and projected to the decoder's width.

import { uploaded } from "../../autograd/create.ts";
import { inPhase } from "../../autograd/phase.ts";
import type { Tensor } from "../../autograd/tensor.ts";
import type { Device } from "../../gpu/device.ts";
import { layerWeights, stackWeights, tableWeight } from "../../hf/weight-names.ts";
import { encodeMask } from "../../kernels/attention/mask.ts";
import { Block, runBlocks, type WeightOptions } from "../../models/block.ts";
import { column } from "../../models/packing.ts";
import type { VisionConfig, VisionTower } from "../../models/vision.ts";
import { Embedding, LayerNorm, Linear, RMSNorm } from "../../nn/layers.ts";
import { Module } from "../../nn/module.ts";
import type { NamedTensor } from "../../nn/named-tensor.ts";
import { hash32 } from "../../random.ts";
import { patchesOf, patchOrder } from "./patches.ts";

export class SiglipTower extends Module implements VisionTower {
  readonly config: VisionConfig["tower"];
  /** The patch embedding. transformers has it as a convolution whose stride is its size, which is the same thing. */
  readonly patches: Linear;
  readonly positions: Embedding;
  readonly blocks: readonly Block[];
  readonly norm: LayerNorm;
  readonly projectorNorm: RMSNorm;
  readonly projector: Linear;

  constructor(
    readonly device: Device,
    readonly vision: VisionConfig,
    textWidth: number,
    { seed: modelSeed = 0, frozen }: WeightOptions,
  ) {
    super();
    const { width, layers, normEps: eps, initStd: std } = vision.tower;
    // The decoder's embeddings and head are seeded with 0, 1 and 2.
    const seed = hash32(modelSeed, 3);
    const inputs = 3 * vision.patchSize ** 2;
    this.config = vision.tower;
    this.patches = new Linear(device, inputs, width, { frozen, seed: hash32(seed, 0), std: 1 / Math.sqrt(inputs) });
    this.positions = new Embedding(device, patchOrder(vision).length, width, { frozen, seed: hash32(seed, 1), std });
    this.blocks = Array.from({ length: layers }, (_, index) => new Block(device, this.config, index, { frozen, seed }));
    this.norm = new LayerNorm(device, width, { eps, frozen });
    this.projectorNorm = new RMSNorm(device, width, { eps, frozen, offset: 1 });
    const stored = { bias: false, transposed: true };
    this.projector = new Linear(device, width, textWidth, { ...stored, frozen, seed: hash32(seed, 2), std: 0.02 });
  }

  get isTrained(): boolean {
    return this.parameters().length > 0;
  }

  patchesOf(images: readonly Uint8Array[]): Tensor {
    const [values, width] = [patchesOf(this.vision, images), 3 * this.vision.patchSize ** 2];
    return uploaded(this.device, values, [values.length / width, width]);
  }

  forward(patches: Tensor, checkpoint = false): Tensor {
    const { device, vision } = this;
    const [order, count] = [patchOrder(vision), patches.shape[0]];
    const patchesOfSameImage = (patch: number): [number, number] => {
      const first = patch - (patch % order.length);
      return [first, first + order.length];
    };
    const mask = column(device, encodeMask(count, count, patchesOfSameImage));
    const positions = Uint32Array.from({ length: count }, (_, patch) => order[patch % order.length]);
    // Even during generation there are many patches, so the kernels for prefill and decoding do not suit.
    return inPhase(undefined, () => {
      const x = this.patches.forward(patches).add(this.positions.forward(column(device, positions)));
      const states = this.norm.forward(
        runBlocks(this.blocks, x, { mask }, { checkpoint: checkpoint && this.isTrained }),
      );
      const pooled = states.reshape([-1, order.length / vision.tokens, this.config.width]).mean(1);
      return this.projector.forward(this.projectorNorm.forward(pooled));
    });
  }

  namedWeights(): NamedTensor[] {
    const [[root], { patchSize }, projector] = [this.config.names.roots, this.vision, this.projector.weight];
    const [filters, bias] = layerWeights(`${root}embeddings.patch_embedding`, this.patches);
    return [
      { ...filters, shape: [this.config.width, 3, patchSize, patchSize] },
      bias,
      tableWeight(`${root}embeddings.position_embedding`, this.positions),
      ...stackWeights(this, root),
      ...layerWeights("multi_modal_projector.mm_soft_emb_norm", this.projectorNorm),
      { name: "multi_modal_projector.mm_input_projection_weight", shape: projector.shape, pieces: [projector] },
    ];
  }
}
