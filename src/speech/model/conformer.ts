// The FastConformer encoder. Convolutions first shorten the sound eightfold. Each block then mixes frames twice:
// attention reaches across the clip, and a convolution looks at the neighbours.

import { checkpoint } from "../../autograd/backward.ts";
import { uploaded } from "../../autograd/create.ts";
import { atSite, sizeOf } from "../../autograd/graph.ts";
import { map } from "../../autograd/ops/broadcast.ts";
import { sumOverRanks } from "../../autograd/ops/collectives.ts";
import { accumulate } from "../../autograd/ops/effects.ts";
import { dropout, glu } from "../../autograd/ops/layers.ts";
import { concat } from "../../autograd/ops/shape.ts";
import { frozen, parameter, zeroParameter } from "../../autograd/parameters.ts";
import type { Tensor } from "../../autograd/tensor.ts";
import type { Device } from "../../gpu/device.ts";
import { constant, nextSeed, uniform } from "../../nn/init.ts";
import { LayerNorm, Linear } from "../../nn/layers.ts";
import { Module } from "../../nn/module.ts";
import { batchNorm } from "../ops/batch-norm.ts";
import { depthwiseConvolution } from "../ops/convolution.ts";
import { relativeAttention } from "../ops/relative-attention.ts";
import type { SpeechConfig } from "./config.ts";
import { afterStages, type Sound } from "./input.ts";

/** How far one micro-batch moves the running statistics, as in PyTorch. */
const MOMENTUM = 0.1;

export interface EncodeOptions {
  /** Set in training, where batch norm uses the batch's own statistics. */
  readonly training?: {
    /** One for each clip. */
    readonly dropoutKeys: Tensor;
    /** 0 for a rank's filler, which must not move the running statistics, and otherwise 1. */
    readonly real: Tensor;
  };
  /** The rate of dropout on what each part of a block adds to the stream. */
  readonly dropout?: number;
  readonly checkpoint?: boolean;
}

/** What a block is told besides its input. */
interface Context {
  readonly lengths: Tensor;
  readonly distances: Tensor;
  /** The batch norm's running statistics, outside training. */
  readonly running: Tensor | undefined;
  /** Is given the batch's own. */
  measured(statistics: Tensor): void;
  drop(branch: Tensor, site: number): Tensor;
}

/** A filter for each channel, over frames or over frames and bins. */
export class Filters extends Module {
  readonly weight: Tensor;
  readonly bias: Tensor | undefined;

  constructor(device: Device, channels: number, size: readonly number[], bias = true) {
    super();
    const drawn = (shape: number[]): Tensor => {
      const init = uniform(sizeOf(size) ** -0.5, nextSeed(device));
      return parameter(device, () => init(sizeOf(shape), 0), shape);
    };
    this.weight = drawn([channels, 1, ...size]);
    if (bias) this.bias = drawn([channels]);
  }
}

export class Subsampling extends Module {
  readonly first: Filters;
  readonly later: readonly (readonly [depthwise: Filters, pointwise: Linear])[];
  readonly output: Linear;

  constructor(device: Device, { stages, channels, mel, width }: SpeechConfig) {
    super();
    const filters = (): Filters => new Filters(device, channels, [3, 3]);
    this.first = filters();
    this.later = Array.from({ length: stages - 1 }, () => [filters(), new Linear(device, channels, channels)]);
    this.output = new Linear(device, channels * afterStages(mel.mels, stages), width);
  }

  forward({ features, lengths }: Sound): Tensor {
    const halve = (x: Tensor, { weight, bias }: Filters, stage: number): Tensor =>
      depthwiseConvolution(x, weight, bias, lengths[stage], { stride: 2, relu: stage === 0 });
    const maps = this.later.reduce(
      (x, [depthwise, pointwise], stage) => pointwise.forward(halve(x, depthwise, stage + 1)).relu(),
      halve(features.reshape([...features.shape, 1]), this.first, 0),
    );
    // The last layer takes a frame's numbers channel by channel.
    const [clips, frames] = maps.shape;
    return this.output.forward(maps.transpose().reshape([clips, frames, -1]));
  }
}

export class FeedForward extends Module {
  readonly norm: LayerNorm;
  readonly up: Linear;
  readonly down: Linear;

  constructor(device: Device, { width, hidden, bias }: SpeechConfig) {
    super();
    this.norm = new LayerNorm(device, width);
    this.up = new Linear(device, width, hidden, { bias: bias.linear });
    this.down = new Linear(device, hidden, width, { bias: bias.linear });
  }

  /** A block has two of these, and each counts half. */
  forward(x: Tensor): Tensor {
    return this.down.forward(this.up.forward(this.norm.forward(x)).silu()).mul(0.5);
  }
}

/** Transformer-XL's attention: a score has one term for what the key says, and one for how far away it is. */
export class Attention extends Module {
  readonly norm: LayerNorm;
  readonly qkv: Linear;
  readonly distanceKeys: Linear;
  /** What is added to a query for each of the two terms. */
  readonly contentBias: Tensor;
  readonly distanceBias: Tensor;
  readonly output: Linear;

  constructor(device: Device, { width, heads, bias }: SpeechConfig) {
    super();
    this.norm = new LayerNorm(device, width);
    this.qkv = new Linear(device, width, 3 * width, { bias: bias.linear });
    this.distanceKeys = new Linear(device, width, width, { bias: false });
    this.contentBias = zeroParameter(device, [heads, width / heads]);
    this.distanceBias = zeroParameter(device, [heads, width / heads]);
    this.output = new Linear(device, width, width, { bias: bias.linear });
  }

  forward(x: Tensor, { distances, lengths }: Context): Tensor {
    const [qkv, keys] = [this.qkv.forward(this.norm.forward(x)), this.distanceKeys.forward(distances)];
    return this.output.forward(relativeAttention(qkv, keys, this.contentBias, this.distanceBias, lengths));
  }
}

export class Convolution extends Module {
  readonly norm: LayerNorm;
  readonly up: Linear;
  readonly filters: Filters;
  /** The batch norm's. */
  readonly gain: Tensor;
  readonly shift: Tensor;
  readonly down: Linear;

  constructor(device: Device, { width, kernel, bias }: SpeechConfig) {
    super();
    this.norm = new LayerNorm(device, width);
    this.up = new Linear(device, width, 2 * width, { bias: bias.convolution });
    this.filters = new Filters(device, width, [kernel], bias.convolution);
    this.gain = parameter(device, () => constant(1)(width, 0), [width]);
    this.shift = zeroParameter(device, [width]);
    this.down = new Linear(device, width, width, { bias: bias.convolution });
  }

  forward(x: Tensor, { lengths, running, measured }: Context): Tensor {
    const { weight, bias } = this.filters;
    const mixed = depthwiseConvolution(glu(this.up.forward(this.norm.forward(x))), weight, bias, lengths);
    const { y, statistics } = batchNorm(mixed, this.gain, this.shift, lengths, running);
    measured(statistics);
    return this.down.forward(y.silu());
  }
}

export class ConformerBlock extends Module {
  readonly parts: readonly [FeedForward, Attention, Convolution, FeedForward];
  readonly norm: LayerNorm;

  constructor(device: Device, config: SpeechConfig) {
    super();
    this.parts = [
      new FeedForward(device, config),
      new Attention(device, config),
      new Convolution(device, config),
      new FeedForward(device, config),
    ];
    this.norm = new LayerNorm(device, config.width);
  }

  forward(stream: Tensor, context: Context): Tensor {
    return this.norm.forward(
      this.parts.reduce((x, part, site) => x.add(context.drop(part.forward(x, context), site)), stream),
    );
  }
}

export class Conformer extends Module {
  readonly subsampling: Subsampling;
  readonly blocks: readonly ConformerBlock[];
  /** [layers, 2, width]: each batch norm's running mean and variance. */
  readonly running: Tensor;

  constructor(
    private readonly device: Device,
    private readonly config: SpeechConfig,
  ) {
    super();
    const { layers, width } = config;
    this.subsampling = new Subsampling(device, config);
    this.blocks = Array.from({ length: layers }, () => new ConformerBlock(device, config));
    this.running = frozen(device, [layers, 2, width], "f32", () =>
      Float32Array.from({ length: layers * 2 * width }, (_, index) => Math.floor(index / width) % 2),
    );
  }

  /** [clips, frames after subsampling, width] */
  forward(sound: Sound, options: EncodeOptions = {}): Tensor {
    const { training, dropout: rate = 0 } = options;
    const { width, scaleInput } = this.config;
    const subsampled = this.subsampling.forward(sound);
    const lengths = sound.lengths[sound.lengths.length - 1];
    const distances = distanceTable(this.device, subsampled.shape[1], width);
    const statistics: Tensor[] = [];
    const encoded = this.blocks.reduce(
      (stream, block, layer) => {
        const context: Context = {
          ...{ lengths, distances },
          running: training ? undefined : this.running.slice(layer, layer + 1).reshape([2, width]),
          // A block that is computed again in backward must not count twice.
          measured: (own) => {
            statistics[layer] ??= own;
          },
          drop: (x, site) => (training ? dropout(x, rate, training.dropoutKeys, 4 * layer + site) : x),
        };
        const run = (): Tensor => atSite({ layer }, () => block.forward(stream, context));
        return options.checkpoint ? checkpoint(run) : run();
      },
      scaleInput ? subsampled.mul(Math.sqrt(width)) : subsampled,
    );
    if (training) this.#follow(concat(statistics).reshape(this.running.shape), training.real);
    return encoded;
  }

  /** Moves the running statistics towards the mean over the ranks. A batch that has overflowed leaves them as they are. */
  #follow(statistics: Tensor, real: Tensor): void {
    const overRanks = (x: Tensor): Tensor => (this.device.ranks.size > 1 ? sumOverRanks(x) : x);
    const [sum, count] = [statistics, real].map((x) => overRanks(map("weigh", "x * real", { x, real })));
    const formula = "select(0, momentum * (sum / count - running), isFinite(sum))";
    accumulate(this.running, map("follow", formula, { sum, count, running: this.running, momentum: MOMENTUM }));
  }
}

/** [2 * frames - 1, width]: sines and cosines of each distance between two frames, from the largest down. */
function distanceTable(device: Device, frames: number, width: number): Tensor {
  const values = Float32Array.from({ length: (2 * frames - 1) * width }, (_, index) => {
    const [distance, channel] = [frames - 1 - Math.floor(index / width), index % width];
    const angle = distance / 10_000 ** ((channel - (channel % 2)) / width);
    return channel % 2 === 0 ? Math.sin(angle) : Math.cos(angle);
  });
  return uploaded(device, values, [2 * frames - 1, width]);
}
