// The CTC head's logits as a small table: the blank, and the few pieces that are ever likely, over the frames.

import { softmax } from "../../inside/softmax.ts";
import type { Hearing } from "./jobs.ts";

const BLANK = "blank";
const MOST_PIECES = 12;
const LEAST_CHANCE = 0.03;

export interface Alignment {
  readonly rows: readonly string[];
  /** [rows, frames] */
  readonly chances: readonly number[];
  /** The likeliest piece of each frame, or null for the blank. */
  readonly path: readonly (string | null)[];
}

export function alignmentOf({ pieces, logits }: Pick<Hearing, "pieces" | "logits">): Alignment {
  const [blank, width] = [pieces.length, pieces.length + 1];
  const frames = Array.from({ length: logits.length / width }, (_, frame) => {
    const chanceOf = softmax(logits.subarray(frame * width, (frame + 1) * width), 1);
    return Array.from({ length: width }, (_, id) => chanceOf(id));
  });
  const peaks = pieces.map((_, id) => {
    const chances = frames.map((frame) => frame[id]);
    const chance = Math.max(...chances);
    return { id, chance, frame: chances.indexOf(chance) };
  });
  // In the order in which they are said, so that a good alignment runs down to the right.
  const shown = peaks
    .filter(({ chance }) => chance >= LEAST_CHANCE)
    .sort((a, b) => b.chance - a.chance)
    .slice(0, MOST_PIECES)
    .sort((a, b) => a.frame - b.frame);
  const ids = [blank, ...shown.map(({ id }) => id)];
  return {
    rows: ids.map((id) => pieces[id] ?? BLANK),
    chances: ids.flatMap((id) => frames.map((frame) => frame[id])),
    path: frames.map((frame) => pieces[frame.indexOf(Math.max(...frame))] ?? null),
  };
}
