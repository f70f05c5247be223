// From the settings that were given to those that a run uses: the demo's, the defaults, and the checks between them.

import type { z } from "zod";
import { InputError } from "../../errors.ts";
import { PRESETS } from "../../hf/presets.ts";
import { MAX_BATCH_TOKENS, MAX_GPUS } from "../../limits.ts";
import { describeOptions, optionName } from "./options.ts";
import { LOSS_TYPES, RUN_SCHEMA } from "./schema.ts";

export const BUILT_IN_TEXT = "builtin:moby-dick";

/** A run's settings. The defaults that depend on the model are filled in when that is opened. */
export type Settings = z.output<typeof RUN_SCHEMA>;
export type TextTask = Exclude<Settings["task"], "asr">;
/** Those of a language model's run. */
export type RunConfig = Settings & { readonly task: TextTask; readonly seqLen: number; readonly lr: number };

/** Paths, globs, `File`s, or the rows themselves. */
type Data = string | Blob | readonly (string | Blob)[] | readonly object[];

/** The settings of a run, as the runner's flags in camelCase. */
export type TrainOptions = Partial<Omit<Settings, "trainData" | "valData">> & {
  trainData?: Data;
  valData?: Data;
  /** Stops the run at the end of the current step, with a checkpoint. */
  signal?: AbortSignal;
};

/** What runs when neither a task nor data is named. */
export const DEMO: Partial<Settings> = {
  model: "nano",
  trainData: [BUILT_IN_TEXT],
  valSplit: 0.01,
  seqLen: 32,
  maxSteps: 750,
  lr: 4e-3,
  schedule: "linear",
  warmupRatio: 0.3,
  adamBeta2: 0.95,
  weightDecay: 0.01,
  evalEvery: 250,
  saveEvery: 250,
  sampleEvery: 250,
  samplePrompt: "The whale",
  tune: "off",
};

/** Speech has far less data than text, and is judged by its errors. */
const SPEECH_DEFAULTS: Partial<Settings> = {
  model: "conformer-tiny",
  batchSize: 16,
  epochs: 20,
  warmupRatio: 0.1,
  adamBeta2: 0.98,
  bestMetric: "eval_wer",
  keepBest: 3,
};

/** Where a task's defaults differ from the schema's. GRPO's loss is about 0 whatever the model does, so rewards judge it. */
export const TASK_DEFAULTS: Partial<Record<Settings["task"], Partial<Settings>>> = {
  asr: SPEECH_DEFAULTS,
  grpo: { batchSize: 1, beta: 0, lossType: "dapo", bestMetric: "eval_reward" },
};

/** The defaults for pretraining a preset, if that is what the run does. AdamW's are those of GPT-3 and Llama. */
export function presetRecipe({ task = "pretrain", model = "tiny" }: Partial<Settings>): Partial<Settings> | undefined {
  if (task !== "pretrain" || !Object.hasOwn(PRESETS, model)) return undefined;
  const { lr, seqLen } = PRESETS[model as keyof typeof PRESETS];
  return { lr, seqLen, adamBeta2: 0.95, weightDecay: 0.1 };
}

export function presetWarmup(totalSteps: number): number {
  return Math.min(2000, Math.floor(totalSteps / 10));
}

/** Two ways to say one thing. */
const ALTERNATIVES = [
  ["maxSteps", "epochs"],
  ["warmupSteps", "warmupRatio"],
  ["valData", "valSplit"],
];

/** `given` over `base`. A setting also replaces the other way of saying it. */
export function override<T extends object>(base: T, given: T): T {
  const replaced = ALTERNATIVES.filter((pair) => pair.some((key) => key in given)).flat();
  return { ...Object.fromEntries(Object.entries(base).filter(([key]) => !replaced.includes(key))), ...given };
}

function refuse(wrong: unknown, message: string): void {
  if (wrong) throw new InputError(message);
}

/** The defaults and checks that hold for any model. */
export function resolveShared(given: Partial<Settings>): Settings {
  const config = RUN_SCHEMA.parse(given);
  refuse(config.warmupSteps && config.warmupRatio, "Give `warmupSteps` or `warmupRatio`, not both.");
  refuse(config.valData && config.valSplit, "Give `valData` or `valSplit`, not both.");
  refuse(config.datasetTestSplit && config.valSplit, "Give `datasetTestSplit` or `valSplit`, not both.");
  refuse(config.loadBest && config.keepBest === 0, "`loadBest` needs `keepBest` of at least 1.");
  refuse(
    config.optimizer === "muon" && config.zero > 0,
    `\`optimizer: muon\` needs whole matrices, which \`zero: ${config.zero}\` shards. Use \`zero: 0\`, or \`optimizer: adamw\`.`,
  );
  refuse(config.noamDModel && config.schedule !== "noam", "`noamDModel` needs `schedule: noam`.");
  refuse(config.gpus > MAX_GPUS, `\`gpus\` is ${config.gpus}, which is over the limit of ${MAX_GPUS}.`);
  return config;
}

export function resolveConfig(given: Partial<Settings>): Settings {
  const defaults = given.task ? (TASK_DEFAULTS[given.task] ?? {}) : given.trainData ? {} : DEMO;
  const asked = override(defaults, given);
  const config = resolveShared({ ...presetRecipe({ ...asked, model: asked.model ?? asked.adapter }), ...asked });
  const { task } = config;
  const builtIn = task === "pretrain" ? `, or ${BUILT_IN_TEXT} for the built-in text` : "";
  refuse(!config.trainData, `There is nothing to train on. Give \`trainData\`${builtIn}.`);
  refuse(
    task !== "pretrain" && task !== "asr" && !given.model && !given.adapter,
    `${task} starts from a model. Give \`model\`: a Hub id, a model's folder or a run folder.`,
  );
  for (const { key, tasks, default: fallback } of describeOptions(RUN_SCHEMA)) {
    refuse(
      // A stored run records its dropout even where there is none.
      tasks &&
        !tasks.includes(task) &&
        config[key as keyof Settings] !== fallback &&
        (key !== "dropout" || config.dropout),
      `${optionName(key)} is for ${tasks?.join(", ").replace(/, (?=\w+$)/, " and ")}, not ${task}.`,
    );
  }
  refuse(config.minDuration > config.maxDuration, "`minDuration` is above `maxDuration`.");
  checkAlignment(config);
  // A LoRA adapter names its own base.
  return given.adapter && !given.model ? { ...config, model: given.adapter, adapter: undefined } : config;
}

function checkAlignment(config: Settings): void {
  const { task, lossType, labelSmoothing } = config;
  const losses: readonly string[] | undefined = LOSS_TYPES[task as keyof typeof LOSS_TYPES];
  refuse(
    losses && !losses.includes(lossType),
    `For ${task}, \`lossType\` is one of ${losses?.join(", ")}, not ${lossType}.`,
  );
  refuse(config.beta === 0 && task !== "grpo", `\`beta\` must be above 0 for ${task}.`);
  refuse(labelSmoothing >= 0.5, "`labelSmoothing` must be below 0.5, where the labels would say nothing.");
  refuse(
    labelSmoothing > 0 && ["ipo", "hinge", "orpo"].includes(lossType),
    `\`labelSmoothing\` has no meaning for the ${lossType} loss.`,
  );
  refuse(
    config.simpoGamma !== RUN_SCHEMA.shape.simpoGamma.parse(undefined) && lossType !== "simpo",
    "`simpoGamma` needs `lossType: simpo`.",
  );
  refuse(
    config.refModel && ["simpo", "orpo"].includes(lossType),
    `The ${lossType} loss has no reference. Leave out \`refModel\`.`,
  );
  refuse(
    config.numGenerations < 2,
    "`numGenerations` must be at least 2, since a completion is judged against the others.",
  );
}

/** With the task's `suggested` sequence length, unless one is given. `positions` is the most that the model has. */
export function withSeqLen(
  settings: Settings & { readonly lr: number },
  suggested: number,
  { limit, words }: { limit: number; words: string },
): RunConfig {
  const task = settings.task as TextTask;
  const { seqLen = Math.min(suggested, limit) } = settings;
  refuse(seqLen > limit, `\`seqLen\` is ${seqLen}, but the model has only ${words}.`);
  const rows = Math.max(settings.batchSize, settings.evalBatchSize ?? 0);
  // Only pretraining's rows all have the full length.
  refuse(
    rows * (task === "pretrain" ? seqLen : 2) > MAX_BATCH_TOKENS,
    `A micro-batch of ${rows} rows is more than any GPU holds. Lower \`batchSize\` or \`seqLen\`, and raise \`gradAccum\`.`,
  );
  return { ...settings, task, seqLen };
}

/** With the learning rate that the model suggests, unless one is given. */
export function withRate(settings: Settings, suggested: number): Settings & { readonly lr: number } {
  const { lr = suggested, minLr } = settings;
  refuse(minLr > lr, `\`minLr\` (${minLr}) is above \`lr\` (${lr}).`);
  return { ...settings, lr };
}

/** ZeRO 3 is for when memory is short, and a layer's weights are gathered again for backward anyway. */
export function checkpointsLayers({ gradCheckpoint, zero, gpus }: Settings): boolean {
  return gradCheckpoint || (zero === 3 && gpus > 1);
}

/** The steps between two logs, evaluations, checkpoints or samples. As in transformers, a share of the run rounds up. */
export function stepsBetween(every: number | "epoch", stepsPerEpoch: number, totalSteps: number): number {
  if (every === "epoch") return stepsPerEpoch;
  return every < 1 ? Math.ceil(totalSteps * every) : every;
}
