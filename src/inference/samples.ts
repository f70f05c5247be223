// Samples answers, alone or many in one batch, and computes the log-probability of each of their tokens.

import { Compiler } from "../autograd/compile.ts";
import { withRecording } from "../autograd/tensor.ts";
import type { Message } from "../data/chat/chat.ts";
import { continuationDecoder } from "../data/tokenizers/tokenizer.ts";
import type { CausalLM } from "../hf/causal-lm.ts";
import { samplingOf } from "../hf/generation-config.ts";
import type { Packed } from "../models/packing.ts";
import { GENERATE_SCHEMA, type GenerateOptions } from "../runs/config/generate-schema.ts";
import { givenOptions } from "../runs/config/options.ts";
import { encodePrompt } from "./generate.ts";

export interface Answer {
  promptIds: number[];
  /** With the stop id, if it ended. */
  ids: number[];
  /** The text that each id completes. It is empty for the stop id, and inside a character. */
  pieces: string[];
  /** False if it was truncated at `maxNewTokens`. An incomplete character at the end is then left out. */
  ended: boolean;
}

/** Each answer is the one that `generateText` writes for its prompt and seed. */
export async function sampleAnswers(
  { decoder, source }: CausalLM,
  requests: readonly { prompt: string | readonly Message[]; seed: number }[],
  { signal, ...options }: Omit<GenerateOptions, "seed" | "stop" | "withoutAdapter"> = {},
): Promise<Answer[]> {
  const given = givenOptions(GENERATE_SCHEMA, options);
  const prompts = await Promise.all(requests.map(({ prompt }) => encodePrompt(decoder, source, prompt, given)));
  const starts = prompts.map(({ ids, stopIds }, i) => ({ prompt: ids, stopIds, seed: requests[i].seed }));
  const readers = prompts.map(({ tokenizer, ids }) => continuationDecoder(tokenizer, ids));
  const answers = prompts.map(({ ids }): Answer => ({ promptIds: ids, ids: [], pieces: [], ended: false }));
  const settings = { ...samplingOf(source, given), signal };
  const { generateMany } = await import("../models/generator.ts");
  for await (const { sequence, id, stops } of generateMany(decoder, starts, settings)) {
    const answer = answers[sequence];
    answer.ids.push(id);
    answer.pieces.push(stops ? "" : readers[sequence].push(id));
    answer.ended = stops;
  }
  signal?.throwIfAborted();
  return answers;
}

/** For each answer, the log-probability of each of its ids. Their sum is what DPO compares. */
export async function answerLogProbs({ decoder }: CausalLM, answers: readonly Answer[]): Promise<number[][]> {
  const batch = decoder.pack(answers.map(({ promptIds, ids }) => ({ prompt: promptIds, answers: [ids] })));
  const program = new Compiler((packed: Packed) => withRecording(false, () => decoder.logProbs(packed)));
  try {
    const values = [...(await (await program.run([batch])).read())];
    return answers.map(({ ids }) => values.splice(0, ids.length));
  } finally {
    program.dispose();
  }
}
