// Gemma 3's eye. SigLIP is a transformer over the patches of a picture, made of the decoder's own blocks, in which every
// patch sees every other. Its outputs are averaged down to a few vectors and projected to the width of the text.

import { inPhase } from "../../autograd/phase.ts";
import type { Tensor } from "../../autograd/tensor.ts";
import type { Device } from "../../gpu/device.ts";
import { encodeMask } from "../../kernels/attention/mask.ts";
import { Block, runBlocks, type WeightOptions } from "../../models/block.ts";
import type { DecoderConfig } from "../../models/config.ts";
import { column } from "../../models/packing.ts";
import type { VisionConfig } from "../../models/vision.ts";
import { Embedding, LayerNorm, Linear, RMSNorm } from "../../nn/layers.ts";
import { Module } from "../../nn/module.ts";
import { hash32 } from "../../random.ts";
import { patchOrder } from "./patches.ts";

export class Tower extends Module {
  readonly config: VisionConfig["tower"];
  readonly patches: Linear;
  readonly positions: Embedding;
  readonly blocks: readonly Block[];
  readonly norm: LayerNorm;
  readonly projectorNorm: RMSNorm;
  readonly projector: Linear;

  constructor(
    readonly device: Device,
    readonly vision: VisionConfig,
    text: Pick<DecoderConfig, "width">,
    { seed: first = 0, frozen }: WeightOptions,
  ) {
    super();
    const { width, layers, normEps: eps, initStd: std } = vision.tower;
    // The decoder's own tables have the sites below this.
    const seed = hash32(first, 3);
    const inputs = 3 * vision.patchSize ** 2;
    this.config = vision.tower;
    this.patches = new Linear(device, inputs, width, { frozen, seed: hash32(seed, 0), std: 1 / Math.sqrt(inputs) });
    this.positions = new Embedding(device, patchOrder(vision).length, width, { frozen, seed: hash32(seed, 1), std });
    this.blocks = Array.from({ length: layers }, (_, index) => new Block(device, this.config, index, { frozen, seed }));
    this.norm = new LayerNorm(device, width, { eps, frozen });
    this.projectorNorm = new RMSNorm(device, width, { eps, frozen, offset: 1 });
    const stored = { bias: false, transposed: true };
    this.projector = new Linear(device, width, text.width, { ...stored, frozen, seed: hash32(seed, 2), std: 0.02 });
  }

  /** Its own weights, or adapters on them. */
  get isTrained(): boolean {
    return this.parameters().length > 0;
  }

  /** From what `patchesOf` gives to [images * vision.tokens, the text's width]. */
  forward(patches: Tensor, checkpoint = false): Tensor {
    const { device, vision } = this;
    const [order, count] = [patchOrder(vision), patches.shape[0]];
    const imageOf = (patch: number): number => patch - (patch % order.length);
    const mask = column(
      device,
      encodeMask(count, count, (patch) => [imageOf(patch), imageOf(patch) + order.length]),
    );
    const places = Uint32Array.from({ length: count }, (_, patch) => order[patch % order.length]);
    // There are many patches, even while text is written a token at a time.
    return inPhase(undefined, () => {
      const first = this.patches.forward(patches).add(this.positions.forward(column(device, places)));
      const last = runBlocks(this.blocks, first, () => ({ mask, angles: undefined }), {
        checkpoint: checkpoint && this.isTrained,
      });
      const pooled = this.norm
        .forward(last)
        .reshape([-1, order.length / vision.tokens, this.config.width])
        .mean(1);
      return this.projector.forward(this.projectorNorm.forward(pooled));
    });
  }
}
