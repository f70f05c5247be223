// A plan for a run whose data is not at hand. Memory depends only on the shape of the largest batch, so placeholder rows
// of full length will do. What only the real rows could tell is then left out.

import { configOf } from "../../hf/model-source.ts";
import { sizeOfRows } from "../../trainers/task.ts";
import type { Settings } from "../config/config.ts";
import type { RunPlan } from "../events.ts";
import type { RunData } from "../setup.ts";
import type { DataContext, Recipe, TextData } from "./recipe.ts";

/** Takes the place of `trainData`. It has no name by which a real run could ask for it. */
export const PLACEHOLDER_DATA: Blob = new Blob();

/** The most tokens in a placeholder row, unless `seqLen` is given. Few data sets fill a model's whole context. */
export const PLACEHOLDER_LENGTH = 1024;

/** More than any run takes, so that no step is the short one at an epoch's end. */
const ENDLESS = 2 ** 40;

export function hasPlaceholderData({ trainData }: Settings): boolean {
  return trainData?.[0] === PLACEHOLDER_DATA;
}

export async function placeholderData(recipe: Recipe, context: DataContext): Promise<TextData> {
  const { config, source, files } = context;
  const { seqLen, valSplit, valData, chatTemplate, model } = config;
  if (chatTemplate) await (await import("./example-rows.ts")).chatTemplateOf(context);
  const { vision } = configOf(source);
  const row = recipe.largestRow(
    seqLen,
    vision && [{ at: Infinity, pixels: new Uint8Array(3 * vision.imageSize ** 2) }],
  );
  const hasImages = Boolean((row as { images?: unknown }).images);
  const { tokens, targets } = sizeOfRows(recipe.task(config, {}, source), [row]);
  const train: RunData = {
    length: ENDLESS,
    read: async () => row,
    fingerprint: "placeholder",
    tokens: ENDLESS * tokens,
    targetTokens: ENDLESS * targets,
    skipped: { count: 0, examples: [] },
    largest: (count) => Array(count).fill(row),
    verify: async () => {},
  };
  const sentences = [
    `There is no \`trainData\`, so this plan is for placeholder rows of the full ${seqLen} tokens.`,
    hasImages && "Each has one image.",
    "Counts that depend on the data are null.",
    !ArrayBuffer.isView(row) &&
      "Memory and the tokens a step follow the real rows. To plan for shorter or longer ones, give `seqLen`.",
    valData && "`valData` was found, but not read.",
  ];
  const notes = [sentences.filter(Boolean).join(" ")];
  if (source.origin && !source.weights) notes.push(`The weights of ${model} were not read. A real run needs them.`);
  const validation = valSplit > 0 || files.validation.length > 0 ? train : undefined;
  return { train, validation, longest: seqLen, source, hasImages, notes };
}

export type PartialPlan = { [Key in keyof RunPlan]: RunPlan[Key] | null };

export function withoutDataCounts(plan: RunPlan, { maxSteps }: Settings): PartialPlan {
  const counts = { rows: null, skippedRows: null, truncatedRows: null, tokens: null, scoredTokens: null };
  return { ...plan, ...counts, ...(maxSteps === undefined && { totalSteps: null, totalTokens: null }) };
}
