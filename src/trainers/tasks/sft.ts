// Supervised fine-tuning: predict the tokens of the answers.

import type { Sequence } from "../../data/examples.ts";
import type { Task, TaskSettings } from "../task.ts";
import { groupLogProbs, type Packed, Packer } from "./packing.ts";

export function sftTask({ forward, drops, images: seesImages }: TaskSettings): Task<Sequence, Packed> {
  return {
    metrics: ["loss"],

    measure({ ids, scored }) {
      const targets = scored.reduce((sum, flag) => sum + flag, 0);
      return { tokens: ids.length, scored: targets, weight: targets };
    },

    marked: ({ ids, scored }) => ({ text: { ids, scored } }),

    batch(model, rows, { rowKeys }) {
      const packer = new Packer(seesImages);
      for (const [row, { ids, scored, images }] of rows.entries()) {
        // What follows the last target's input would predict nothing.
        const start = packer.add(ids.subarray(0, scored.lastIndexOf(1)), {
          rowKey: drops ? rowKeys?.[row] : undefined,
          images,
        });
        for (let i = 1; i < ids.length; i++) if (scored[i]) packer.score(start + i - 1, ids[i], 0);
      }
      return packer.pack(model, 1);
    },

    sums: (model, batch) => ({ loss: groupLogProbs(model, batch, forward).sum().neg() }),
  };
}
