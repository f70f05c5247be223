// The decoder's input: tokens, each with its position and the keys that it sees.
// Sequence packing: rows of any length lie end to end, with no padding between them. A program is built for one token
// count, so the count is rounded up to one of four sizes in each doubling. That padding sees no key and has no loss.

import { uploaded } from "../autograd/create.ts";
import { embedding } from "../autograd/ops/vocabulary.ts";
import type { Tensor } from "../autograd/tensor.ts";
import type { Device } from "../gpu/device.ts";
import type { HostArray } from "../gpu/storage.ts";
import { encodeMask, type KeyRanges, TILE } from "../kernels/attention/mask.ts";
import { hash32 } from "../random.ts";
import { patchesOf } from "../vision/model/patches.ts";
import type { ForwardOptions } from "./block.ts";
import { bucketOf, roundUp } from "./buckets.ts";
import type { ModelConfig } from "./config.ts";
import type { Decoder } from "./decoder.ts";
import type { ShownImage, VisionConfig } from "./vision.ts";

/** All but the patches are u32. `localMask` is for layers with a sliding window, where the model has some. */
export type Tokens = {
  readonly ids: Tensor;
  readonly positions: Tensor;
  readonly mask: Tensor;
  readonly localMask?: Tensor;
  /** `picks` says where each token's first vector is, among the embeddings followed by the tower's vectors. */
  readonly images?: { readonly patches: Tensor; readonly picks: Tensor };
};

export function column(device: Device, data: HostArray): Tensor {
  return uploaded(device, data, [data.length]);
}

/**
 * `rangesOf` gives a token's keys in the order of their positions, ending with itself. Filler has none. An image's
 * placeholders also see the rest of that image. An image that lies outside the tokens is computed, and not used.
 */
export function packTokens(
  { device, config }: { device: Device; config: ModelConfig },
  ids: Uint32Array,
  positions: Uint32Array,
  rangesOf: (token: number) => KeyRanges,
  { keys = ids.length, images = [] }: { keys?: number; images?: readonly ShownImage[] } = {},
): Tokens {
  const vision = config.vision as VisionConfig;
  const [known, picks, ahead] = [ids.slice(), ids.map((_, token) => token), new Uint32Array(ids.length)];
  for (const [image, { at }] of images.entries()) {
    if (at + vision.tokens > ids.length) continue;
    for (let i = 0; i < vision.tokens; i++) {
      // A placeholder's id may be past the end of the embedding.
      [known[at + i], picks[at + i], ahead[at + i]] = [
        0,
        ids.length + image * vision.tokens + i,
        vision.tokens - 1 - i,
      ];
    }
  }
  const mask = (window: number): Tensor =>
    column(
      device,
      encodeMask(ids.length, keys, (token) => extended(latest(rangesOf(token), window), ahead[token])),
    );
  const patches = (): Tensor => {
    const [values, width] = [
      patchesOf(
        vision,
        images.map(({ pixels }) => pixels),
      ),
      3 * vision.patchSize ** 2,
    ];
    return uploaded(device, values, [values.length / width, width]);
  };
  return {
    ids: column(device, known),
    positions: column(device, positions),
    mask: mask(Infinity),
    localMask: config.local && mask(config.local.window),
    ...(images.length > 0 && { images: { patches: patches(), picks: column(device, picks) } }),
  };
}

/** With the `count` keys that follow. */
function extended(ranges: KeyRanges, count: number): KeyRanges {
  if (ranges.length === 0 || count === 0) return ranges;
  return ranges.length === 2 ? [ranges[0], ranges[1] + count] : [ranges[0], ranges[1], ranges[2], ranges[3] + count];
}

/** The last `count` keys of the ranges. So a window counts positions, whatever lies between the two ranges. */
function latest(ranges: KeyRanges, count: number): KeyRanges {
  if (ranges.length === 0) return ranges;
  if (ranges.length === 2) return [Math.max(ranges[0], ranges[1] - count), ranges[1]];
  const [start, end, nextStart, nextEnd] = ranges;
  const left = Math.max(0, count - (nextEnd - nextStart));
  return [Math.max(start, end - left), end, Math.max(nextStart, nextEnd - count), nextEnd];
}

export type Packed = {
  tokens: Tokens;
  dropoutKeys: Tensor | undefined;
  /** For each scored token: the input that predicts it, and its id. */
  picks: Tensor;
  targets: Tensor;
  /** [groups, scored tokens], with a 1 where a token counts in a group. */
  members: Tensor;
};

interface Placing {
  readonly after?: readonly [number, number];
  readonly rowKey?: number;
  readonly images?: readonly ShownImage[];
}

export class Packer {
  readonly #inputs: { id: number; position: number; ranges: KeyRanges; key: number | undefined }[] = [];
  readonly #scored: { pick: number; target: number; group: number }[] = [];
  readonly #images: ShownImage[] = [];

  /** `seesImages` says that some rows of the run have images, whether or not these do. */
  constructor(private readonly seesImages = false) {}

  /**
   * Appends a run of tokens, and returns the index of its first. Each sees those before it in the run, and also the
   * `after` range, which it continues.
   */
  add(ids: Uint32Array, { after, rowKey, images = [] }: Placing = {}): number {
    const start = this.#inputs.length;
    for (const { at, pixels } of images) this.#images.push({ at: at < ids.length ? start + at : Infinity, pixels });
    for (const [i, id] of ids.entries()) {
      const position = (after ? after[1] - after[0] : 0) + i;
      const own = [start, start + i + 1] as const;
      const key = rowKey === undefined ? undefined : hash32(rowKey, position);
      this.#inputs.push({ id, position, key, ranges: after ? [...after, ...own] : own });
    }
    return start;
  }

  /** Counts the log-probability of `target` after the input `pick` in a group's sum. */
  score(pick: number, target: number, group: number): void {
    this.#scored.push({ pick, target, group });
  }

  pack(model: Decoder, groups: number): Packed {
    const [inputs, scored] = [this.#inputs, this.#scored];
    const size = bucketOf(inputs.length, TILE);
    const scoredSize = roundUp(scored.length, Math.max(TILE, size / 4));
    const fill = (length: number, valueAt: (index: number) => number | undefined): Uint32Array =>
      Uint32Array.from({ length }, (_, index) => valueAt(index) ?? 0);
    const members = new Float32Array(groups * scoredSize);
    for (const [index, { group }] of scored.entries()) members[group * scoredSize + index] = 1;

    const { device, config } = model;
    // Where the tower's weights or gradients are spread, every rank must run it in every round.
    const { zero } = device.sharing;
    const needsBlank =
      this.seesImages && this.#images.length === 0 && (zero === 3 || (zero === 2 && model.tower?.isTrained));
    const blank = { at: Infinity, pixels: new Uint8Array(needsBlank ? 3 * (config.vision?.imageSize ?? 0) ** 2 : 0) };
    const images = needsBlank ? [blank] : this.#images;
    const [ids, positions] = [fill(size, (i) => inputs[i]?.id), fill(size, (i) => inputs[i]?.position)];
    return {
      tokens: packTokens(model, ids, positions, (i) => inputs[i]?.ranges ?? [], { images }),
      dropoutKeys:
        inputs[0].key === undefined
          ? undefined
          : column(
              device,
              fill(size, (i) => inputs[i]?.key),
            ),
      picks: column(
        device,
        fill(scoredSize, (i) => scored[i]?.pick),
      ),
      targets: column(
        device,
        fill(scoredSize, (i) => scored[i]?.target),
      ),
      members: column(device, members).reshape([groups, scoredSize]),
    };
  }
}

/** Each group's sum of log-probabilities: [groups]. The head, which is the widest layer, runs on scored tokens only. */
export function groupLogProbs(model: Decoder, packed: Packed, options: ForwardOptions): Tensor {
  const { tokens, dropoutKeys, picks, targets, members } = packed;
  const states = model.forward(tokens, { ...options, dropoutKeys });
  return members.matmul(model.logProbs(embedding([states], picks), targets));
}
