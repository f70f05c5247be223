// A trained model in use: generation and evaluation, and between them the training of its LoRA adapter (learner.ts).

import { z } from "zod";
import type { Message } from "../data/chat/chat.ts";
import { InputError } from "../errors.ts";
import { QUANTIZED_TYPES, type QuantizedType } from "../gpu/number-types.ts";
import { CausalLM } from "../hf/causal-lm.ts";
import { promptFormOf } from "../hf/generation-config.ts";
import { type ModelSource, openModelSource } from "../hf/model-source.ts";
import type { SaveOptions } from "../hf/save.ts";
import type { Host } from "../host.ts";
import type { Progress, Watch } from "../io/progress.ts";
import { positionLimit } from "../models/config.ts";
import { resolveConfig, type TrainOptions, withRate, withSeqLen } from "../runs/config/config.ts";
import type { GenerateOptions } from "../runs/config/generate-schema.ts";
import { optionsOf, parseOptions, TYPES } from "../runs/config/options.ts";
import { RUN_SCHEMA } from "../runs/config/schema.ts";
import { openValidation } from "../runs/data-files.ts";
import { loraOf } from "../runs/text/lora-options.ts";
import { recipeOf } from "../runs/text/recipes.ts";
import type { Metrics } from "../trainers/meter.ts";
import { evaluate } from "./evaluate.ts";
import { generateText } from "./generate.ts";
import { Learned } from "./learned.ts";
import type { LearnEvent, LearnOptions } from "./learner.ts";

const option = optionsOf("Model");

export const LOAD_SCHEMA = z.object({
  model: option(TYPES.path, undefined, {
    help: "A Hugging Face folder or Hub id, or a run folder",
    aliases: ["model_name_or_path"],
  }),
  adapter: option(TYPES.path, undefined, "A PEFT folder, Hub id or run folder whose LoRA adapter to apply"),
  otherBase: option(TYPES.flag, undefined, "Applies the adapter to a model other than the one that it was trained on"),
  tokenizer: option(TYPES.path, undefined, 'A tokenizer.json, its folder, or "bytes". Default: the model\'s'),
  quantize: option(TYPES.choice(QUANTIZED_TYPES), undefined, "Quantizes the matrices as they load, to save memory"),
});

const LORA_SCHEMA = RUN_SCHEMA.pick({
  loraR: true,
  loraAlpha: true,
  loraTargets: true,
  loraDropout: true,
  loraInit: true,
  loraRslora: true,
  trainVision: true,
});

export const EVALUATE_SCHEMA = RUN_SCHEMA.pick({
  valData: true,
  datasetConfig: true,
  datasetTestSplit: true,
  encoding: true,
  tokenDtype: true,
  documentMask: true,
  batchSize: true,
  columns: true,
  systemPrompt: true,
}).extend({
  chat: optionsOf("Data")(
    TYPES.flag,
    undefined,
    "With sft, sends plain prompts and answers through the chat template. Default: as the model's run did",
  ),
  task: optionsOf("Data")(
    TYPES.choice(["pretrain", "sft"]),
    "pretrain",
    "With sft, the data is prompts and answers, and only answers count in the loss",
  ),
  seqLen: optionsOf("Data")(
    TYPES.count,
    undefined,
    "The most tokens in a row. Default: the model's context, up to 1,024. With sft, as in training",
  ),
});

/** `loraR` gives the model a new LoRA adapter for `train`, which the other `lora...` settings shape as in a run. */
export interface LoadOptions extends Pick<TrainOptions, keyof typeof LORA_SCHEMA.shape> {
  model: string;
  adapter?: string;
  /** Applies the adapter to a model other than the one that it was trained on. */
  otherBase?: boolean;
  tokenizer?: string;
  /** Quantizes the matrices as they load, to save memory. */
  quantize?: QuantizedType;
  signal?: AbortSignal;
  /** Called during a download. */
  onProgress?(progress: Progress): void;
  /** Called by `evaluate` with what training would say of the same data, such as which rows were skipped. */
  onNote?(message: string): void;
}

export type EvaluateOptions = Pick<TrainOptions, Exclude<keyof typeof EVALUATE_SCHEMA.shape, "task"> | "signal"> & {
  task?: "pretrain" | "sft";
};

export interface LanguageModel {
  /** The text that continues `prompt`, or the answer to a chat, in pieces as it is written. */
  generate(prompt: string | readonly Message[], options?: GenerateOptions): AsyncGenerator<string>;
  /** `eval_loss`, `eval_perplexity` and `eval_tokens` over `valData`, with `eval_skipped_rows` and `eval_truncated_rows`. */
  evaluate(options: EvaluateOptions): Promise<Record<string, number>>;
  /**
   * Trains the LoRA adapter while its events are read. It continues the adapter and the AdamW state of the last call,
   * and the reference is always the model with its adapter off. It stores nothing.
   */
  train(options: LearnOptions): AsyncGenerator<LearnEvent>;
  /** Writes a PEFT folder, with the AdamW state, that `adapter` loads. Without a LoRA adapter, it writes the model. */
  save(folder: string, options?: SaveOptions): Promise<void>;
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
  const source = await openModelSource(host, { ...names, model, adapter }, watch);
  if (!source.weights)
    throw new InputError(`${model} has no weights. Train it first, and give the run folder as \`model\`.`);
  return source;
}

export async function loadModelOn(
  host: Host,
  { signal, onProgress, onNote, ...options }: LoadOptions,
): Promise<LanguageModel> {
  const { model, adapter, otherBase, tokenizer, quantize, ...shape } = parseOptions(
    LOAD_SCHEMA.extend(LORA_SCHEMA.shape),
    options,
  );
  const source = await openTrained(host, { model, adapter, otherBase, tokenizer }, { signal, onProgress });
  const lora = loraOf(source, RUN_SCHEMA.parse(shape));
  const device = await host.openDevice();
  try {
    const loaded = new CausalLM(device, { ...source, lora }, { quantize, trains: lora !== undefined });
    await loaded.load(signal);
    const learned = await Learned.open(host, loaded);
    const { turns } = learned;
    return {
      generate: (prompt, settings) =>
        turns.share(generateText(loaded.decoder, loaded.source, prompt, settings, host.store)),
      evaluate: (settings) => turns.beside(() => evaluateText(host, loaded, settings, onNote)),
      // A page loads the trainer only when it needs it.
      async *train(settings) {
        yield* (await import("./learner.ts")).learn(host, learned, settings);
      },
      save: (folder, settings) => learned.save(host, folder, settings),
      dispose: async () => device.destroy(),
    };
  } catch (error) {
    device.destroy();
    throw error;
  }
}

export async function evaluateText(
  host: Host,
  model: CausalLM,
  { signal, ...options }: EvaluateOptions,
  onNote: LoadOptions["onNote"],
): Promise<Metrics> {
  const { store, rowCache } = host;
  const { source } = model;
  const { context } = model.decoder.config;
  const { valData, ...settings } = parseOptions(EVALUATE_SCHEMA, options);
  if (!valData) throw new InputError("There is nothing to evaluate on. Give `valData`.");
  const form = settings.task === "sft" && settings.chat !== false ? promptFormOf(source) : undefined;
  const { chat = form?.chat, systemPrompt = form?.systemPrompt } = settings;
  const given = resolveConfig({
    ...settings,
    ...(chat && { chat }),
    ...(systemPrompt && { systemPrompt }),
    model: source.name,
    trainData: valData,
  });
  const recipe = await recipeOf(settings.task);
  const suggested = settings.task === "sft" ? recipe.seqLen(source) : Math.min(context, 1024);
  const config = withSeqLen(withRate(given, 0), suggested, positionLimit(model.decoder.config));
  const files = { train: await openValidation(host, valData, config, signal), validation: [] };
  const reading = { store, rowCache, config, source, files, signal };
  const opened = await recipe.openEvaluation?.(reading);
  const read = opened ? { train: opened.data, hasImages: false, notes: [] } : await recipe.openData(reading);
  const { train: data, hasImages, notes } = read;
  const task = recipe.task({ ...config, seqLen: opened?.seqLen ?? config.seqLen }, { hasImages }, source);
  const metrics = await evaluate(model, task, data, { batchSize: config.batchSize, signal });
  const { count, examples } = data.skipped;
  for (const note of notes) onNote?.(note);
  if (count > 0) onNote?.([`Skipped ${count} of the rows and files:`, ...examples].join("\n  "));
  return {
    ...metrics,
    eval_perplexity: Math.exp(metrics.eval_loss),
    eval_tokens: data.targetTokens,
    eval_skipped_rows: count,
    eval_truncated_rows: data.truncated ?? 0,
  };
}
