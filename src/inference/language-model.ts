// A trained model in use: generation and evaluation.

import { z } from "zod";
import type { Message } from "../data/chat/chat.ts";
import { continuationDecoder, type Tokenizer } from "../data/tokenizers/tokenizer.ts";
import { InputError } from "../errors.ts";
import { QUANTIZED_TYPES, type QuantizedType } from "../gpu/number-types.ts";
import { CausalLM } from "../hf/causal-lm.ts";
import { type ModelSource, openModelSource, stopIdsOf } from "../hf/model-source.ts";
import type { Host } from "../host.ts";
import type { Progress, Watch } from "../io/progress.ts";
import type { Store } from "../io/store.ts";
import type { Decoder } from "../models/decoder.ts";
import type { ShownImage } from "../models/vision.ts";
import { resolveConfig, type TrainOptions, withRate, withSeqLen } from "../runs/config/config.ts";
import { optionsOf, parseOptions, TYPES } from "../runs/config/options.ts";
import { GENERATE_SCHEMA, type GenerateOptions, RUN_SCHEMA } from "../runs/config/schema.ts";
import { openValidation } from "../runs/data-files.ts";
import { RECIPES } from "../runs/text/recipes.ts";
import { evaluate } from "../trainers/evaluate.ts";
import type { Metrics } from "../trainers/meter.ts";

const option = optionsOf("Model");

export const LOAD_SCHEMA = z.object({
  model: option(TYPES.path, undefined, {
    help: "A Hugging Face folder or Hub id, or a run folder",
    aliases: ["model_name_or_path"],
  }),
  adapter: option(TYPES.path, undefined, "A PEFT folder, Hub id or run folder whose LoRA adapter to apply"),
  tokenizer: option(TYPES.path, undefined, 'A tokenizer.json, its folder, or "bytes". Default: the model\'s'),
  quantize: option(TYPES.choice(QUANTIZED_TYPES), undefined, "Quantizes the matrices as they load, to save memory"),
});

export const EVALUATE_SCHEMA = RUN_SCHEMA.pick({
  valData: true,
  encoding: true,
  tokenDtype: true,
  documentMask: true,
  batchSize: true,
  columns: true,
  systemPrompt: true,
}).extend({
  task: optionsOf("Data")(
    TYPES.choice(["pretrain", "sft"]),
    "pretrain",
    "With sft, the data is prompts and answers, and only answers are scored",
  ),
  seqLen: optionsOf("Data")(
    TYPES.count,
    undefined,
    "The most tokens in a row. Default: the model's context, up to 1,024",
  ),
});

export interface LoadOptions {
  model: string;
  adapter?: string;
  tokenizer?: string;
  /** Quantizes the matrices as they load, to save memory. */
  quantize?: QuantizedType;
  signal?: AbortSignal;
  /** Called during a download. */
  onProgress?(progress: Progress): void;
}

export type EvaluateOptions = Pick<TrainOptions, Exclude<keyof typeof EVALUATE_SCHEMA.shape, "task"> | "signal"> & {
  task?: "pretrain" | "sft";
};

export interface LanguageModel {
  /** The text that continues `prompt`, or the answer to a chat, in pieces as it is written. */
  generate(prompt: string | readonly Message[], options?: GenerateOptions): AsyncGenerator<string>;
  /** `eval_loss`, `eval_perplexity` and `eval_tokens` over `valData`. */
  evaluate(options: EvaluateOptions): Promise<Record<string, number>>;
  /** Frees the GPU. */
  dispose(): Promise<void>;
}

/** A model that has weights. A LoRA adapter may be given alone, since it names its base. */
export async function openTrained(
  host: Host,
  names: Partial<z.output<typeof LOAD_SCHEMA>>,
  watch: Watch,
): Promise<ModelSource> {
  const [model, adapter] = names.model ? [names.model, names.adapter] : [names.adapter];
  if (!model) throw new InputError("Give `model`: a Hugging Face folder or Hub id, or a run folder.");
  const source = await openModelSource(host, { model, adapter, tokenizer: names.tokenizer }, watch);
  if (!source.weights)
    throw new InputError(`${model} has no weights. Train it first, and give the run folder as \`model\`.`);
  return source;
}

export async function loadModelOn(host: Host, { signal, onProgress, ...options }: LoadOptions): Promise<LanguageModel> {
  const { quantize, ...names } = parseOptions(LOAD_SCHEMA, options);
  const source = await openTrained(host, names, { signal, onProgress });
  const device = await host.openDevice();
  try {
    const loaded = new CausalLM(device, source, { quantize });
    await loaded.load(signal);
    const model = loaded.decoder;
    return {
      generate: (prompt, settings) => generateText(model, source, prompt, settings, host.store),
      evaluate: (settings) => evaluateText(host, loaded, settings),
      dispose: async () => device.destroy(),
    };
  } catch (error) {
    device.destroy();
    throw error;
  }
}

/** `store` is where images are found that are given by their paths. */
export async function* generateText(
  model: Decoder,
  source: ModelSource,
  prompt: string | readonly Message[],
  { signal, images: files = [], ...options }: GenerateOptions = {},
  store?: Store,
): AsyncGenerator<string> {
  const { seed = Math.floor(Math.random() * 2 ** 32), ...sampling } = parseOptions(GENERATE_SCHEMA, options);
  const { tokenizer, ids, stopIds, images } = await encodePrompt(model, source, prompt, files, store);
  const decoder = continuationDecoder(tokenizer, ids);
  // A page loads generation only when it needs it.
  const { generateIds } = await import("../models/generator.ts");
  for await (const id of generateIds(model, ids, { ...sampling, seed, signal, stopIds, images })) {
    const text = decoder.push(id);
    if (text) yield text;
  }
  const rest = decoder.flush();
  if (rest) yield rest;
}

type Prompt = { ids: number[]; stopIds: number[]; images?: ShownImage[] };

/** The ids from which the model writes, and those at which it stops. */
export async function encodePrompt(
  model: Decoder,
  source: ModelSource,
  prompt: string | readonly Message[],
  files: readonly (string | Blob)[] = [],
  store?: Store,
): Promise<Prompt & { tokenizer: Tokenizer }> {
  const { tokenizer } = source;
  if (!tokenizer) throw new InputError("The model has no tokenizer.json. Give one with `tokenizer`.");
  const { vocabSize, vision } = model.config;
  if (!Array.isArray(files)) throw new InputError("images must be a list of paths or files.");
  if (files.length > 0 && !vision) throw new InputError(`${source.name}: this model reads no images.`);
  const { ids, stopIds, images }: Prompt =
    vision && files.length > 0
      ? await (await import("./image-prompt.ts")).promptWithImages(tokenizer, prompt, files, vision, store)
      : typeof prompt === "string"
        ? { ids: openingOf(tokenizer, prompt), stopIds: [] }
        : await chatOf(tokenizer, prompt);
  if (ids.some((id) => id >= vocabSize && !(images && id === vision?.ids.placeholder))) {
    throw new InputError(
      `The tokenizer gives ids outside the model's vocabulary of ${vocabSize}. Is it the model's own?`,
    );
  }
  return { tokenizer, ids, images, stopIds: [...stopIdsOf(source), ...stopIds] };
}

/** A page loads the template engine only when it needs it. */
async function chatOf(tokenizer: Tokenizer, messages: readonly Message[]): Promise<Prompt> {
  const { chatPrompt, withChatTemplate } = await import("../data/chat/chat.ts");
  return chatPrompt(withChatTemplate(tokenizer), messages);
}

/** The model needs something to continue. Without a prompt, that is the start of a document, or else of a line. */
function openingOf(tokenizer: Tokenizer, prompt: string): number[] {
  const ids = tokenizer.encode(prompt);
  if (ids.length > 0) return ids;
  return tokenizer.bosId === undefined ? tokenizer.encode("\n") : [tokenizer.bosId];
}

async function evaluateText(
  { store }: Host,
  model: CausalLM,
  { signal, ...options }: EvaluateOptions,
): Promise<Metrics> {
  const { source } = model;
  const { context, rope } = model.decoder.config;
  const { valData, seqLen = Math.min(context, 1024), ...settings } = parseOptions(EVALUATE_SCHEMA, options);
  if (!valData) throw new InputError("There is nothing to evaluate on. Give `valData`.");
  const given = resolveConfig({ ...settings, seqLen, model: source.name, trainData: valData });
  const recipe = RECIPES[settings.task];
  const config = withSeqLen(withRate(given, 0), recipe.seqLen, rope ? Infinity : context);
  const files = { train: await openValidation(store, valData, config), validation: [] };
  const reading = { store, config, source, files, signal };
  const opened = await recipe.openEvaluation?.(reading);
  const { train: data, hasImages } = opened ? { train: opened.data, hasImages: false } : await recipe.openData(reading);
  const task = recipe.task({ ...config, seqLen: opened?.seqLen ?? seqLen }, { hasImages }, source);
  const metrics = await evaluate(model, task, data, { batchSize: config.batchSize, signal });
  return { ...metrics, eval_perplexity: Math.exp(metrics.eval_loss), eval_tokens: data.targetTokens };
}
