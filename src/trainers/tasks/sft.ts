// Supervised fine-tuning (SFT): pretraining's loss, on the answers' tokens only.

import type { Decoder } from "../../models/decoder.ts";
import type { Packed } from "../../models/packing.ts";
import type { ShownImage } from "../../models/vision.ts";
import type { Task } from "../task.ts";
import type { DecoderSettings } from "./settings.ts";

export interface Sequence {
  readonly ids: Uint32Array;
  /** 1 where the id is a target. The first id never is. */
  readonly lossMask: Uint8Array;
  readonly images?: readonly ShownImage[];
}

function countTargets({ lossMask }: Sequence): number {
  return lossMask.reduce((sum, isTarget) => sum + isTarget, 0);
}

export function sftTask({
  forward = {},
  hasDropout,
  hasImages,
}: DecoderSettings = {}): Task<Sequence, Decoder, Packed> {
  return {
    weight: countTargets,
    tokens: (row) => ({ total: row.ids.length, targets: countTargets(row) }),

    batch: (_, rows, { model, keys, batchSize }) =>
      model.pack(rows, { answers: batchSize, keys: hasDropout ? keys : undefined, hasImages }),
    loss: (model, batch) => model.logProbs(batch, forward).sum().neg(),
  };
}
