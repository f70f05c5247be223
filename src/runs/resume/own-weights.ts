// A checkpoint is enough to resume. The model that a run started from is often another run's, which prunes it or trains
// it further. If that model is gone or has changed, the run opens its own checkpoint instead: that is a model's folder
// too, with the config and the tokenizer.

import { InputError } from "../../errors.ts";
import { planningDevice } from "../../gpu/device.ts";
import { CausalLM } from "../../hf/causal-lm.ts";
import { openModelSource } from "../../hf/model-source.ts";
import type { Host } from "../../host.ts";
import { joinPath } from "../../io/store.ts";
import { ADAPTER_CONFIG_FILE } from "../../io/weight-files.ts";
import type { Settings } from "../config/config.ts";
import { checkpointPath, checkpointSteps } from "../folder/checkpoints.ts";
import { BASE_FOLDER } from "../folder/run-folder.ts";
import { placeOf, recordedPath } from "../portable/input-names.ts";
import { needsScoresFrom, type ResolvedRun, type RunInputs, type TaskSetup } from "../setup.ts";
import { findCheckpoint } from "./resume.ts";
import { savedConfig } from "./saved-config.ts";

type From = NonNullable<ResolvedRun["from"]>;

/** The settings whose files a checkpoint replaces. */
export const MODEL_KEYS = ["model", "adapter", "tokenizer"] as const;

/** `setup` for continuing that run. Settings that name another model leave it as it is, and so are refused by content. */
export async function withOwnWeights(host: Host, setup: TaskSetup, config: Settings, from: From): Promise<TaskSetup> {
  if (!("model" in setup.schema.shape) || !(await namesSameModel(host, config, from))) return setup;
  const hasCheckpoint = (await checkpointSteps(host.store, from.folder)).length > 0;
  if (!hasCheckpoint || !(await startedFromWeights(host, config.model))) return setup;
  // A path that is gone could be taken for a Hub id.
  const isPath = recordedPath(host, from.folder, config.model) === from.record.config.model && host.absolute;
  const isGone = isPath && !(await host.store.kind(config.model));
  return {
    ...setup,
    download: async (...args) => isGone || setup.download?.(...args).catch(unlessInputError),
    async open(host, settings, options) {
      const first = isGone ? undefined : await setup.open(host, settings, options).catch(unlessInputError);
      if (first && (await first.fingerprint()) === from.record.fingerprints.model) return first;
      // The same command on a new model asks for a new result, which a finished run must not pass for.
      if (first && from.record.outcome && config.resume === "auto") return first;
      const { state } = await findCheckpoint(host.store, { from });
      const checkpoint = checkpointPath(from.folder, state?.step ?? 0);
      if (!(await hasAllWeights(host, from, checkpoint))) return first ?? setup.open(host, settings, options);
      const own = { model: checkpoint, adapter: undefined, tokenizer: undefined, vocabSize: undefined };
      // A template that was chosen by name is the checkpoint's only one.
      const isNamed =
        settings.chatTemplate && (await placeOf(host, "chatTemplate", settings.chatTemplate)) === "built in";
      const template = isNamed && { chatTemplate: undefined };
      return asFirstOpened(await setup.open(host, { ...settings, ...own, ...template }, options), settings, from);
    },
  };
}

/** An error that is not the model's comes again when the checkpoint is opened. */
function unlessInputError(error: unknown): undefined {
  if (!(error instanceof InputError)) throw error;
}

async function namesSameModel(host: Host, config: Settings, { folder, record }: From): Promise<boolean> {
  const isSame = (key: (typeof MODEL_KEYS)[number]): boolean => {
    const name = config[key];
    const before = [record.config[key], record.copied_from?.[key], record.missing?.[key]].flat();
    return name ? before.includes(name) || before.includes(recordedPath(host, folder, name)) : !record.config[key];
  };
  return MODEL_KEYS.every(isSame) && config.vocabSize === savedConfig(record, folder).vocabSize;
}

/** A preset or a bare config describes a model, so a change to it asks for another run. */
async function startedFromWeights(host: Host, model: string): Promise<boolean> {
  if ((await placeOf(host, "model", model)) === "built in" || /\.(json|ya?ml)$/i.test(model)) return false;
  return `${await host.store.list(model)}` !== "config.json";
}

/** A LoRA checkpoint lacks the base model. That must be in the run folder, or match the adapter's fingerprint of it. */
async function hasAllWeights(host: Host, { folder }: From, checkpoint: string): Promise<boolean> {
  const isLora = await host.store.kind(joinPath(checkpoint, ADAPTER_CONFIG_FILE));
  if (!isLora || (await host.store.kind(joinPath(folder, BASE_FOLDER)))) return true;
  const source = await openModelSource(host, { model: checkpoint }).catch(unlessInputError);
  if (!source?.adapterWeights?.metadata.base_weights) return false;
  return Boolean(await new CausalLM(planningDevice(), source).check().catch(unlessInputError));
}

/** Inputs from a checkpoint, under the names and the fingerprint of the model that the run started from. */
function asFirstOpened(inputs: RunInputs, settings: Settings, from: From): RunInputs {
  const { model, adapter, tokenizer, vocabSize } = from.record.missing
    ? settings
    : savedConfig(from.record, from.folder);
  const { precompute, copies } = inputs;
  const lost = `The model that the run started from is gone or has changed`;
  // `packRun` names the checkpoint in the place of such a model.
  const isPacked = `${from.record.config.model}`.startsWith("./checkpoint-");
  const refusal = needsScoresFrom(lost);
  return {
    ...inputs,
    config: { ...inputs.config, model, adapter, tokenizer, vocabSize, chatTemplate: settings.chatTemplate },
    notes: isPacked
      ? inputs.notes
      : [...inputs.notes, `${lost}: ${model}. The run goes on from ${inputs.config.model}.`],
    fingerprint: async () => from.record.fingerprints.model,
    copies: async () => ((await copies?.()) ?? []).filter(({ key }) => key === "chatTemplate" || key === "refModel"),
    precompute: precompute && ((trainer, run, watch) => precompute(trainer, run && { ...run, refusal }, watch)),
  };
}
