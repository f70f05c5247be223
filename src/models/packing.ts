// Sequence packing: a batch's sequences lie end to end in one list of tokens, with no padding between them. Each token
// has its position in its own sequence, and the ranges of keys that it may attend to:
//
//   ids        a0  a1  a2  b0  b1  padding
//   positions  0   1   2   0   1   0
//   keys       0   0-1 0-2 3   3-4 none
//
// `packTokens` uploads such a list as the decoder's input. `packRows` builds one from prompts and their answers, together
// with the target tokens.

import { uploaded } from "../autograd/create.ts";
import type { Tensor } from "../autograd/tensor.ts";
import { InputError } from "../errors.ts";
import type { Device } from "../gpu/device.ts";
import type { HostArray } from "../gpu/storage.ts";
import { encodeMask, type KeyRanges, TILE } from "../kernels/attention/mask.ts";
import { hash32 } from "../random.ts";
import { bucketOf, roundUp } from "./buckets.ts";
import { type ModelConfig, positionLimit } from "./config.ts";
import { findSegments, type Segment, type Segments, uploadSegments } from "./segments.ts";
import type { ShownImage, VisionTower } from "./vision.ts";

/** The decoder's input. All but the patches are u32. It has segments if a layer mixes tokens without attention. */
export type Tokens = Partial<Segments> & {
  readonly ids: Tensor;
  readonly positions: Tensor;
  readonly mask: Tensor;
  /** The mask of the layers with a sliding window, if the model has any. */
  readonly localMask?: Tensor;
  /** `rows` has each token's row in the token embeddings followed by the vision tower's output. */
  readonly images?: { readonly patches: Tensor; readonly rows: Tensor };
};

/** A prompt with its answers, or a sequence that counts as one answer: its ids where `lossMask` is 1. */
export type RowToPack = (
  | { readonly prompt: ArrayLike<number>; readonly answers: readonly ArrayLike<number>[] }
  | { readonly ids: ArrayLike<number>; readonly lossMask: ArrayLike<number> }
) & {
  /** @internal */
  readonly images?: readonly ShownImage[];
};

export interface PackOptions {
  /** Pads the count of answers to this, so that a short batch reuses the compiled program. */
  readonly answers?: number;
  /** A random number for each row, which turns dropout on. */
  readonly keys?: Uint32Array;
  /** @internal Some rows of the data set have images, whether or not these do. */
  readonly hasImages?: boolean;
}

/** The answers' tokens are the targets. They lie end to end in the order of the answers, and padding follows them. */
export type Packed = {
  /** u32 [targets]: each target's id. */
  readonly targets: Tensor;
  /** [targets]: 1, or 0 for padding. */
  readonly mask: Tensor;
  /** u32 [targets]: the index of each target's answer. `x.gather(answerOf)` spreads a number for each answer over its tokens. */
  readonly answerOf: Tensor;
  /** [answers]: the count of each answer's targets, and 1 for padding, so that it can divide. */
  readonly lengths: Tensor;
  /** @internal */
  readonly tokens: Tokens;
  /** @internal The index of the input token that predicts each target. */
  readonly predictors: Tensor;
  /** @internal */
  readonly dropoutKeys: Tensor | undefined;
};

/** What packing needs of a decoder. */
type Reader = { readonly device: Device; readonly config: ModelConfig; readonly tower?: VisionTower };

/** Uploads an array as a tensor with one axis. */
export function column(device: Device, data: HostArray): Tensor {
  return uploaded(device, data, [data.length]);
}

/** The same for floats, followed by `padding` up to `length`. */
export function paddedColumn(device: Device, values: readonly number[], length: number, padding = 0): Tensor {
  const data = new Float32Array(length).fill(padding);
  data.set(values);
  return column(device, data);
}

/**
 * `rangesOf` gives the keys that a token attends to, in the order of their positions and ending with the token itself.
 * Padding has none. There are more `keys` than tokens when they are in a KV cache, which also gives the `segments`.
 */
export function packTokens(
  { device, config, tower }: Reader,
  ids: Uint32Array,
  positions: Uint32Array,
  rangesOf: (token: number) => KeyRanges,
  options: { keys?: number; segments?: readonly Segment[]; images?: readonly ShownImage[] } = {},
): Tokens {
  const { keys = ids.length, segments, images = [] } = options;
  const { limit, words } = positionLimit(config);
  if (positions.some((at) => at >= limit)) throw new InputError(`A sequence is too long: the model has ${words}.`);
  const isHybrid = config.mixers.some((mixer) => mixer !== "attention");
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
    ...(isHybrid && uploadSegments(device, ids.length, segments ?? findSegments(ids.length, rangesOf))),
    ...(tower && pixels.length > 0 && { images: { patches: tower.patchesOf(pixels), rows: column(device, rows) } }),
  };
}

/** A sliding window: the last `count` keys of the ranges. It counts positions, whatever lies between the two ranges. */
export function lastKeys(ranges: KeyRanges, count: number): KeyRanges {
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

/** A program is compiled for one shape, so inputs and targets are padded to a few sizes. */
export function packRows(model: Reader, rows: readonly RowToPack[], options: PackOptions = {}): Packed {
  const inputs: { id: number; position: number; ranges: KeyRanges; dropoutKey: number }[] = [];
  const targets: { predictor: number; id: number; answer: number }[] = [];
  const images: ShownImage[] = [];
  const lengths: number[] = [];

  /** Appends a sequence with causal attention, which may continue the tokens of `prefix`. Gives its first index. */
  function append(ids: number[], rowKey: number, prefix?: [start: number, end: number]): number {
    const start = inputs.length;
    for (const [i, id] of ids.entries()) {
      const position = (prefix ? prefix[1] - prefix[0] : 0) + i;
      const own = [start, start + i + 1] as const;
      inputs.push({ id, position, dropoutKey: hash32(rowKey, position), ranges: prefix ? [...prefix, ...own] : own });
    }
    return start;
  }
  function addAnswer(own: { predictor: number; id: number }[]): void {
    for (const target of own) targets.push({ ...target, answer: lengths.length });
    lengths.push(own.length || 1);
  }

  for (const [index, row] of rows.entries()) {
    const rowKey = options.keys?.[index] ?? 0;
    // The last target, and what follows it, would predict nothing, so they are no inputs.
    const opening =
      "ids" in row ? Array.from(row.ids).slice(0, Array.from(row.lossMask).lastIndexOf(1)) : Array.from(row.prompt);
    const start = append(opening, rowKey);
    const end = inputs.length;
    for (const { at, pixels } of row.images ?? [])
      images.push({ at: start + at < end ? start + at : Infinity, pixels });
    if ("ids" in row) {
      addAnswer(opening.flatMap((_, i) => (row.lossMask[i + 1] ? [{ predictor: start + i, id: row.ids[i + 1] }] : [])));
      continue;
    }
    // Prefix sharing: the prompt is packed once. Each answer continues it, and none sees another.
    for (const answer of row.answers.map((ids) => Array.from(ids))) {
      const first = append(answer.slice(0, -1), rowKey, [start, end]);
      addAnswer(answer.map((id, i) => ({ predictor: i === 0 ? end - 1 : first + i - 1, id })));
    }
  }

  const { device } = model;
  const inputCount = bucketOf(inputs.length, TILE);
  const targetCount = roundUp(targets.length, Math.max(TILE, inputCount / 4));
  const [ids, positions] = [padded(inputs, "id", inputCount), padded(inputs, "position", inputCount)];
  const shown = images.length === 0 && options.hasImages ? blankImages(model) : images;
  return {
    tokens: packTokens(model, ids, positions, (i) => inputs[i]?.ranges ?? [], { images: shown }),
    dropoutKeys: options.keys && column(device, padded(inputs, "dropoutKey", inputCount)),
    predictors: column(device, padded(targets, "predictor", targetCount)),
    targets: column(device, padded(targets, "id", targetCount)),
    answerOf: column(device, padded(targets, "answer", targetCount)),
    mask: paddedColumn(device, Array(targets.length).fill(1), targetCount),
    lengths: paddedColumn(device, lengths, Math.max(options.answers ?? 0, lengths.length), 1),
  };
}

/** If ZeRO shards the tower's weights or gradients, every rank must run it, if only on a blank image. */
function blankImages({ device, config: { vision }, tower }: Reader): ShownImage[] {
  const { zero } = device.parallelism;
  const isSharded = zero === 3 || (zero === 2 && tower?.isTrained);
  return vision && isSharded ? [{ at: Infinity, pixels: new Uint8Array(3 * vision.imageSize ** 2) }] : [];
}

/** One field of each item, followed by zeros. */
function padded<K extends string>(items: Record<NoInfer<K>, number>[], field: K, length: number): Uint32Array {
  return Uint32Array.from({ length }, (_, index) => items[index]?.[field] ?? 0);
}

/** From a number for each target to their sum over each answer: [answers]. */
export function sumByAnswer({ answerOf, mask, lengths }: Packed, values: Tensor): Tensor {
  const answers = column(values.device, Float32Array.from(Array(lengths.size).keys()));
  const belongs = answers.reshape([-1, 1]).equal(answers.gather(answerOf));
  return belongs.mul(values.mul(mask)).sum(1);
}
