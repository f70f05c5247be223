// A model's greedy answers to problems that it was not trained on.

import type { CausalLM } from "../../../src/hf/index.ts";
import { sampleAnswers } from "../../../src/inference/index.ts";
import { type Puzzle, type Row, testProblems } from "./toys.ts";

export interface Marked extends Row {
  readonly written: string;
  /** It wrote the completion exactly, and then stopped. */
  readonly right: boolean;
}

export async function markAnswers(
  model: CausalLM,
  puzzle: Puzzle,
  seed: number,
  signal?: AbortSignal,
): Promise<Marked[]> {
  const problems = testProblems(puzzle, seed);
  const maxNewTokens = Math.max(...problems.map(({ completion }) => completion.length)) + 2;
  const requests = problems.map(({ prompt }) => ({ prompt, seed }));
  const answers = await sampleAnswers(model, requests, { temperature: 0, repetitionPenalty: 1, maxNewTokens, signal });
  return problems.map((problem, i) => {
    const written = answers[i].pieces.join("") + (answers[i].ended ? "" : "…");
    return { ...problem, written, right: written === problem.completion };
  });
}
