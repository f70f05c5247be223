// The flags and YAML keys of transformers, TRL, DeepSpeed, Lightning, NeMo and torchrun, and what each means here.
// translate.ts applies this table, and docs/flags.md is written from it. The names that mean exactly one of our
// settings in the library too, such as learning_rate, are aliases in the schema.

import { join } from "node:path";
import { isHigherBetter, snakeCase, TASK_DEFAULTS } from "../../../src/runs/index.ts";
import { countGpus } from "../../devices/claim.ts";
import { foreignJob } from "../../distributed/join.ts";
import type { TrainFlags } from "../train-flags.ts";
import {
  ignored,
  integer,
  isOn,
  type Key,
  type Lookup,
  onOff,
  type Reading,
  type Row,
  refuse,
  refused,
  renamed,
  same,
  translated,
  wordsOf,
} from "./rows.ts";

/** More checkpoints than any run writes. */
const ALL = 1_000_000;
const CHECKPOINT = "exp_manager.checkpoint_callback_params";
const EARLY = "exp_manager.early_stopping_callback_params";
const ofEachSet = (names: string): string =>
  names.replace(/\S+/g, (name) => `model.train_ds.${name} model.validation_ds.${name}`);

/** Values for the settings that nothing else sets. */
const defaults = (values: TrainFlags): Reading => ({ finish: (settings) => ({ ...values, ...settings }) });

/** Sets nothing, but must agree with the other settings. */
function needs(holds: (settings: TrainFlags, lookup: Lookup) => unknown, advice: string): Reading {
  return { finish: (settings, lookup) => (holds(settings, lookup) ? undefined : refuse(advice)) };
}

const MODEL_AND_DATA = [
  same("model_path model_name model_id pretrained_model_name_or_path", "model"),
  same("init_from_nemo_model init_from_pretrained_model", "model"),
  translated("model_revision", "--model ID@REVISION", (revision) => ({
    finish: ({ model }) =>
      model && !model.includes("@") ? { model: `${model}@${revision}` } : refuse("It needs a --model without an @."),
  })),
  same("tokenizer_name tokenizer_path model.tokenizer.dir", "tokenizer"),
  translated("model.tokenizer.update_tokenizer", "Must agree with whether a tokenizer is given", (value) =>
    needs(
      ({ tokenizer, vocabSize }) => isOn(value) === Boolean(tokenizer ?? vocabSize),
      "It must be true exactly if model.tokenizer.dir, --tokenizer or --vocab-size gives a new vocabulary.",
    ),
  ),
  same("chat_template_path", "chatTemplate"),
  same("dataset_name train_file data_path", "trainData"),
  same("validation_file", "valData"),
  translated("model.train_ds.manifest_filepath", "--train-data", (paths) => manifests("trainData", paths)),
  translated("model.validation_ds.manifest_filepath", "--val-data", (paths) => manifests("valData", paths)),
  same("dataset_config_name", "datasetConfig"),
  translated("validation_split_percentage", "--val-split, in percent", (percent) => ({
    set: { valSplit: integer(percent) / 100 },
  })),
  same("model_max_length block_size", "seqLen"),
  translated("max_prompt_length", "--seq-len, for grpo alone", (seqLen) => ({
    set: { seqLen },
    ...needs(({ task }) => task === "grpo", "Only --seq-len limits a row, with its prompt."),
  })),
  same("model.train_ds.shuffle", "shuffle"),
  same("model.train_ds.min_duration", "minDuration"),
  same("model.train_ds.max_duration", "maxDuration"),
  same("model.aux_ctc.ctc_loss_weight", "ctcWeight"),
];

/** NeMo also takes several, with commas between them. */
function manifests(key: Key, paths: unknown): Reading {
  return { set: { [key]: [paths].flat().flatMap((path) => String(path).split(",")) } };
}

const PRECISION_AND_LORA = [
  onOff("bf16 deepspeed.bf16.enabled", "precision", "bf16"),
  onOff("fp16 deepspeed.fp16.enabled", "precision", "f16"),
  renamed(
    "precision mixed_precision",
    "precision",
    { "bf16-mixed": "bf16", "16-mixed 16": "f16", "32-true 32 no": "f32" },
    ". Weights in 16 bits, as in bf16-true, are refused",
  ),
  translated("use_peft", "LoRA with TRL's defaults: rank 16, alpha 32, dropout 0.05, on q_proj and v_proj", (value) =>
    isOn(value)
      ? { finish: (settings) => (settings.adapter ? undefined : { ...TRL_LORA, ...settings }) }
      : needs(({ loraR }) => !loraR, "It turns LoRA off, and --lora-r turns it on. Keep one."),
  ),
  onOff("load_in_4bit", "quantize", "int4", ", which is not NF4"),
  onOff("load_in_8bit", "quantize", "int8"),
  same("activation_checkpointing", "gradCheckpoint"),
];

/** Without targets, PEFT adapts the queries and values. */
const TRL_LORA: TrainFlags = { loraR: 16, loraAlpha: 32, loraDropout: 0.05, loraTargets: ["q_proj", "v_proj"] };

const OPTIMIZATION = [
  same("model.train_ds.batch_size deepspeed.train_micro_batch_size_per_gpu", "batchSize"),
  same("model.validation_ds.batch_size", "evalBatchSize"),
  same("accumulate_grad_batches deepspeed.gradient_accumulation_steps", "gradAccum"),
  translated(
    "max_epochs",
    "--epochs. -1 leaves it to --max-steps",
    (epochs) =>
      Number(epochs) === -1
        ? needs(({ maxSteps }) => maxSteps, "A run needs an end. Add --max-steps.")
        : {
            set: { epochs },
            ...needs(({ maxSteps }) => !maxSteps, "Lightning ends at this or max_steps, whichever is first. Keep one."),
          },
    { key: "epochs" },
  ),
  same("gradient_clip_val deepspeed.gradient_clipping", "gradClip", { whenNull: "0" }),
  renamed("optim model.optim.name deepspeed.optimizer.type", "optimizer", {
    "adamw_torch adamw_torch_fused adamw_hf adamw_apex_fused paged_adamw_32bit": "adamw",
  }),
  same("model.optim.lr deepspeed.optimizer.params.lr", "lr"),
  translated("model.optim.betas deepspeed.optimizer.params.betas", "--adam-beta1 and --adam-beta2", (value) => {
    const [adamBeta1, adamBeta2, ...more] = wordsOf(value);
    return adamBeta2 && more.length === 0 ? { set: { adamBeta1, adamBeta2 } } : refuse("It must be two numbers.");
  }),
  same("model.optim.eps deepspeed.optimizer.params.eps", "adamEps"),
  same("model.optim.weight_decay deepspeed.optimizer.params.weight_decay", "weightDecay"),
  renamed("lr_scheduler_type model.optim.sched.name", "schedule", {
    "CosineAnnealing cosine_with_min_lr": "cosine",
    NoamAnnealing: "noam",
    WarmupAnnealing: "linear",
  }),
  translated(
    "warmup_steps model.optim.sched.warmup_steps",
    "--warmup-steps, or below 1 --warmup-ratio",
    (steps) => ({ set: Number(steps) > 0 && Number(steps) < 1 ? { warmupRatio: steps } : { warmupSteps: steps } }),
    { key: "warmupSteps" },
  ),
  same("model.optim.sched.warmup_ratio", "warmupRatio"),
  same("model.optim.sched.min_lr lr_scheduler_kwargs.min_lr", "minLr"),
  same("model.optim.sched.d_model", "noamDModel"),
  translated(
    "loss_type",
    "--loss-type. The losses of sft and kto are nll and kto",
    (value) => {
      const lossType = wordsOf(value).join();
      const owner = { nll: "sft", kto: "kto" }[lossType];
      return owner ? needs(({ task }) => task === owner, `It is the loss of runner ${owner}.`) : { set: { lossType } };
    },
    { key: "lossType" },
  ),
  same("seed_everything", "seed"),
];

/** transformers' no, epoch or steps. `unset` gives the steps where nothing sets them. */
function strategy(names: string, key: Key, about: string, unset?: (settings: TrainFlags) => TrainFlags): Row {
  return translated(names, about, (value) => {
    const word = wordsOf(value).join();
    if (word === "steps") return { deny: { [key]: "epoch" }, finish: (all) => ({ ...unset?.(all), ...all }) };
    if (word === "epoch") return { set: { [key]: word } };
    const isNever = ["no", "false", ...(key === "saveEvery" ? ["best"] : [])].includes(word);
    return isNever ? { set: { [key]: 0 } } : refuse("It must be no, steps or epoch.");
  });
}

/** In transformers the limit counts the best checkpoint too, which is kept only where a metric is followed. */
function totalLimit(value: unknown): Reading {
  const limit = integer(value) > 0 ? integer(value) : ALL;
  return {
    set: { keepLast: limit },
    finish: ({ loadBest, bestMetric, patience, keepBest = loadBest || bestMetric || patience ? 1 : 0 }) => ({
      keepBest,
      keepLast: Math.max(1, limit - keepBest),
    }),
  };
}

/** In Lightning 1.0 is an epoch, and a whole number counts micro-batches. */
function validationInterval(value: unknown): Reading {
  if (/^1\.0+$/.test(String(value))) return { set: { evalEvery: "epoch" } };
  if (Number(value) < 1) refuse("Use --eval-every, with a number of steps or a share of the whole run.");
  const batches = integer(value);
  return {
    set: { evalEvery: batches },
    finish: ({ gradAccum = 1 }) =>
      batches % gradAccum === 0
        ? { evalEvery: batches / gradAccum }
        : refuse(`It counts micro-batches, and a step has ${gradAccum}. Use --eval-every, which counts steps.`),
  };
}

function direction(isHigher: boolean): Reading {
  return needs(
    ({ task = "pretrain", bestMetric = TASK_DEFAULTS[task]?.bestMetric ?? "eval_loss" }) =>
      isHigherBetter(bestMetric) === isHigher,
    "The name of --best-metric decides whether higher is better, and it says the opposite. Leave this out.",
  );
}

function everyEpoch(key: "evalEvery" | "saveEvery", advice: string): Row["read"] {
  return (value) => (integer(value) === 1 ? defaults({ [key]: "epoch" }) : refuse(advice));
}

const CHECKPOINTS = [
  same("checkpoint_dir default_root_dir exp_manager.explicit_log_dir", "out"),
  translated(
    "exp_manager.exp_dir",
    "--out, with exp_manager.name as a folder inside it",
    (folder) => ({
      set: { out: folder },
      finish: (_, lookup) => ({ out: join(String(folder), String(lookup("exp_manager.name") ?? "")) }),
    }),
    { key: "out" },
  ),
  translated("exp_manager.name", "Without exp_manager.exp_dir, a run folder in nemo_experiments/", (name) =>
    defaults({ out: join("nemo_experiments", String(name)) }),
  ),
  renamed("resume_from_checkpoint ckpt_path exp_manager.resume_from_checkpoint", "resume", {
    true: "auto",
    false: "never",
  }),
  translated("exp_manager.resume_if_exists", "--resume auto, or never", (value) =>
    defaults({ resume: isOn(value) ? "auto" : "never" }),
  ),
  translated("overwrite_output_dir", "--resume never, which refuses to overwrite a run", (value) =>
    isOn(value) ? defaults({ resume: "never" }) : undefined,
  ),
  strategy(
    "eval_strategy evaluation_strategy",
    "evalEvery",
    "--eval-every. no evaluates only at the end, and steps follows logging_steps unless eval_steps is set",
    ({ logEvery }) => (logEvery ? { evalEvery: logEvery } : {}),
  ),
  strategy("save_strategy", "saveEvery", "--save-every. no and best save only the last and the best checkpoints"),
  strategy("logging_strategy", "logEvery", "--log-every"),
  same("log_every_n_steps", "logEvery"),
  translated("val_check_interval", "--eval-every. 1.0 is an epoch, and N counts micro-batches", validationInterval, {
    key: "evalEvery",
  }),
  translated("check_val_every_n_epoch", "1 is --eval-every epoch", everyEpoch("evalEvery", "Use --eval-every STEPS.")),
  translated(
    `${CHECKPOINT}.every_n_epochs`,
    "1 is --save-every epoch",
    everyEpoch("saveEvery", "Use --save-every STEPS."),
  ),
  same(`every_n_train_steps ${CHECKPOINT}.every_n_train_steps`, "saveEvery"),
  translated("save_total_limit", "--keep-last, less one where the best is kept too. 0 and -1 keep all", totalLimit, {
    whenNull: "-1",
  }),
  translated(`save_top_k ${CHECKPOINT}.save_top_k`, "--keep-best. -1 keeps all", (count) => ({
    set: { keepBest: integer(count) === -1 ? ALL : count },
  })),
  same(`load_best_model_at_end ${CHECKPOINT}.save_best_model`, "loadBest"),
  translated(
    `metric_for_best_model monitor ${CHECKPOINT}.monitor ${EARLY}.monitor`,
    "--best-metric, with loss and val_loss as eval_loss",
    (name) => ({ set: { bestMetric: String(name).replace(/^(eval_|val_)?/, "eval_") } }),
  ),
  translated("greater_is_better", "Must agree with --best-metric", (value) => direction(isOn(value))),
  translated(`${CHECKPOINT}.mode ${EARLY}.mode`, "Must agree with --best-metric", (mode) => direction(mode === "max")),
  same(`early_stopping_patience ${EARLY}.patience`, "patience"),
  same(`early_stopping_threshold ${EARLY}.min_delta`, "minDelta"),
  translated(
    "exp_manager.create_early_stopping_callback",
    "--patience 10 and --min-delta 0.001, unless set",
    (value) =>
      isOn(value)
        ? defaults({ patience: 10, minDelta: 0.001 })
        : needs(({ patience }) => !patience, "It turns early stopping off, and a patience turns it on. Keep one."),
  ),
  translated("max_time exp_manager.max_time_per_run", "--time-limit, from DD:HH:MM:SS", (time) => {
    const [, days, hours, rest] = /^(\d+):(\d+)(:\d+:\d+)$/.exec(String(time)) ?? refuse("It must be DD:HH:MM:SS.");
    return { set: { timeLimit: `${24 * Number(days) + Number(hours)}${rest}` } };
  }),
];

/** A count of each machine's GPUs, or as in Lightning a list of their indices. */
async function gpusPerMachine(value: unknown): Promise<Reading | undefined> {
  const words = wordsOf(value);
  const isList = Array.isArray(value) || String(value).includes(",");
  const isAll = ["-1", "auto", "gpu"].includes(words.join());
  if (isAll && foreignJob()) return undefined; // The launcher has started a rank for each.
  const gpus = isAll ? await countGpus() : isList ? words.length : integer(value);
  return {
    set: { gpus, ...(isList && { devices: words }) },
    finish: (_, lookup) => ({ gpus: gpus * (Number(lookup("nnodes")) || 1) }),
  };
}

function zeroStage(stages: Record<string, number>): Row["read"] {
  return (value) => {
    const word = wordsOf(value).find((each) => each !== "auto_wrap") ?? "false";
    const [, zero] = Object.entries(stages).find(([pattern]) => new RegExp(`^(${pattern})$`).test(word)) ?? [];
    if (zero === undefined) return ["auto", "false"].includes(word) ? undefined : refuse("Use --zero 0, 1, 2 or 3.");
    return { set: { zero } };
  };
}

const SEVERAL_GPUS = [
  translated(
    "nproc_per_node num_gpus trainer.devices",
    "--gpus, on each machine. -1, auto and gpu take all, and a list is --devices",
    gpusPerMachine,
    {
      key: "gpus",
    },
  ),
  same("num_processes", "gpus"),
  translated(
    "nnodes num_nodes num_machines",
    "Multiplies the GPUs. Above 1 it needs --hostfile, srun or mpirun",
    (count) =>
      needs(
        ({ hostfile, gpus }) => integer(count) === 1 || (hostfile && gpus) || foreignJob(),
        "Launch once, with --hostfile and a count of GPUs, or under srun with one task for each GPU.",
      ),
  ),
  translated(
    "deepspeed",
    "Reads a DeepSpeed config, whose keys this page lists. Values of auto are skipped",
    () => ({}),
  ),
  same("deepspeed.zero_optimization.stage", "zero"),
  translated(
    "strategy strategy._target_",
    "--zero, with ddp as 0, deepspeed_stage_N as N, and fsdp as 3",
    zeroStage({
      "ddp.*|.*ddpstrategy": 0,
      deepspeed_stage_1: 1,
      "deepspeed(_stage_2)?": 2,
      "deepspeed_stage_3|fsdp": 3,
    }),
  ),
  translated(
    "fsdp",
    "--zero, with full_shard as 3 and shard_grad_op as 2",
    zeroStage({ no_shard: 0, shard_grad_op: 2, "full_shard|true": 3 }),
  ),
  translated("sync_batchnorm", "Has no effect on one GPU, and is refused on several", (value) =>
    isOn(value)
      ? needs(({ gpus = 1 }) => gpus === 1 && !foreignJob(), "Batch norm uses each GPU's own batch. Set it to false.")
      : undefined,
  ),
];

const IGNORED = [
  ignored(
    `dataloader_num_workers dataloader_pin_memory dataloader_persistent_workers dataloader_prefetch_factor num_workers
    dataset_num_proc preprocessing_num_workers overwrite_cache remove_unused_columns pad_to_multiple_of padding_free
    use_fast_tokenizer use_distributed_sampler ${ofEachSet("num_workers pin_memory shuffle_n")}
    model.validation_ds.shuffle`,
    "The runner reads, tokenizes and packs rows in its own way",
  ),
  ignored(
    `log_level log_level_replica log_on_each_node logging_dir logging_first_step logging_nan_inf_filter disable_tqdm
    project name skip_memory_metrics include_num_input_tokens_seen include_tokens_per_second
    enable_progress_bar enable_model_summary logger model.log_prediction exp_manager.create_tensorboard_logger
    exp_manager.wandb_logger_kwargs.* deepspeed.steps_per_print deepspeed.wall_clock_breakdown`,
    "Every run writes train.log, metrics.jsonl and tensorboard/ in its folder",
  ),
  ignored(
    `attn_implementation use_flash_attention_2 tf32 torch_compile* use_liger_kernel torch_empty_cache_steps use_cache
    low_cpu_mem_usage device_map trust_remote_code gradient_checkpointing_kwargs* activation_checkpointing_kwargs*
    gradient_checkpointing_use_reentrant activation_offloading full_determinism deterministic benchmark
    precompute_ref_log_probs precompute_ref_batch_size eval_accumulation_steps use_vllm vllm_*`,
    "They choose among PyTorch's implementations",
  ),
  ignored(
    `dtype torch_dtype bf16_full_eval fp16_full_eval bnb_4bit_* use_bnb_nested_quant deepspeed.fp16.* deepspeed.bf16.*`,
    "Trained weights are f32, and --precision and --quantize decide the rest",
  ),
  ignored(
    `standalone master_addr master_port main_process_port rdzv_* local_rank monitor_interval ddp_* fsdp_config*
    strategy.* deepspeed.zero_optimization.* deepspeed.zero_allow_untested_optimizer`,
    "The runner connects its own ranks, and offloads nothing",
  ),
  ignored(
    `do_eval prediction_loss_only eval_on_start num_sanity_val_steps model.compute_eval_loss save_safetensors
    save_only_model save_on_each_node enable_checkpointing exp_manager.create_checkpoint_callback
    exp_manager.resume_ignore_no_checkpoint ${CHECKPOINT}.always_save_nemo ${CHECKPOINT}.save_last ${CHECKPOINT}.verbose
    model.skip_nan_grad`,
    "A run evaluates if it has validation data, saves what it needs to resume, and skips steps that are not finite",
  ),
  ignored("hub_model_id hub_strategy hub_private_repo hub_token hub_revision", "Nothing is uploaded"),
  ignored(
    "model.tokenizer.type model.spec_augment._target_ model.test_ds.*",
    "They name NeMo's classes, or a test set",
  ),
];

const REFUSED = [
  refused("exp_manager.create_wandb_logger", "false", "Use --report-to wandb."),
  refused("push_to_hub", "false", "Upload the run's final/ with `hf upload`."),
  refused("token use_auth_token", "true", "Set HF_TOKEN, or run `hf auth login`."),
  refused("cache_dir", "", "Set HF_HOME or HF_HUB_CACHE."),
  refused("env.*", "", "Set the variable in the shell."),
  refused("config_path config_name config_file", "", "Give a YAML file as --config, or a model's config as --model."),
  refused("do_train", "true", "Use `runner eval` to evaluate alone."),
  refused("do_predict model.test_ds.manifest_filepath", "false", "Use `runner eval` after the run."),
  refused("fast_dev_run", "false", "Use --dry-run, or --max-steps 1."),
  refused("use_cpu no_cuda", "false", "Choose a software adapter with SHADERGRAD_ADAPTER."),
  refused("accelerator", "auto gpu cuda mps", "Choose a software adapter with SHADERGRAD_ADAPTER."),
  refused("node_rank machine_rank", "0", "Launch once, with --hostfile, or under srun with one task for each GPU."),
  refused("auto_find_batch_size", "false", "Leave out this and the batch size, and the run fits by itself."),
  refused("deepspeed.train_batch_size", "", "Set it to auto. It is --batch-size x --grad-accum x --gpus."),
  refused("deepspeed.scheduler.*", "", "Remove the scheduler, and use --schedule and --warmup-steps."),
  refused("lr_scheduler_kwargs.* model.optim.*", "", "Use --schedule, --min-lr and --num-cycles."),
  refused("gradient_clip_algorithm", "norm", "--grad-clip clips the global norm."),
  refused("average_tokens_across_devices", "true", "The loss is always the mean over the global batch. Leave it out."),
  refused("packing eval_packing", "false", "Rows are always packed, but --batch-size counts rows. Raise that."),
  refused(
    "group_by_length dataloader_drop_last",
    "false",
    "A batch has no padded rows, and none is dropped. Leave it out.",
  ),
  refused("train_sampling_strategy", "random", "Use --shuffle false for the file's order."),
  refused("data_seed", "", "--seed also orders the data."),
  refused("streaming dataset_streaming", "false", "Leave it out. For a large corpus, use `runner tokenize`."),
  refused("datasets", "", "Give --train-data several files or data sets."),
  refused("max_train_samples max_eval_samples", "-1", "Use --max-steps, --val-split or a smaller file."),
  refused("limit_train_batches limit_val_batches", "", "Use --max-steps, --val-split or a smaller file."),
  refused("dataset_text_field", "text", "Name your columns with --columns."),
  refused("assistant_only_loss completion_only_loss", "true", "sft trains on answers. Use pretrain for whole texts."),
  refused("eos_token pad_token", "", "The chat template ends each answer, and no padding token is used. Leave it out."),
  refused("truncation_mode", "", "Leave it out. docs/sft.md#truncation says what --seq-len cuts."),
  refused("neftune_noise_alpha label_smoothing_factor", "0", "It is not built. Leave it out."),
  refused("use_dora", "false", "Use plain LoRA, or --lora-rslora."),
  refused("lora_modules_to_save lora_target_parameters", "", "LoRA trains only --lora-targets. Or train all weights."),
  refused("lora_task_type", "causal_lm", "Only causal language models are trained."),
  refused("disable_dropout", "true", "dpo, kto and grpo never use dropout. Leave it out."),
  refused("sync_ref_model use_weighting", "false", "It is not built. Leave it out."),
  refused("rpo_alpha ld_alpha loss_weights reward_weights", "", "Choose one --loss-type, or one --reward."),
  refused("f_divergence_type", "reverse_kl", "Choose a --loss-type."),
  refused("reward_funcs reward_model_name_or_path", "", "Give --reward a module, or exact."),
  refused("top_p repetition_penalty", "1", "Completions are sampled with --temperature alone."),
  refused("top_k min_p", "0", "Completions are sampled with --temperature alone."),
  refused(`model.sample_rate ${ofEachSet("sample_rate")}`, "16000", "Clips are resampled to the model's rate."),
  refused(
    `${ofEachSet("is_tarred use_lhotse use_start_end_token trim_silence")} model.char_labels.update_labels`,
    "false",
    "Use a plain manifest, and a SentencePiece --tokenizer.",
  ),
  refused("model.train_ds.bucketing_strategy", "fully_randomized synced_randomized", "--shuffle buckets by length."),
  refused("model.spec_augment.*", "", "The masks are the model's own. --spec-augment false turns them off."),
  refused("model.rnnt_reduction", "mean_volume", "The reduction is that of the model's config."),
  refused("model.*", "", "The architecture and its losses are those of --model, which may be a NeMo YAML config."),
];

export const FOREIGN_SETTINGS: readonly Row[] = [
  ...MODEL_AND_DATA,
  ...PRECISION_AND_LORA,
  ...OPTIMIZATION,
  ...CHECKPOINTS,
  ...SEVERAL_GPUS,
  ...IGNORED,
  ...REFUSED,
];

const NAMED = new Map(FOREIGN_SETTINGS.flatMap((row) => row.names.map((name) => [name, row] as const)));

/** By a name in any case. Lightning's may start with "trainer.". Of the names with a *, the first that fits counts. */
export function rowOf(written: string): Row | undefined {
  const name = snakeCase(written);
  const bare = name.replace(/^trainer\./, "");
  const fits = (other: string): boolean => other.endsWith("*") && bare.startsWith(other.slice(0, -1));
  return NAMED.get(name) ?? NAMED.get(bare) ?? FOREIGN_SETTINGS.find(({ names }) => names.some(fits));
}
