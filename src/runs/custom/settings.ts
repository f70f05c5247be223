// The settings of a run with a task that a user wrote: all but those that are about the built-in models.

import { InputError } from "../../errors.ts";
import { override, resolveShared, type Settings } from "../config/config.ts";
import { describeOptions, givenOptions, optionName } from "../config/options.ts";
import { RUN_SCHEMA } from "../config/schema.ts";

const MODELS = {
  ...({ task: true, model: true, tokenizer: true, vocabSize: true, gradCheckpoint: true, dropout: true } as const),
  ...({ trainVision: true, tokenDtype: true, seqLen: true, documentMask: true } as const),
  ...({ encoding: true, columns: true, chat: true, systemPrompt: true, chatTemplate: true } as const),
  ...({ loraR: true, loraAlpha: true, loraTargets: true, loraDropout: true, quantize: true } as const),
  ...({ loraInit: true, loraRslora: true, adapter: true, beta: true, lossType: true, labelSmoothing: true } as const),
  ...({ simpoGamma: true, refModel: true, desirableWeight: true, undesirableWeight: true } as const),
  ...({ reward: true, numGenerations: true, maxCompletionLength: true, temperature: true } as const),
  ...({ numIterations: true, epsilon: true, epsilonHigh: true, scaleRewards: true } as const),
  ...({ sampleEvery: true, samplePrompt: true, sampleTokens: true } as const),
  ...({ minDuration: true, maxDuration: true, specAugment: true, ctcWeight: true } as const),
};

export const CUSTOM_SCHEMA = RUN_SCHEMA.omit(MODELS);

/** These say where a run takes place, and not what it is. */
const PLACES = ["out", "resume", "gpus"] as const;

export type TaskDefaults = Partial<Omit<Settings, keyof typeof MODELS | (typeof PLACES)[number]>>;

/** `given` over the defaults of the task called `name`. */
export function resolveCustom(name: string, defaults: object, given: Partial<Settings>): Settings {
  const own = givenOptions(RUN_SCHEMA, defaults, `${name}, settings`);
  const place = PLACES.find((key) => key in own);
  if (place)
    throw new InputError(`${name}: ${optionName(place)} cannot be one of a task's settings. Give it to the run.`);
  const config = resolveShared(override(own, given));
  for (const { key, default: fallback } of describeOptions(RUN_SCHEMA)) {
    if (key in MODELS && config[key as keyof Settings] !== fallback)
      throw new InputError(`${optionName(key)} is for the built-in tasks. ${name} has a model and data of its own.`);
  }
  if (config.schedule === "noam" && !config.noamDModel)
    throw new InputError(`\`schedule: noam\` needs a model's width, and ${name} has none. Give \`noamDModel\`.`);
  return config;
}
