// The settings of a run with a task that a user wrote. Which of them apply depends on where its model and its rows come from.

import type { z } from "zod";
import { InputError } from "../../errors.ts";
import { override, resolveShared, type Settings } from "../config/config.ts";
import { describeOptions, givenOptions, optionName } from "../config/options.ts";
import { RUN_SCHEMA } from "../config/schema.ts";

/** For the built-in tasks alone. */
const BUILT_IN = {
  ...({ trainVision: true, tokenDtype: true, documentMask: true } as const),
  ...({ beta: true, lossType: true, labelSmoothing: true } as const),
  ...({ simpoGamma: true, refModel: true, desirableWeight: true, undesirableWeight: true } as const),
  ...({ reward: true, numGenerations: true, maxCompletionLength: true, temperature: true } as const),
  ...({ numIterations: true, epsilon: true, epsilonHigh: true, scaleRewards: true } as const),
  ...({ minDuration: true, maxDuration: true, specAugment: true, ctcWeight: true } as const),
};

/** For a pretrained model. */
const PRETRAINED = {
  ...({ task: true, model: true, tokenizer: true, vocabSize: true, gradCheckpoint: true, dropout: true } as const),
  ...({ loraR: true, loraAlpha: true, loraTargets: true, loraDropout: true, quantize: true } as const),
  ...({ loraInit: true, loraRslora: true, adapter: true, seqLen: true, chat: true } as const),
  ...({ sampleEvery: true, samplePrompt: true, sampleTokens: true } as const),
};

/** For the built-in readers. */
const READING = {
  ...({ datasetConfig: true, datasetTrainSplit: true, datasetTestSplit: true } as const),
  ...({ encoding: true, columns: true, systemPrompt: true, chatTemplate: true } as const),
};

/** All that a user's task may have. */
export const CUSTOM_SCHEMA = RUN_SCHEMA.omit(BUILT_IN);

/** These say where a run takes place, and not what it is. */
const PLACES = ["out", "resume", "gpus"] as const;

export type PretrainedDefaults = Partial<
  Omit<Settings, keyof typeof BUILT_IN | (typeof PLACES)[number] | "task" | "model">
>;
export type TaskDefaults = Omit<PretrainedDefaults, keyof typeof PRETRAINED | keyof typeof READING>;

type Parts = {
  readonly model: unknown;
  readonly data: unknown;
  readonly rollout?: unknown;
  readonly settings?: object;
};

export function schemaOf({ model, data }: Parts): z.ZodObject {
  if (typeof model !== "string") return CUSTOM_SCHEMA.omit({ ...PRETRAINED, ...READING });
  return typeof data === "string" ? CUSTOM_SCHEMA : CUSTOM_SCHEMA.omit(READING);
}

/** `given` over the defaults of the task called `name`. */
export function resolveCustom(name: string, task: Parts, given: Partial<Settings>): Settings {
  const own = givenOptions(RUN_SCHEMA, task.settings ?? {}, `${name}, settings`);
  const place = PLACES.find((key) => key in own);
  if (place)
    throw new InputError(`${name}: ${optionName(place)} cannot be one of a task's settings. Give it to the run.`);
  const { model, data } = task;
  const isPretrained = typeof model === "string";
  // A pretrained model and its files are opened as for SFT.
  const config = resolveShared(override(isPretrained ? { model, ...own, task: "sft" } : own, given));
  const { shape } = schemaOf(task);
  for (const { key, default: fallback } of describeOptions(RUN_SCHEMA)) {
    if (key in shape || config[key as keyof Settings] === fallback) continue;
    const others =
      key in BUILT_IN
        ? `. ${name} has a loss of its own.`
        : key in READING
          ? `, and for one whose data is a kind of row, such as "pairs". ${name} reads its own.`
          : `, and for one whose model is a Hub id or a folder. ${name} makes its own.`;
    throw new InputError(`${optionName(key)} is for the built-in tasks${others}`);
  }
  if (typeof data === "string" && !config.trainData)
    throw new InputError(`${name} has nothing to train on. Give \`trainData\`.`);
  if (isPretrained && task.rollout && config.zero === 3 && config.gpus > 1)
    throw new InputError(`${name} samples in rollout(), which needs whole weights on each GPU. Use \`zero: 2\`.`);
  if (config.schedule === "noam" && !config.noamDModel && !isPretrained)
    throw new InputError(`\`schedule: noam\` needs a model's width, and ${name} has none. Give \`noamDModel\`.`);
  return config;
}
