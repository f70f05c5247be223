import type { PromptText } from "../../trainers/tasks/grpo.ts";

/** Scores one completion. `completionIds` ends with the stop token, if one was drawn. */
export type Reward = (sample: {
  prompt: PromptText;
  completion: string;
  completionIds: number[];
  row: Record<string, unknown>;
}) => number | Promise<number>;
