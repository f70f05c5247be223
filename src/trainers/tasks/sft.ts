// Supervised fine-tuning (SFT): pretraining's loss, on the answers' tokens only.

import type { Decoder } from "../../models/decoder.ts";
import { groupLogProbs, type Packed, Packer } from "../../models/packing.ts";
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

    batch(_, rows, { model, keys }) {
      const packer = new Packer(hasImages);
      for (const [row, { ids, lossMask, images }] of rows.entries()) {
        // The last target, and what follows it, would predict nothing.
        const inputs = ids.subarray(0, lossMask.lastIndexOf(1));
        const start = packer.add(inputs, { rowKey: hasDropout ? keys?.[row] : undefined, images });
        for (let i = 1; i < ids.length; i++) if (lossMask[i]) packer.addTarget(start + i - 1, ids[i], 0);
      }
      return packer.pack(model, 1);
    },

    loss: (model, batch) => groupLogProbs(model, batch, forward).sum().neg(),
  };
}
