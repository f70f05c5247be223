// The one description of a run. The flags, `--help`, config files, the playground's form and run.json all come from it.

import { z } from "zod";
import { InputError } from "../errors.ts";
import { PRESETS } from "../models/presets.ts";
import { SCHEDULES } from "../optim/schedules.ts";
import { flagOf, optionsOf, TYPES } from "./options.ts";

const { count, whole, positive, amount, fraction, share, cadence, flag, text, path, files, choice } = TYPES;
const [job, data, length, rate, reports, selection] = [
  "Job",
  "Data",
  "Batches",
  "Optimizer",
  "Reports and checkpoints",
  "Choosing the best",
].map(optionsOf);

export const BUILT_IN_TEXT = "builtin:moby-dick";
const presets = Object.entries(PRESETS).map(([name, { about }]) => `${name} ${about}`);

export const RUN_SCHEMA = z.object({
  task: job(choice(["pretrain"]), "pretrain", "What to train"),
  model: job(path, "tiny", {
    help: `A preset (${presets.join(", ")}), a Hugging Face folder, a run folder, or a config.json for fresh weights`,
    aliases: ["model_name_or_path"],
  }),
  tokenizer: job(
    path,
    undefined,
    'A tokenizer.json, its folder, or "bytes". Default: the model\'s, or bytes for fresh weights',
  ),
  vocabSize: job(
    count,
    undefined,
    "The vocabulary of fresh weights. Default: the tokenizer's, or what a token file needs",
  ),
  out: job(path, undefined, { help: "The run folder. Default: a fresh one under runs/", aliases: ["output_dir"] }),
  resume: job(path, "auto", {
    help: "auto continues the run in --out, never refuses to, and a run or checkpoint folder continues that one",
    placeholder: "auto|never|PATH",
    aliases: ["resume_from_checkpoint"],
  }),
  seed: job(whole, 0, "Decides the first weights, the order of the data, dropout and samples"),
  gpus: job(
    { ...count, schema: count.schema.refine((gpus) => gpus === 1), expected: "1 in this version" },
    1,
    "GPUs to train on. This version uses one",
  ),
  precision: job(choice(["f32"], { fp32: "f32" }), "f32", "The type of weights, activations and gradients"),
  tune: job(
    choice(["auto", "off"], { true: "auto", on: "auto", false: "off" }),
    "auto",
    "Whether to time kernel variants first",
  ),

  trainData: data(files, undefined, {
    help: "Files, folders or globs: text, JSONL or token files",
    aliases: ["train_manifest"],
  }),
  valData: data(files, undefined, { help: "The same, for evaluation", aliases: ["val_manifest"] }),
  valSplit: data(fraction, 0, "Without --val-data, holds out this share from the end of the data"),
  tokenDtype: data(
    choice(["u16", "u32"], { uint16: "u16", uint32: "u32" }),
    undefined,
    "The width of ids in a headerless .bin file",
  ),
  seqLen: data(count, 128, "Tokens in a row"),
  documentMask: data(flag, false, "Keeps attention from crossing the end of a document"),
  shuffle: data(flag, true, "Takes the rows in a new order in each epoch"),

  batchSize: length(count, 8, { help: "Rows in a micro-batch", aliases: ["per_device_train_batch_size"] }),
  gradAccum: length(count, 1, { help: "Micro-batches in a step", aliases: ["gradient_accumulation_steps"] }),
  gradCheckpoint: length(flag, false, {
    help: "Saves memory by computing each block twice",
    aliases: ["gradient_checkpointing"],
  }),
  epochs: length(positive, 1, {
    help: "Passes over the data, unless --max-steps is set",
    aliases: ["num_train_epochs"],
  }),
  maxSteps: length(count, undefined, "Steps to train, over as many epochs as that takes"),

  lr: rate(amount, 1e-3, { help: "The peak learning rate", aliases: ["learning_rate"] }),
  schedule: rate(choice(SCHEDULES, { constant_with_warmup: "constant" }), "cosine", {
    help: "The rate after warm-up. For noam, --lr is a multiplier",
    aliases: ["lr_scheduler_type"],
  }),
  warmupSteps: rate(whole, undefined, "Steps over which the rate rises from 0. Default: none"),
  warmupRatio: rate(share, undefined, "The same, as a share of all steps"),
  minLr: rate(amount, 0, "The rate at which the schedule ends"),
  numCycles: rate(count, 1, "Cycles of cosine_with_restarts"),
  adamBeta1: rate(fraction, 0.9, "How long AdamW remembers gradients"),
  adamBeta2: rate(fraction, 0.999, "How long it remembers their squares"),
  adamEps: rate(positive, 1e-8, { help: "Added to AdamW's denominator", aliases: ["adam_epsilon"] }),
  weightDecay: rate(amount, 0.01, "Applies to tensors of two or more dimensions"),
  gradClip: rate(amount, 1, { help: "The largest global norm of the gradients. 0 is off", aliases: ["max_grad_norm"] }),
  dropout: rate(fraction, 0, "Dropout on what each attention and MLP adds"),

  logEvery: reports(cadence, 10, {
    help: "Steps between metrics. The first and last are always logged",
    aliases: ["logging_steps"],
  }),
  evalEvery: reports(cadence, 500, {
    help: "Steps between evaluations. 0 is only at the end",
    aliases: ["eval_steps"],
  }),
  evalBatchSize: reports(count, undefined, { help: "Default: --batch-size", aliases: ["per_device_eval_batch_size"] }),
  saveEvery: reports(cadence, 500, {
    help: "Steps between checkpoints. 0 is only at the end",
    aliases: ["save_steps"],
  }),
  keepLast: reports(count, 2, "How many of the newest checkpoints to keep"),
  sampleEvery: reports(cadence, 0, "Steps between samples of text. 0 is never"),
  samplePrompt: reports(text, "", "What those samples continue"),
  sampleTokens: reports(count, 120, "Their length"),
  exportDtype: reports(choice(["f32", "f16", "bf16"]), "f32", "The type of the weights in final/"),

  bestMetric: selection(text, "eval_loss", {
    help: "The evaluation metric that ranks checkpoints",
    placeholder: "NAME",
  }),
  keepBest: selection(whole, 1, "How many of the best checkpoints to keep as well"),
  loadBest: selection(flag, false, "Exports the best checkpoint instead of the last"),
  patience: selection(count, undefined, "Stops after this many evaluations in a row without improvement"),
  minDelta: selection(amount, 0, "The least change that counts as an improvement"),
});

export type RunConfig = z.output<typeof RUN_SCHEMA>;

/** Paths, globs, and in a browser `File`s. */
type Files = string | Blob | readonly (string | Blob)[];

/** The settings of a run, as the runner's flags in camelCase. */
export type TrainOptions = Partial<Omit<RunConfig, "trainData" | "valData">> & {
  trainData?: Files;
  valData?: Files;
  /** Stops the run at the end of the current step, with a checkpoint. */
  signal?: AbortSignal;
};

/** What runs when neither a task nor data is named. */
export const DEMO: Partial<RunConfig> = {
  model: "nano",
  trainData: [BUILT_IN_TEXT],
  valSplit: 0.01,
  seqLen: 32,
  maxSteps: 750,
  lr: 4e-3,
  schedule: "linear",
  warmupRatio: 0.3,
  adamBeta2: 0.95,
  evalEvery: 250,
  saveEvery: 250,
  sampleEvery: 250,
  samplePrompt: "The whale",
  tune: "off",
};

/** Two ways to say one thing. */
const RIVALS = [
  ["maxSteps", "epochs"],
  ["warmupSteps", "warmupRatio"],
  ["valData", "valSplit"],
];

/** `given` over `base`. A setting also replaces the other way of saying it. */
export function override<T extends object>(base: T, given: T): T {
  const replaced = RIVALS.filter((pair) => pair.some((key) => key in given)).flat();
  return { ...Object.fromEntries(Object.entries(base).filter(([key]) => !replaced.includes(key))), ...given };
}

export function resolveConfig(given: Partial<RunConfig>): RunConfig {
  const config = RUN_SCHEMA.parse(override(given.task || given.trainData ? {} : DEMO, given));
  const refuse = (wrong: unknown, message: string): void => {
    if (wrong) throw new InputError(message);
  };
  refuse(
    !config.trainData,
    `There is nothing to train on. Give --train-data, or ${BUILT_IN_TEXT} for the built-in text.`,
  );
  refuse(config.warmupSteps && config.warmupRatio, "Give --warmup-steps or --warmup-ratio, not both.");
  refuse(config.valData && config.valSplit, "Give --val-data or --val-split, not both.");
  refuse(config.minLr > config.lr, `--min-lr (${config.minLr}) is above --lr (${config.lr}).`);
  refuse(config.loadBest && config.keepBest === 0, "--load-best needs --keep-best of at least 1.");
  for (const key of ["loadBest", "patience"] as const) {
    refuse(config[key] && !config.valData && !config.valSplit, `${flagOf(key)} needs --val-data or --val-split.`);
  }
  return config;
}

const sampling = optionsOf("Sampling");

export const GENERATE_SCHEMA = z.object({
  maxNewTokens: sampling(count, 200, "The most tokens to write"),
  temperature: sampling(amount, 0.8, "Higher is more varied. 0 always takes the likeliest token"),
  topK: sampling(whole, 0, "Keeps the k likeliest tokens. 0 keeps all"),
  topP: sampling(share, 1, "Keeps the likeliest tokens whose probabilities add up to this"),
  seed: sampling(whole, undefined, "The same seed gives the same text. Default: a new one each time"),
});

export type GenerateOptions = Partial<z.output<typeof GENERATE_SCHEMA>> & { signal?: AbortSignal };
