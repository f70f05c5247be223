// A preference, and the row of DPO data that states it.

import type { RunPlan } from "../../../src/runs/index.ts";

export interface Pair {
  readonly prompt: string;
  readonly chosen: string;
  readonly rejected: string;
  /** The prompt was a user's message, and went through the model's chat template. */
  readonly chat: boolean;
}

/** In TRL's layout. */
export function rowOf({ prompt, chosen, rejected, chat }: Pair): object {
  if (!chat) return { prompt, chosen, rejected };
  const turn = (role: string, content: string) => [{ role, content }];
  return { prompt: turn("user", prompt), chosen: turn("assistant", chosen), rejected: turn("assistant", rejected) };
}

/** The prompt as it is shown before an answer. A chat's answer has a line of its own. */
export function leadOf({ prompt, chat }: Pick<Pair, "prompt" | "chat">): string {
  return chat ? `${prompt}\n` : prompt;
}

/** The same for a run's sample, whose prompt may already end its line. */
export function leadOfSample(prompt: string, form: RunPlan["form"] = "plain"): string {
  return leadOf({ prompt, chat: form !== "plain" && /[^\n]$/.test(prompt) });
}
