// Supervised fine-tuning: predict the tokens of the answers.

import type { Sequence } from "../../data/datasets/examples.ts";
import { groupLogProbs, type Packed, Packer } from "../../models/packing.ts";
import type { Task, TaskSettings } from "../task.ts";

export function sftTask({ forward, drops, images: seesImages }: TaskSettings): Task<Sequence, Packed> {
  return {
    metrics: ["loss"],

    measure({ ids, lossMask }) {
      const targets = lossMask.reduce((sum, flag) => sum + flag, 0);
      return { tokens: ids.length, scored: targets, weight: targets };
    },

    marked: ({ ids, lossMask }) => ({ text: { ids, lossMask } }),

    batch(model, rows, { rowKeys }) {
      const packer = new Packer(seesImages);
      for (const [row, { ids, lossMask, images }] of rows.entries()) {
        // What follows the last target's input would predict nothing.
        const start = packer.add(ids.subarray(0, lossMask.lastIndexOf(1)), {
          rowKey: drops ? rowKeys?.[row] : undefined,
          images,
        });
        for (let i = 1; i < ids.length; i++) if (lossMask[i]) packer.score(start + i - 1, ids[i], 0);
      }
      return packer.pack(model, 1);
    },

    sums: (model, batch) => ({ loss: groupLogProbs(model, batch, forward).sum().neg() }),
  };
}
