// A trained model in use: it writes text, and it is evaluated.

import { z } from "zod";
import { openCorpus } from "../data/corpus.ts";
import { continuationDecoder } from "../data/tokenizer.ts";
import { InputError } from "../errors.ts";
import { Decoder } from "../models/decoder.ts";
import { generateIds } from "../models/generator.ts";
import { loadWeights } from "../models/weight-names.ts";
import { GENERATE_SCHEMA, type GenerateOptions, RUN_SCHEMA, type TrainOptions } from "./config.ts";
import { Evaluator, type Metrics } from "./evaluator.ts";
import type { Host } from "./host.ts";
import { openFiles } from "./job.ts";
import { configOf, type ModelSource, openModelSource, stopIdsOf } from "./model-source.ts";
import { optionsOf, parseOptions, TYPES } from "./options.ts";
import { pretrainTask, windowsOf } from "./tasks/pretrain.ts";

const option = optionsOf("Model");

export const LOAD_SCHEMA = z.object({
  model: option(TYPES.path, undefined, {
    help: "A Hugging Face folder or a run folder",
    aliases: ["model_name_or_path"],
  }),
  tokenizer: option(TYPES.path, undefined, 'A tokenizer.json, its folder, or "bytes". Default: the model\'s'),
});

export const EVALUATE_SCHEMA = RUN_SCHEMA.pick({
  valData: true,
  tokenDtype: true,
  documentMask: true,
  batchSize: true,
}).extend({
  seqLen: optionsOf("Data")(TYPES.count, undefined, "Tokens in a row. Default: the model's context, up to 1,024"),
});

export interface LoadOptions {
  model: string;
  tokenizer?: string;
  signal?: AbortSignal;
}

export type EvaluateOptions = Pick<TrainOptions, keyof typeof EVALUATE_SCHEMA.shape | "signal">;

export interface LanguageModel {
  /** The text that continues `prompt`, in pieces as it is written. */
  generate(prompt: string, options?: GenerateOptions): AsyncGenerator<string>;
  /** `eval_loss`, `eval_perplexity` and `eval_tokens` over `valData`. */
  evaluate(options: EvaluateOptions): Promise<Record<string, number>>;
  /** Frees the GPU. */
  dispose(): Promise<void>;
}

export async function loadModelOn(host: Host, { signal, ...options }: LoadOptions): Promise<LanguageModel> {
  const { model: path, tokenizer } = parseOptions(LOAD_SCHEMA, options);
  if (!path) throw new InputError("Give --model: a Hugging Face folder or a run folder.");
  const source = await openModelSource(host.store, path, tokenizer);
  if (!source.weights)
    throw new InputError(`${path} has no weights. Train it first, and give the run folder as --model.`);
  const config = configOf(source);
  const device = await host.openDevice();
  try {
    const model = new Decoder(device, config);
    await loadWeights(model, source.weights, signal);
    return {
      generate: (prompt, settings) => generateText(model, source, prompt, settings),
      evaluate: (settings) => evaluateText(host, model, source, settings),
      dispose: async () => device.destroy(),
    };
  } catch (error) {
    device.destroy();
    throw error;
  }
}

export async function* generateText(
  model: Decoder,
  source: ModelSource,
  prompt: string,
  { signal, ...options }: GenerateOptions = {},
): AsyncGenerator<string> {
  const { seed = Math.floor(Math.random() * 2 ** 32), ...sampling } = parseOptions(GENERATE_SCHEMA, options);
  const { tokenizer } = source;
  if (!tokenizer) throw new InputError("The model has no tokenizer.json. Give one with --tokenizer.");
  const encoded = tokenizer.encode(prompt);
  // The model needs something to continue: the start of a document, or else of a line.
  const ids = encoded.length > 0 ? encoded : tokenizer.bosId === undefined ? tokenizer.encode("\n") : [tokenizer.bosId];
  const decoder = continuationDecoder(tokenizer, ids);
  for await (const id of generateIds(model, ids, { ...sampling, seed, signal, stopIds: stopIdsOf(source) })) {
    const text = decoder.push(id);
    if (text) yield text;
  }
  const rest = decoder.flush();
  if (rest) yield rest;
}

async function evaluateText(
  host: Host,
  model: Decoder,
  { tokenizer }: ModelSource,
  { signal, ...options }: EvaluateOptions,
): Promise<Metrics> {
  const { vocabSize, context } = model.config;
  const {
    valData,
    tokenDtype,
    documentMask,
    batchSize,
    seqLen = Math.min(context, 1024),
  } = parseOptions(EVALUATE_SCHEMA, options);
  if (!valData) throw new InputError("There is nothing to evaluate on. Give --val-data.");
  const corpus = await openCorpus(await openFiles(host.store, valData), { tokenizer, tokenDtype, vocabSize, signal });
  const rows = windowsOf(corpus, seqLen, "evaluation");
  const task = pretrainTask(
    { seqLen: rows.tokens / rows.length, documentMask, dropout: 0, gradCheckpoint: false },
    tokenizer?.eosId,
  );
  const evaluator = new Evaluator(model, task, Math.min(batchSize, rows.length));
  try {
    const metrics = await evaluator.evaluate(rows, signal);
    if (!metrics) throw signal?.reason;
    return { ...metrics, eval_perplexity: Math.exp(metrics.eval_loss), eval_tokens: rows.scoredTokens };
  } finally {
    evaluator.dispose();
  }
}
