// In the worker: the text that a model reads until the visitor writes one. It is like what the model was trained on.

import type { Context } from "../../../src/browser/internal.ts";
import { withScratchTrainer } from "../../../src/profiling/index.ts";
import { type MarkedRow, readRunRecord, savedConfig } from "../../../src/runs/index.ts";
import { STARTER } from "../preferences/starter.ts";
import { REVIEW_PROMPTS } from "../toys/reviews.ts";
import { sourcesOf } from "../worker/sources.ts";

export interface Example {
  readonly text: string;
  /** Prompts that the loss mask left out, so that the model has not learnt to predict them. */
  readonly prompts: readonly string[];
}

const GENERAL = "The capital of France is Paris, and the capital of Japan is";
const TARGET_CHARACTERS = 40;

/** Call it once the visitor has allowed what `model` fetches. It fetches nothing else. */
export async function exampleFor({ host, signal }: Context, model: string): Promise<Example> {
  if (model === STARTER) return { text: "The film was brilliant, above all its ", prompts: REVIEW_PROMPTS };
  const [run] = /^\/runs\/[^/]+/.exec(host.absolute(model)) ?? [];
  const record = run && (await readRunRecord(host.store, run));
  if (!record) return { text: GENERAL, prompts: [] };

  const { task, samplePrompt, trainData, valData } = savedConfig(record, run);
  const plain = { text: samplePrompt || GENERAL, prompts: [] };
  const [allowed, needed] = [await sourcesOf(host, model), await sourcesOf(host, run)];
  const stored = await Promise.all([trainData, valData].flat().map((name) => !name || host.store.kind(String(name))));
  const fetches = !stored.every(Boolean) || needed.remote.some((name) => !allowed.remote.includes(name));
  if (fetches || task === "grpo" || (task === "pretrain" && samplePrompt)) return plain;

  // A run that came without its data has no first row.
  const [row] = await withScratchTrainer(host, { model: run }, signal, async (_, { train, markRow }) =>
    markRow(await train.read(0)),
  ).catch((): MarkedRow => []);
  const first = row?.stretches.findIndex(({ scored }) => scored) ?? -1;
  if (first < 0 || row.images?.length) return plain;
  const texts = row.stretches.map(({ text }) => text);
  const prompt = texts.slice(0, first).join("");
  // The end token and the last character are left for the model to predict.
  const target = [...texts[first].replace(/<[^<>]+>\s*$/, "")].slice(0, -1).slice(0, TARGET_CHARACTERS);
  return { text: prompt + target.join(""), prompts: task === "pretrain" ? [] : [prompt] };
}
