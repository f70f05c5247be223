// The FastConformer encoder (Rekesh et al., 2023). Strided convolutions subsample the spectrogram, usually 8 times.
// In each Conformer block, self-attention gives global context and a depthwise convolution gives local context.

import { checkpoint } from "../../autograd/backward.ts";
import { uploaded } from "../../autograd/create.ts";
import { atSite, sizeOf } from "../../autograd/graph.ts";
import { map } from "../../autograd/ops/broadcast.ts";
import { sumOverRanks } from "../../autograd/ops/collectives.ts";
import { accumulate } from "../../autograd/ops/effects.ts";
import { glu } from "../../autograd/ops/layers.ts";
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
import { type Drop, keepAll } from "./dropout.ts";
import { type EncoderInput, subsampledLength } from "./input.ts";

/** How far one micro-batch moves the running statistics, as in PyTorch. */
const MOMENTUM = 0.1;

export interface EncodeOptions {
  /** Set in training, where batch norm uses the batch's own statistics. */
  readonly training?: {
    /** 0 for a batch that only pads out a rank's share and must not update the running statistics, otherwise 1. */
    readonly real: Tensor;
  };
  /** Default: no dropout. */
  readonly drop?: Drop;
  readonly checkpoint?: boolean;
}

/** A block's arguments besides its input. */
interface Context {
  readonly lengths: Tensor;
  /** The relative positional encoding. */
  readonly positions: Tensor;
  /** The batch norm's running statistics, outside training. */
  readonly running: Tensor | undefined;
  /** Receives this batch's mean and variance. */
  onStatistics(statistics: Tensor): void;
  /** Its index runs from 0 to 3 within a block. */
  readonly drop: Drop;
}

/** The weights of a depthwise convolution: one filter per channel, over time or over time and frequency. */
export class DepthwiseFilters extends Module {
  readonly weight: Tensor;
  readonly bias: Tensor | undefined;

  constructor(device: Device, channels: number, size: readonly number[], bias = true) {
    super();
    const random = (shape: number[]): Tensor => {
      const init = uniform(sizeOf(size) ** -0.5, nextSeed(device));
      return parameter(device, () => init(sizeOf(shape), 0), shape);
    };
    this.weight = random([channels, 1, ...size]);
    if (bias) this.bias = random([channels]);
  }
}

/** NeMo's "dw_striding": a convolution and then depthwise-separable ones, each with stride 2. */
export class Subsampling extends Module {
  readonly first: DepthwiseFilters;
  readonly later: readonly (readonly [depthwise: DepthwiseFilters, pointwise: Linear])[];
  readonly output: Linear;

  constructor(device: Device, { stages, channels, mel, width }: SpeechConfig) {
    super();
    const filters = (): DepthwiseFilters => new DepthwiseFilters(device, channels, [3, 3]);
    this.first = filters();
    this.later = Array.from({ length: stages - 1 }, () => [filters(), new Linear(device, channels, channels)]);
    this.output = new Linear(device, channels * subsampledLength(mel.mels, stages), width);
  }

  forward({ features, lengths }: EncoderInput): Tensor {
    const halve = (x: Tensor, { weight, bias }: DepthwiseFilters, stage: number): Tensor =>
      depthwiseConvolution(x, weight, bias, lengths[stage], { stride: 2, relu: stage === 0 });
    const maps = this.later.reduce(
      (x, [depthwise, pointwise], stage) => pointwise.forward(halve(x, depthwise, stage + 1)).relu(),
      halve(features.reshape([...features.shape, 1]), this.first, 0),
    );
    // Flatten each frame to [channels * mel bins], channel-major as in PyTorch.
    const [batch, frames] = maps.shape;
    return this.output.forward(maps.transpose().reshape([batch, frames, -1]));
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

  forward(x: Tensor, drop: Drop, index: number): Tensor {
    return this.down.forward(drop(this.up.forward(this.norm.forward(x)).silu(), "activation", index));
  }
}

/** Self-attention with Transformer-XL's relative positions: a score is a content term plus a position term. */
export class Attention extends Module {
  readonly norm: LayerNorm;
  readonly qkv: Linear;
  readonly positionKeys: Linear;
  /** The paper's u and v, which are added to the query in the two terms. */
  readonly contentBias: Tensor;
  readonly positionBias: Tensor;
  readonly output: Linear;

  constructor(device: Device, { width, heads, bias }: SpeechConfig) {
    super();
    this.norm = new LayerNorm(device, width);
    this.qkv = new Linear(device, width, 3 * width, { bias: bias.linear });
    this.positionKeys = new Linear(device, width, width, { bias: false });
    this.contentBias = zeroParameter(device, [heads, width / heads]);
    this.positionBias = zeroParameter(device, [heads, width / heads]);
    this.output = new Linear(device, width, width, { bias: bias.linear });
  }

  forward(x: Tensor, { positions, lengths, drop }: Context): Tensor {
    const [qkv, keys] = [this.qkv.forward(this.norm.forward(x)), this.positionKeys.forward(positions)];
    const dropWeights = (weights: Tensor): Tensor => drop(weights, "attention");
    return this.output.forward(relativeAttention(qkv, keys, this.contentBias, this.positionBias, lengths, dropWeights));
  }
}

/** The convolution module: pointwise convolution, GLU, depthwise convolution, batch norm, SiLU, pointwise. */
export class Convolution extends Module {
  readonly norm: LayerNorm;
  readonly up: Linear;
  readonly filters: DepthwiseFilters;
  /** The batch norm's weight and bias. */
  readonly gain: Tensor;
  readonly shift: Tensor;
  readonly down: Linear;

  constructor(device: Device, { width, kernel, bias }: SpeechConfig) {
    super();
    this.norm = new LayerNorm(device, width);
    this.up = new Linear(device, width, 2 * width, { bias: bias.convolution });
    this.filters = new DepthwiseFilters(device, width, [kernel], bias.convolution);
    this.gain = parameter(device, () => constant(1)(width, 0), [width]);
    this.shift = zeroParameter(device, [width]);
    this.down = new Linear(device, width, width, { bias: bias.convolution });
  }

  forward(x: Tensor, { lengths, running, onStatistics }: Context): Tensor {
    const { weight, bias } = this.filters;
    const mixed = depthwiseConvolution(glu(this.up.forward(this.norm.forward(x))), weight, bias, lengths);
    const { y, statistics } = batchNorm(mixed, this.gain, this.shift, lengths, running);
    onStatistics(statistics);
    return this.down.forward(y.silu());
  }
}

export class ConformerBlock extends Module {
  readonly feedForward1: FeedForward;
  readonly attention: Attention;
  readonly convolution: Convolution;
  readonly feedForward2: FeedForward;
  readonly norm: LayerNorm;

  constructor(device: Device, config: SpeechConfig) {
    super();
    this.feedForward1 = new FeedForward(device, config);
    this.attention = new Attention(device, config);
    this.convolution = new Convolution(device, config);
    this.feedForward2 = new FeedForward(device, config);
    this.norm = new LayerNorm(device, config.width);
  }

  /** The "macaron" layout: two half-step feed-forward modules around attention and convolution. */
  forward(input: Tensor, context: Context): Tensor {
    const { drop } = context;
    let x = input.add(drop(this.feedForward1.forward(input, drop, 0).mul(0.5), "residual", 0));
    x = x.add(drop(this.attention.forward(x, context), "residual", 1));
    x = x.add(drop(this.convolution.forward(x, context), "residual", 2));
    x = x.add(drop(this.feedForward2.forward(x, drop, 3).mul(0.5), "residual", 3));
    return this.norm.forward(x);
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

  /** [batch, frames after subsampling, width] */
  forward(input: EncoderInput, options: EncodeOptions = {}): Tensor {
    const { training, drop = keepAll } = options;
    const { width, scaleInput } = this.config;
    const subsampled = this.subsampling.forward(input);
    const lengths = input.lengths[input.lengths.length - 1];
    const positions = drop(relativePositions(this.device, subsampled.shape[1], width), "positions");
    const statistics: Tensor[] = [];
    const encoded = this.blocks.reduce(
      (stream, block, layer) => {
        const context: Context = {
          lengths,
          positions,
          running: training ? undefined : this.running.slice(layer, layer + 1).reshape([2, width]),
          // Gradient checkpointing runs a block again in backward, which must not count twice.
          onStatistics: (own) => {
            statistics[layer] ??= own;
          },
          drop: (x, place, index = 0) => drop(x, place, 4 * layer + index),
        };
        const run = (): Tensor => atSite({ layer }, () => block.forward(stream, context));
        return options.checkpoint ? checkpoint(run) : run();
      },
      drop(scaleInput ? subsampled.mul(Math.sqrt(width)) : subsampled, "input"),
    );
    if (training) this.#updateRunning(concat(statistics).reshape(this.running.shape), training.real);
    return encoded;
  }

  /** Moves batch norm's running statistics towards their mean over the ranks, unless the batch has overflowed. */
  #updateRunning(statistics: Tensor, real: Tensor): void {
    const overRanks = (x: Tensor): Tensor => (this.device.ranks.size > 1 ? sumOverRanks(x) : x);
    const [sum, count] = [statistics, real].map((x) => overRanks(map("weigh", "x * real", { x, real })));
    const formula = "select(0, momentum * (sum / count - running), isFinite(sum))";
    accumulate(this.running, map("follow", formula, { sum, count, running: this.running, momentum: MOMENTUM }));
  }
}

/** [2 * frames - 1, width]: the sinusoidal encoding of each relative position, from frames - 1 down to 1 - frames. */
function relativePositions(device: Device, frames: number, width: number): Tensor {
  const values = Float32Array.from({ length: (2 * frames - 1) * width }, (_, index) => {
    const [distance, channel] = [frames - 1 - Math.floor(index / width), index % width];
    const angle = distance / 10_000 ** ((channel - (channel % 2)) / width);
    return channel % 2 === 0 ? Math.sin(angle) : Math.cos(angle);
  });
  return uploaded(device, values, [2 * frames - 1, width]);
}
