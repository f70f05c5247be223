// Sequence packing: a batch's sequences lie end to end in one list of tokens, with no padding between them. Each token
// has its position in its own sequence, and the ranges of keys that it may attend to:
//
//   ids        a0  a1  a2  b0  b1  padding
//   positions  0   1   2   0   1   0
//   keys       0   0-1 0-2 3   3-4 none
//
// `packTokens` uploads such a list as the decoder's input. `Packer` builds one a sequence at a time, together with the
// target tokens, and `groupLogProbs` runs the decoder on it.

import { uploaded } from "../autograd/create.ts";
import { embedding } from "../autograd/ops/vocabulary.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import type { HostArray } from "../gpu/storage.ts";
import { encodeMask, type KeyRanges, TILE } from "../kernels/attention/mask.ts";
import { hash32 } from "../random.ts";
import { bucketOf, roundUp } from "./buckets.ts";
import type { Decoder, Tokens } from "./decoder.ts";
import type { ForwardOptions } from "./sublayer.ts";
import type { ShownImage } from "./vision.ts";

/** A batch for fine-tuning: the decoder's input, and the target tokens that count in the loss. */
export type Packed = {
  tokens: Tokens;
  dropoutKeys: Tensor | undefined;
  /** Each target's id, and the index of the input token that predicts it. */
  targets: Tensor;
  predictors: Tensor;
  /** [groups, targets], with a 1 where a target belongs to a group. SFT has one group, and DPO one for each answer. */
  membership: Tensor;
};

/** Uploads an array as a tensor with one axis. */
export function column(device: Device, data: HostArray): Tensor {
  return uploaded(device, data, [data.length]);
}

/**
 * `rangesOf` gives the keys that a token attends to, in the order of their positions and ending with the token itself.
 * Padding has none. There are more `keys` than tokens when they are in a KV cache.
 */
export function packTokens(
  { device, config, tower }: Decoder,
  ids: Uint32Array,
  positions: Uint32Array,
  rangesOf: (token: number) => KeyRanges,
  { keys = ids.length, images = [] }: { keys?: number; images?: readonly ShownImage[] } = {},
): Tokens {
  const { textIds, rows, lookahead } = placeImages(ids, images, config.vision?.tokens ?? 0);
  const mask = (window: number): Tensor => {
    const visible = (token: number): KeyRanges => withNextKeys(lastKeys(rangesOf(token), window), lookahead[token]);
    return column(device, encodeMask(ids.length, keys, visible));
  };
  const pixels = images.map((image) => image.pixels);
  return {
    ids: column(device, textIds),
    positions: column(device, positions),
    mask: mask(Infinity),
    localMask: config.local && mask(config.local.window),
    ...(tower && pixels.length > 0 && { images: { patches: tower.patchesOf(pixels), rows: column(device, rows) } }),
  };
}

/** A sliding window: the last `count` keys of the ranges. It counts positions, whatever lies between the two ranges. */
function lastKeys(ranges: KeyRanges, count: number): KeyRanges {
  if (ranges.length === 0) return ranges;
  if (ranges.length === 2) return [Math.max(ranges[0], ranges[1] - count), ranges[1]];
  const [start, end, nextStart, nextEnd] = ranges;
  const left = Math.max(0, count - (nextEnd - nextStart));
  return [Math.max(start, end - left), end, Math.max(nextStart, nextEnd - count), nextEnd];
}

function withNextKeys(ranges: KeyRanges, count: number): KeyRanges {
  if (ranges.length === 0 || count === 0) return ranges;
  return ranges.length === 2 ? [ranges[0], ranges[1] + count] : [ranges[0], ranges[1], ranges[2], ranges[3] + count];
}

/** Attention within an image is bidirectional: `lookahead` counts the later keys that a placeholder also attends to. */
function placeImages(ids: Uint32Array, images: readonly ShownImage[], tokensPerImage: number) {
  const textIds = ids.slice();
  const rows = ids.map((_, token) => token);
  const lookahead = new Uint32Array(ids.length);
  for (const [image, { at }] of images.entries()) {
    // An image that lies outside the tokens goes through the tower, but its vectors are not used.
    if (at + tokensPerImage > ids.length) continue;
    for (let i = 0; i < tokensPerImage; i++) {
      textIds[at + i] = 0; // The placeholder's id may be past the end of the embedding.
      rows[at + i] = ids.length + image * tokensPerImage + i;
      lookahead[at + i] = tokensPerImage - 1 - i;
    }
  }
  return { textIds, rows, lookahead };
}

interface SequenceOptions {
  /** The [start, end) of tokens that this sequence continues. So DPO's two answers share one copy of their prompt. */
  readonly after?: readonly [number, number];
  /** Seeds the sequence's dropout, which thus does not depend on where it is packed. */
  readonly rowKey?: number;
  readonly images?: readonly ShownImage[];
}

export class Packer {
  readonly #inputs: { id: number; position: number; ranges: KeyRanges; dropoutKey: number | undefined }[] = [];
  readonly #targets: { predictor: number; id: number; group: number }[] = [];
  readonly #images: ShownImage[] = [];

  /** `runHasImages` says that some rows of the dataset have images, whether or not this batch does. */
  constructor(private readonly runHasImages = false) {}

  /** Appends a sequence with causal attention, and returns the index of its first token. */
  add(ids: Uint32Array, { after, rowKey, images = [] }: SequenceOptions = {}): number {
    const start = this.#inputs.length;
    for (const { at, pixels } of images) this.#images.push({ at: at < ids.length ? start + at : Infinity, pixels });
    for (const [i, id] of ids.entries()) {
      const position = (after ? after[1] - after[0] : 0) + i;
      const own = [start, start + i + 1] as const;
      const dropoutKey = rowKey === undefined ? undefined : hash32(rowKey, position);
      this.#inputs.push({ id, position, dropoutKey, ranges: after ? [...after, ...own] : own });
    }
    return start;
  }

  /** Adds a target: the log-probability of `id` after the input token at index `predictor` counts in a group's sum. */
  addTarget(predictor: number, id: number, group: number): void {
    this.#targets.push({ predictor, id, group });
  }

  /** A program is compiled for one shape, so inputs and targets are padded to a few sizes. Padding has no loss. */
  pack(model: Decoder, groups: number): Packed {
    const { device } = model;
    const [inputs, targets] = [this.#inputs, this.#targets];
    const inputCount = bucketOf(inputs.length, TILE);
    const targetCount = roundUp(targets.length, Math.max(TILE, inputCount / 4));
    const membership = new Float32Array(groups * targetCount);
    for (const [index, { group }] of targets.entries()) membership[group * targetCount + index] = 1;

    const [ids, positions] = [padded(inputs, "id", inputCount), padded(inputs, "position", inputCount)];
    const hasDropout = inputs[0].dropoutKey !== undefined;
    return {
      tokens: packTokens(model, ids, positions, (i) => inputs[i]?.ranges ?? [], { images: this.#imagesFor(model) }),
      dropoutKeys: hasDropout ? column(device, padded(inputs, "dropoutKey", inputCount)) : undefined,
      predictors: column(device, padded(targets, "predictor", targetCount)),
      targets: column(device, padded(targets, "id", targetCount)),
      membership: column(device, membership).reshape([groups, targetCount]),
    };
  }

  /** If ZeRO shards the tower's weights or gradients, every rank must run it, if only on a blank image. */
  #imagesFor({ device, config: { vision }, tower }: Decoder): ShownImage[] {
    if (!vision || !this.runHasImages || this.#images.length > 0) return this.#images;
    const { zero } = device.parallelism;
    const isSharded = zero === 3 || (zero === 2 && tower?.isTrained);
    return isSharded ? [{ at: Infinity, pixels: new Uint8Array(3 * vision.imageSize ** 2) }] : [];
  }
}

/** One field of each item, followed by zeros. */
function padded<K extends string>(items: Record<NoInfer<K>, number | undefined>[], field: K, length: number) {
  return Uint32Array.from({ length }, (_, index) => items[index]?.[field] ?? 0);
}

/** Each target's log-probability: [targets]. The head, which is the widest layer, runs only where there is a target. */
export function packedLogProbs(model: Decoder, packed: Packed, options: ForwardOptions = {}): Tensor {
  const states = model.forward(packed.tokens, { ...options, dropoutKeys: packed.dropoutKeys });
  return model.logProbs(embedding([states], packed.predictors), packed.targets);
}

/** The sum of the log-probabilities of each group's targets: [groups]. */
export function groupLogProbs(model: Decoder, packed: Packed, options: ForwardOptions): Tensor {
  return packed.membership.matmul(packedLogProbs(model, packed, options));
}
