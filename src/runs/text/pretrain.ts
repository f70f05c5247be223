// A pretraining run: a corpus of text or token files, read in windows of `seqLen` tokens.

import { type Corpus, openCorpus, sliceTokens, splitCorpus } from "../../data/datasets/corpus.ts";
import { InputError } from "../../errors.ts";
import { configOf } from "../../hf/model-source.ts";
import type { ByteSource } from "../../io/store.ts";
import { pretrainTask, type Window } from "../../trainers/tasks/pretrain.ts";
import type { RunData } from "../setup.ts";
import type { DataContext, Recipe } from "./recipe.ts";

export const PRETRAIN: Recipe<Window> = {
  seqLen: () => 128,
  lr: ({ isPretrained }) => (isPretrained ? 1e-4 : 1e-3),
  sequences: (ids) => ({ text: { ids, lossMask: new Uint8Array(ids.length).fill(1, 1) } }),
  largestRow: (seqLen) => new Uint32Array(seqLen + 1),

  task({ seqLen, documentMask }, settings, { tokenizer }) {
    if (documentMask && tokenizer?.eosId === undefined)
      throw new InputError("`documentMask` needs to know the end token. Give a `tokenizer` that has one.");
    return pretrainTask({ ...settings, seqLen, documentEnd: documentMask ? tokenizer?.eosId : undefined });
  },

  async openData(context) {
    const { config, source, files } = context;
    const { seqLen, valSplit } = config;
    const metadata = files.train.find(({ name }) => /(^|[/\\])metadata\.(jsonl|csv|parquet)$/.test(name));
    if (metadata) await (await import("./example-rows.ts")).refuseCaptions(metadata);
    const corpus = await corpusOf(files.train, context);
    const parts = context.filesInRelease1 ? await splitAsInRelease1(corpus, context) : splitCorpus(corpus, config);
    const train = windowsOf(parts.train, seqLen, "training");
    let validation = valSplit > 0 ? windowsOf(parts.validation, seqLen, "evaluation") : undefined;
    if (files.validation.length > 0)
      validation = windowsOf(await corpusOf(files.validation, context), seqLen, "evaluation");
    return { train, validation, longest: seqLen, source, notes: [], hasImages: false };
  },

  async openEvaluation(context) {
    const corpus = await corpusOf(context.files.train, context);
    const seqLen = Math.min(context.config.seqLen, Math.max(1, corpus.length - 1));
    return { data: windowsOf(corpus, seqLen, "evaluation"), seqLen };
  },
};

function corpusOf(files: readonly ByteSource[], { config, source, signal }: DataContext): Promise<Corpus> {
  const { vocabSize } = configOf(source);
  return openCorpus(files, { tokenizer: source.tokenizer, tokenDtype: config.tokenDtype, vocabSize, signal });
}

/** Release 0.1 held out the end of its files, among which may be some that are not trained on today. */
async function splitAsInRelease1(
  corpus: Corpus,
  context: DataContext,
): Promise<Record<"train" | "validation", Corpus>> {
  const { config, files, filesInRelease1: before = files.train } = context;
  if (before.length === files.train.length) return splitCorpus(corpus, config, true);
  const { validation } = splitCorpus(await corpusOf(before, context), config, true);
  let [missing, end] = [validation.length, corpus.length];
  for (const file of before.toReversed()) {
    if (missing <= 0) break;
    const { length } = await corpusOf([file], context);
    if (files.train.some(({ name }) => name === file.name)) end -= Math.min(missing, length);
    missing -= length;
  }
  return { train: { ...corpus, ...sliceTokens(corpus, 0, end) }, validation };
}

/**
 * Windows at a stride of `seqLen`. The tokens after the last whole window are not trained on. In evaluation they form a
 * shorter one, so that every token counts.
 */
function windowsOf(corpus: Corpus, seqLen: number, use: "training" | "evaluation"): RunData<Window> {
  const length = (use === "training" ? Math.floor : Math.ceil)((corpus.length - 1) / seqLen);
  const tokens = Math.min(length * seqLen, corpus.length - 1);
  if (length < 1) {
    const advice = use === "training" ? "Give more data, or a shorter `seqLen`." : "Hold out more.";
    throw new InputError(
      `${corpus.name} gives ${corpus.length} tokens for ${use}, and a row needs ${use === "training" ? seqLen + 1 : 2}. ${advice}`,
    );
  }
  return {
    length,
    read: (index) => corpus.read(index * seqLen, Math.min(seqLen, tokens - index * seqLen) + 1),
    fingerprint: corpus.fingerprint,
    tokens,
    targetTokens: tokens,
    skipped: corpus.skipped,
    largest: (count) => Array<Window>(count).fill(new Uint32Array(seqLen + 1)),
    verify: corpus.verify,
  };
}
