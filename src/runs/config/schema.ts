// The one description of a run. The flags, `--help`, config files, the playground's form and run.json all come from it.

import { z } from "zod";
import { PRECISIONS } from "../../gpu/device.ts";
import { QUANTIZED_TYPES } from "../../gpu/number-types.ts";
import { PRESETS } from "../../hf/presets.ts";
import { encodingNamed } from "../../io/encodings.ts";
import { SCHEDULES } from "../../optim/schedules.ts";
import { optionsOf, TYPES } from "./options.ts";
import type { Reward } from "./reward-function.ts";

const {
  count,
  whole,
  positive,
  amount,
  fraction,
  share,
  cadence,
  flag,
  text,
  path,
  files,
  names,
  pairs,
  floatType,
  choice,
} = TYPES;
const [job, data, length, rate, reports, selection] = [
  "Job",
  "Data",
  "Batches",
  "Optimizer",
  "Reports and checkpoints",
  "Choosing the best",
].map((group) => optionsOf(group));

const [several, alignment] = ["Several GPUs", "Preferences and rewards"].map((group) => optionsOf(group));
const [PRETRAINING, DPO, KTO] = [["pretrain"], ["dpo"], ["kto"]];
const TUNING = ["sft", "dpo", "kto", "grpo"];
const TEXT = ["pretrain", ...TUNING];
const grpo = optionsOf("Preferences and rewards", ["grpo"]);
const [lora, speech] = [optionsOf("LoRA", TEXT), optionsOf("Speech", ["asr"])];
const samples = optionsOf("Reports and checkpoints", TEXT);

const presets = Object.entries(PRESETS).map(([name, { about }]) => `${name} ${about}`);

/** In transformers' configs, -1 steps means that epochs decide. */
const stepCount = {
  ...count,
  schema: z.preprocess((value) => (Number(value) === -1 ? undefined : value), count.schema.optional()),
};

const stage = {
  ...whole,
  schema: whole.schema.refine((zero) => zero <= 3),
  expected: "0, 1, 2 or 3",
  placeholder: "0|1|2|3",
};

const encoding = {
  ...text,
  schema: z.string().transform(encodingNamed).pipe(z.string()),
  expected: "an encoding such as utf-8, windows-1252, iso-8859-2, shift_jis or gbk",
  placeholder: "NAME",
};

const reward = {
  ...text,
  schema: z.union([path.schema, z.custom<Reward>((value) => typeof value === "function")]),
  expected: '"exact", the path of a module, or a function',
  placeholder: "exact|FILE.mjs",
};

/** By task, under TRL's names. The first is the default. */
export const LOSS_TYPES = {
  dpo: ["sigmoid", "sigmoid_norm", "ipo", "hinge", "robust", "simpo", "orpo"],
  grpo: ["dapo", "grpo", "dr_grpo"],
} as const;

export const RUN_SCHEMA = z.object({
  task: job(choice(["pretrain", "sft", "dpo", "kto", "grpo", "asr"]), "pretrain", "What to train"),
  model: job(path, "tiny", {
    help: `A preset (${presets.join(", ")}), a Hugging Face folder or Hub id, a run folder, or a config.json to train from scratch. For asr: conformer-tiny (the default), -small, -medium or -110m, or a .nemo file`,
    aliases: ["model_name_or_path"],
  }),
  tokenizer: job(
    path,
    undefined,
    'A tokenizer.json, its folder, or "bytes". Default: the model\'s, or bytes from scratch. For asr, also a tokenizer.model',
  ),
  vocabSize: job(
    count,
    undefined,
    "The vocabulary size of a model trained from scratch. Default: the tokenizer's, or what a token file needs. For asr, trains a tokenizer of this size",
  ),
  out: job(path, undefined, { help: "The run folder. Default: a fresh one under runs/", aliases: ["output_dir"] }),
  resume: job(path, "auto", {
    help: "auto continues the run in `out`, never refuses to, and a run's folder, checkpoint or zip continues that one",
    placeholder: "auto|never|PATH",
    aliases: ["resume_from_checkpoint"],
  }),
  trainVision: job(flag, undefined, {
    help: "Also trains the vision tower, or with LoRA adapts it. Default: only from scratch",
    tasks: TUNING,
  }),
  seed: job(whole, 0, "Seeds the initial weights, the order of the data, dropout and samples"),
  precision: job(
    choice(PRECISIONS, { fp32: "f32", float32: "f32", fp16: "f16", float16: "f16", bfloat16: "bf16" }),
    "f32",
    "Mixed precision: the type of activations and matmul inputs. Master weights and accumulation stay in f32",
  ),
  tune: job(
    choice(["auto", "off"], { true: "auto", on: "auto", false: "off" }),
    "auto",
    "Autotuning: whether to time kernel variants first",
  ),
  selfTest: job(flag, true, "Checks the GPU's results first. false is only for drivers that execute nothing"),

  trainData: data(files, undefined, {
    help: "Files, folders, globs, URLs or a data set's Hub id: text, JSON, CSV, Parquet, token files or manifests",
    aliases: ["train_manifest"],
  }),
  valData: data(files, undefined, { help: "Validation data, in the same forms", aliases: ["val_manifest"] }),
  valSplit: data(
    fraction,
    0,
    "Without `valData`, holds out this share of the rows, drawn by the seed, or the end of a text",
  ),
  datasetConfig: data(
    text,
    undefined,
    "The subset of a data set that has several. Default: the one that its card marks",
  ),
  datasetTrainSplit: data(text, undefined, "The data set's split to train on. Default: train"),
  datasetTestSplit: data(text, undefined, "The data set's split to evaluate on. Default: validation, or else test"),
  encoding: data(
    encoding,
    "utf-8",
    "The text encoding of data files that have no byte-order mark, such as windows-1250",
  ),
  tokenDtype: data(choice(["u16", "u32"], { uint16: "u16", uint32: "u32" }), undefined, {
    help: "The width of ids in a headerless .bin file",
    tasks: PRETRAINING,
  }),
  seqLen: data(count, undefined, {
    help: "The sequence length. Default: a preset's own, else 128. In fine-tuning the maximum, which follows the longest row up to the model's context or 8192. For grpo, the prompt's",
    aliases: ["max_length", "max_seq_length"],
    tasks: TEXT,
  }),
  documentMask: data(flag, false, {
    help: "Document masking: keeps attention from crossing the end of a document",
    tasks: PRETRAINING,
  }),
  columns: data(pairs, undefined, {
    help: "Your names for the columns, as in chosen=good,rejected=bad",
    tasks: [...TUNING, "asr"],
  }),
  chat: data(flag, false, { help: "Sends plain prompts and answers through the chat template", tasks: TUNING }),
  systemPrompt: data(text, undefined, { help: "For chat rows that have no system text", tasks: TUNING }),
  chatTemplate: data(path, undefined, {
    help: "A Jinja file to use as the chat template, or the name of one of the model's templates",
    tasks: TUNING,
  }),
  shuffle: data(flag, true, "Takes the rows in a new order in each epoch"),

  batchSize: length(count, 8, {
    help: "Rows, pairs or prompts in a micro-batch on each GPU. The default is split if memory is short",
    aliases: ["per_device_train_batch_size"],
  }),
  gradAccum: length(count, 1, {
    help: "Gradient accumulation: micro-batches in a step",
    aliases: ["gradient_accumulation_steps"],
  }),
  gradCheckpoint: length(flag, false, {
    help: "Gradient checkpointing: saves memory by recomputing each layer in backward. By default on if memory is short",
    aliases: ["gradient_checkpointing"],
  }),
  gpuMemory: length(positive, undefined, {
    help: "The GiB of each GPU that a run fits itself into. Default: what is free, or 8 where that is unknown",
    placeholder: "GIB",
  }),
  epochs: length(positive, 1, {
    help: "Passes over the data, unless `maxSteps` is set",
    aliases: ["num_train_epochs"],
  }),
  maxSteps: length(stepCount, undefined, "Steps to train, over as many epochs as that takes"),

  gpus: several(count, 1, "GPUs to train on, each in a process of its own"),
  zero: several(
    stage,
    0,
    "The ZeRO stage: 0 is DDP, 1 shards the optimizer state, 2 also gradients, 3 also weights (FSDP)",
  ),
  gradDtype: several(choice(["f32", "bf16"]), "f32", "The type in which gradients are exchanged between GPUs"),

  optimizer: rate(
    choice(["adamw", "muon"]),
    "adamw",
    "With muon, AdamW keeps only embeddings, output layers and vectors",
  ),
  lr: rate(amount, undefined, {
    help: "The peak learning rate. Default: a preset's own in pretrain, 1e-3 otherwise from scratch (2e-3 for conformer-tiny), else 1e-4; for sft 2e-5, dpo and kto 5e-6, and grpo 1e-6, or with LoRA 2e-4, 1e-4 and 1e-5",
    aliases: ["learning_rate"],
  }),
  schedule: rate(choice(SCHEDULES, { constant_with_warmup: "constant" }), "cosine", {
    help: "The learning-rate schedule after warm-up. For noam, `lr` is a multiplier",
    aliases: ["lr_scheduler_type"],
  }),
  warmupSteps: rate(
    whole,
    undefined,
    "Steps over which the learning rate rises from 0. Default: none, but in pretraining a preset a tenth of the run, up to 2000",
  ),
  warmupRatio: rate(share, undefined, "The warm-up as a share of all steps"),
  minLr: rate(amount, 0, "The learning rate at which the schedule ends"),
  numCycles: rate(count, 1, "Cycles of cosine_with_restarts"),
  noamDModel: rate(count, undefined, "The width in noam's formula. Default: the model's"),
  adamBeta1: rate(fraction, 0.9, "AdamW's beta1: the decay of the gradient's moving average"),
  adamBeta2: rate(
    fraction,
    0.999,
    "AdamW's beta2: the decay of the squared gradient's moving average. 0.95 in pretraining a preset",
  ),
  adamEps: rate(positive, 1e-8, { help: "AdamW's epsilon", aliases: ["adam_epsilon"] }),
  weightDecay: rate(amount, 0.01, "Applies to tensors of two or more dimensions. 0.1 in pretraining a preset"),
  gradClip: rate(amount, 1, {
    help: "Gradient clipping: the largest global norm. 0 is off",
    aliases: ["max_grad_norm"],
  }),
  dropout: rate(fraction, undefined, {
    help: "Residual dropout, after each attention and MLP. Default: that of the model's config",
    tasks: ["pretrain", "sft", "asr"],
  }),

  loraR: lora(whole, undefined, {
    help: "Trains LoRA adapters of this rank, and freezes the model",
    aliases: ["lora_rank"],
  }),
  loraAlpha: lora(positive, undefined, "LoRA's update is scaled by alpha / rank. Default: twice the rank"),
  loraTargets: lora(names, undefined, {
    help: "The layers to adapt, such as q_proj,v_proj. Default: every linear layer but the output head",
    placeholder: "NAME...",
    aliases: ["lora_target_modules"],
  }),
  loraDropout: lora(fraction, undefined, "Dropout on the adapters' input, in pretrain and sft. Default: 0"),
  loraInit: lora(choice(["default", "gaussian"]), undefined, "How LoRA's A matrix is initialized, as in PEFT"),
  loraRslora: lora(flag, undefined, {
    help: "rsLoRA: scales by alpha / sqrt(rank)",
    aliases: ["use_rslora", "rslora"],
  }),
  adapter: lora(path, undefined, "A PEFT folder, Hub id or run folder whose LoRA adapter to start from"),
  otherBase: lora(flag, undefined, "Applies the adapter to a model other than the one that it was trained on"),
  quantize: lora(
    choice(QUANTIZED_TYPES),
    undefined,
    "QLoRA: quantizes the frozen matrices as they load, to save memory",
  ),

  beta: alignment(amount, 0.1, {
    help: "Higher keeps the model closer to the reference. For grpo, the weight of the KL term, and 0 by default",
    tasks: ["dpo", "kto", "grpo"],
  }),
  lossType: alignment(choice([...LOSS_TYPES.dpo, ...LOSS_TYPES.grpo]), "sigmoid", {
    help: "As in TRL. The last three are for grpo, whose default is dapo",
    tasks: ["dpo", "grpo"],
  }),
  labelSmoothing: alignment(fraction, 0, {
    help: "The share of pairs whose labels are assumed to be flipped",
    tasks: DPO,
  }),
  simpoGamma: alignment(amount, 0.5, { help: "SimPO's target margin between the rewards", tasks: DPO }),
  refModel: alignment(path, undefined, {
    help: "The reference model: a folder, Hub id or run. Default: the model as the run finds it",
    aliases: ["ref_model_name_or_path"],
    tasks: [...DPO, ...KTO],
  }),
  desirableWeight: alignment(amount, 1, { help: "The weight of rows whose label is true", tasks: KTO }),
  undesirableWeight: alignment(amount, 1, { help: "The weight of rows whose label is false", tasks: KTO }),
  reward: grpo(
    reward,
    undefined,
    "exact compares a completion with the row's answer. A module's default export scores it",
  ),
  numGenerations: grpo(count, 8, "The completions that are sampled for each prompt"),
  maxCompletionLength: grpo(count, 512, "The most tokens in a completion"),
  temperature: grpo(positive, 1, "The temperature at which completions are sampled"),
  numIterations: grpo(count, 1, "Optimizer updates on each step's completions"),
  epsilon: grpo(amount, 0.2, "Clipping: how far a token's probability ratio may move from 1 in those updates"),
  epsilonHigh: grpo(amount, undefined, "The same, upwards. Default: `epsilon`"),
  scaleRewards: grpo(
    choice(["group", "none"], { true: "group", false: "none" }),
    "group",
    "Whether advantages are divided by their group's standard deviation",
  ),

  minDuration: speech(amount, 0.1, "Skips clips shorter than this many seconds"),
  maxDuration: speech(positive, 20, "Skips training clips longer than this"),
  specAugment: speech(flag, true, "SpecAugment: masks random frequency bands and time spans in training"),
  ctcWeight: speech(share, undefined, "The CTC head's share of the loss. Default: the model's, or 0.3"),

  logEvery: reports(cadence, 10, {
    help: "Steps between metrics, or a share of the run. The first and last are always logged",
    aliases: ["logging_steps"],
  }),
  evalEvery: reports(cadence, 500, {
    help: "Steps between evaluations, or a share of the run. 0 is only at the end",
    aliases: ["eval_steps"],
  }),
  evalBatchSize: reports(count, undefined, { help: "Default: `batchSize`", aliases: ["per_device_eval_batch_size"] }),
  saveEvery: reports(cadence, 500, {
    help: "Steps between checkpoints, or a share of the run. 0 is only at the end",
    aliases: ["save_steps"],
  }),
  keepLast: reports(count, 2, "How many of the newest checkpoints to keep"),
  sampleEvery: samples(cadence, 0, "Steps between samples of text. 0 is never"),
  samplePrompt: samples(text, "", "The samples' prompt. In fine-tuning, the default is the first row's"),
  sampleTokens: samples(count, 120, "The samples' length in tokens"),
  profile: reports(flag, false, "Times each kernel over a few steps, and writes a trace to profile.json"),
  exportDtype: reports(floatType, "f32", "The type of the weights in final/"),

  bestMetric: selection(text, "eval_loss", {
    help: "The evaluation metric that ranks checkpoints",
    placeholder: "NAME",
  }),
  keepBest: selection(whole, 1, "How many of the best checkpoints to keep as well"),
  loadBest: selection(flag, false, "Exports the best checkpoint instead of the last"),
  patience: selection(
    count,
    undefined,
    "Early stopping: stops after this many evaluations in a row without improvement",
  ),
  minDelta: selection(amount, 0, "The least change that counts as an improvement"),
});
