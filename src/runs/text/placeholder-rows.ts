// A plan for a run whose data is not at hand. Memory depends only on the shape of the largest batch, so rows of full
// length can stand in for the real ones. What only the real ones could tell is then left out.

import type { Pair, Sequence } from "../../data/datasets/examples.ts";
import type { ModelSource } from "../../hf/model-source.ts";
import type { VisionConfig } from "../../models/vision.ts";
import type { Rows, Task } from "../../trainers/task.ts";
import type { RunConfig, Settings } from "../config/config.ts";
import type { RunPlan } from "../events.ts";

/** Takes the place of `trainData`. It has no name by which a real run could ask for it. */
export const STAND_IN: Blob = new Blob();

/** More than any run takes, so that no step is the short one at an epoch's end. */
const ENDLESS = 2 ** 40;

export function standsIn({ trainData }: Settings): boolean {
  return trainData?.[0] === STAND_IN;
}

/**
 * Each is the row that takes the most memory: all of it is scored, and a pair's answers share only one token. For a
 * model that reads images, it also has one of those.
 */
export function standInRows(task: Task, { task: name, seqLen }: RunConfig, vision?: VisionConfig): Rows<unknown> {
  const images = vision && [{ at: Infinity, pixels: new Uint8Array(3 * vision.imageSize ** 2) }];
  const ids = (count: number): Uint32Array => new Uint32Array(Math.max(1, count));
  const row = {
    pretrain: ids(seqLen + 1),
    sft: { ids: ids(seqLen), lossMask: new Uint8Array(seqLen).fill(1, 1), images } satisfies Sequence,
    dpo: { prompt: ids(1), chosen: ids(seqLen - 1), rejected: ids(seqLen - 1), images } satisfies Pair,
  }[name];
  const { tokens, scored } = task.measure(row);
  return {
    length: ENDLESS,
    read: async () => row,
    fingerprint: "stand-in",
    tokens: ENDLESS * tokens,
    scoredTokens: ENDLESS * scored,
    skipped: { count: 0, examples: [] },
    largest: (count) => Array(count).fill(row),
    verify: async () => {},
  };
}

export function standInNotes(
  { task, seqLen, valData, model }: RunConfig,
  { origin, weights, outer }: ModelSource,
): string[] {
  const sentences = [
    `There is no \`trainData\`, so this plan is for stand-in rows of the full ${seqLen} tokens.`,
    outer && task !== "pretrain" && "Each has one image.",
    "Counts that depend on the data are null.",
    task !== "pretrain" && "Shorter rows will take less memory, and make fewer tokens a step.",
    valData && "`valData` was found, but not read.",
  ];
  const unread = origin && !weights ? [`The weights of ${model} were not read. A real run needs them.`] : [];
  return [sentences.filter(Boolean).join(" "), ...unread];
}

export type PartialPlan = { [Key in keyof RunPlan]: RunPlan[Key] | null };

export function withoutDataCounts(plan: RunPlan, { maxSteps }: Settings): PartialPlan {
  const counts = { rows: null, skippedRows: null, truncatedRows: null, tokens: null, scoredTokens: null };
  return { ...plan, ...counts, ...(maxSteps === undefined && { totalSteps: null, totalTokens: null }) };
}
