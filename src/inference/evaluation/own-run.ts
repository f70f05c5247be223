// What a model's run folder says of how to evaluate it: the settings of its loss, and its reference model.

import { InputError } from "../../errors.ts";
import { fingerprintOf } from "../../hf/fingerprint.ts";
import { type ModelSource, openModelSource } from "../../hf/model-source.ts";
import type { Host } from "../../host.ts";
import type { Watch } from "../../io/progress.ts";
import type { Settings } from "../../runs/config/config.ts";
import { type RunRecord, readRunRecord } from "../../runs/folder/run-folder.ts";
import { savedConfig } from "../../runs/resume/saved-config.ts";

// biome-ignore format: a line for each group of settings
const LOSS_SETTINGS = [
  "beta", "lossType", "labelSmoothing", "simpoGamma", "desirableWeight", "undesirableWeight",
] as const;
const SAMPLING_SETTINGS = ["numGenerations", "maxCompletionLength", "temperature"] as const;

export interface OwnRun {
  readonly record: RunRecord;
  readonly config: Settings;
}

/** `model` is undefined for the model itself with its LoRA adapter off. `words` name it to the user. */
export type Reference = { readonly model?: string; readonly words: string };

/** The run whose result or checkpoint the model is, if it is still in that run's folder. */
export async function ownRunOf({ store }: Host, { origin, adapterOrigin }: ModelSource): Promise<OwnRun | undefined> {
  const folder = /^(.+)[/\\](final|checkpoint-\d+)[/\\]?$/.exec(adapterOrigin ?? origin ?? "")?.[1];
  const record = folder && (await readRunRecord(store, folder));
  return record && !record.own_task ? { record, config: savedConfig(record, folder) } : undefined;
}

/** With these, the run's validation data gives the run's figures. */
export function settingsOfRun({ config }: OwnRun, given: Partial<Settings>): Partial<Settings> {
  const isSameLoss = (given.lossType ?? config.lossType) === config.lossType;
  if (config.task !== given.task || !isSameLoss) return {};
  const keys = config.task === "grpo" ? SAMPLING_SETTINGS : LOSS_SETTINGS;
  return Object.fromEntries(keys.map((key) => [key, config[key]]));
}

/** The reference that the run had, if that is as it was. Otherwise a LoRA adapter's base. */
export async function findReference(
  host: Host,
  source: ModelSource,
  run: OwnRun | undefined,
  watch: Watch,
): Promise<Reference | undefined> {
  const base = source.lora && { words: `the adapter's base, ${source.origin}` };
  if (!run) return base;
  const { config, record } = run;
  const model = config.refModel ?? config.adapter ?? config.model;
  try {
    const tokenizer = config.refModel ? undefined : config.tokenizer;
    const first = await openModelSource(host, { model, tokenizer }, watch);
    if (base && !config.refModel && !first.lora) return base;
    const isSame = (await fingerprintOf(first)) === (record.fingerprints.ref_model ?? record.fingerprints.model);
    if (!first.origin || !isSame) return base;
    return { model, words: `${config.refModel ? "the run's own" : "the model that the run started from"}, ${model}` };
  } catch (error) {
    if (error instanceof InputError) return base;
    throw error;
  }
}
