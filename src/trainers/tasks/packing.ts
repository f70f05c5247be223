// Packs rows of any length end to end, with no padding between them, and scores only the tokens that are targets.
//
// A program is built for one token count, so the count is rounded up to one of four sizes in each doubling. The
// filler at the end sees no key and scores nothing.

import { embedding } from "../../autograd/ops/vocabulary.ts";
import type { Tensor } from "../../autograd/tensor.ts";
import { hash32 } from "../../data/random.ts";
import type { ShownImage } from "../../formats/vision-config.ts";
import { type KeyRanges, TILE } from "../../kernels/attention-mask.ts";
import type { ForwardOptions } from "../../models/block.ts";
import { bucketOf, roundUp } from "../../models/buckets.ts";
import type { Decoder } from "../../models/decoder.ts";
import { column, packTokens, type Tokens } from "../../models/tokens.ts";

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
