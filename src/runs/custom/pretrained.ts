// A user's task on a pretrained model. It is opened as the built-in tasks on text are, with a recipe of its own.

import { type Device, planningDevice } from "../../gpu/device.ts";
import type { CausalLM } from "../../hf/causal-lm.ts";
import { promptFormOf } from "../../hf/generation-config.ts";
import type { Host } from "../../host.ts";
import { PretrainedModel } from "../../inference/pretrained.ts";
import { tokenizerOf } from "../../inference/pretrained-tokenizer.ts";
import type { Module } from "../../nn/module.ts";
import { traceForward } from "../../trainers/model.ts";
import { sumsOf, type Task } from "../../trainers/task.ts";
import { pinned } from "../built-in.ts";
import type { Settings } from "../config/config.ts";
import { givenOptions } from "../config/options.ts";
import { RUN_SCHEMA } from "../config/schema.ts";
import { checkBestMetric, type OpenOptions, type RunInputs } from "../setup.ts";
import { openRows as readRows } from "../text/example-rows.ts";
import { openText } from "../text/open.ts";
import type { Recipe } from "../text/recipe.ts";
import { recipeOf } from "../text/recipes.ts";
import { checkedTask } from "./checked-task.ts";
import { READERS, type UserCode } from "./definition.ts";
import { openRows } from "./rows.ts";
import { type Probe, probeOf, refuseMeans, withBatches } from "./trials.ts";

export async function openPretrained(
  host: Host,
  code: UserCode,
  settings: Settings,
  options: OpenOptions,
): Promise<RunInputs> {
  const { data } = code.task;
  const shown = new WeakMap<Module, PretrainedModel>();
  const checked = checkedTask(code, (decoder) => shown.get(decoder) as PretrainedModel);
  const hasReader = typeof data === "string";
  const recipe = hasReader
    ? await readerRecipe(code, checked, data)
    : await ownDataRecipe(code, checked, settings, options);

  const commits = { ...options.earlier?.commits, ...options.commits };
  // Only the task knows what its own paths hold. The metric is checked below, once the task has a model to trace.
  const opening = {
    ...settings,
    ...(!hasReader && { trainData: undefined, valData: undefined }),
    bestMetric: "eval_loss",
  };
  const inputs = await openText(pinned(host, commits), opening, options, recipe);
  const { task } = inputs;
  const config = {
    ...inputs.config,
    trainData: settings.trainData,
    valData: settings.valData,
    bestMetric: settings.bestMetric,
  };

  // Only the loss is tried: while LoRA's update is zero, a metric such as a margin is rounding noise. A run that is
  // continued has passed already.
  const lossOnly: Task = { ...task, loss: (model, batch) => sumsOf(task, model, batch).loss };
  const probe = options.earlier ? undefined : await probeOf(lossOnly, inputs.train, config);
  function makeModel(device: Device, checkpoint = config.gradCheckpoint): CausalLM {
    const model = inputs.makeModel(device);
    const forward = { checkpoint, dropout: config.dropout };
    shown.set(model.decoder, new PretrainedModel(host, model, forward));
    return probe ? withProbe(code, model, probe) : model;
  }

  // A mistake in batch() or loss() shows here, before there is a GPU.
  const planned = makeModel(planningDevice());
  traceForward(planned, task, inputs.train, 2);
  const { train, notes } = await withBatches(code, task, planned, inputs.train);
  const setsCheckpointing = "gradCheckpoint" in givenOptions(RUN_SCHEMA, code.task.settings ?? {});
  const opened = {
    ...inputs,
    config,
    train,
    makeModel,
    divisible: [],
    withCheckpointing: setsCheckpointing
      ? undefined
      : () => ({ makeModel: (device: Device) => makeModel(device, true) }),
    notes: [...inputs.notes, ...notes],
    unit: task.tokens ? undefined : ("row" as const),
    commits: Object.keys(commits).length > 0 ? commits : undefined,
  };
  if (config.bestMetric !== "eval_loss") checkBestMetric(opened);
  return opened;
}

/** Reads files as the built-in task on such rows does, and has its default learning rate. */
async function readerRecipe(code: UserCode, task: Task, rows: keyof typeof READERS): Promise<Recipe> {
  const { seqLen, lr, sequences, largestRow } = await recipeOf(READERS[rows]);
  function tokens(row: unknown): { total: number; targets: number } {
    const { prompt, ids } = row as { prompt?: ArrayLike<number>; ids: ArrayLike<number> };
    const targets = Object.values(sequences(row)).reduce(
      (sum, { lossMask }) => sum + lossMask.filter(Boolean).length,
      0,
    );
    return { total: prompt ? prompt.length + targets : ids.length, targets };
  }
  const recipe: Recipe = {
    ...{ rows, seqLen, lr, sequences, largestRow },
    task: () => ({ ...task, tokens: task.tokens ?? tokens }),
    async openData(context) {
      const data = await readRows(recipe as Recipe<object>, context);
      if (data.hasImages) code.refuse("has images, which only the built-in tasks read.", "the data");
      return data;
    },
  };
  return recipe;
}

async function ownDataRecipe(code: UserCode, task: Task, settings: Settings, options: OpenOptions): Promise<Recipe> {
  const { seqLen, lr, largestRow } = await recipeOf("sft");
  return {
    ...{ seqLen, lr, largestRow },
    task: () => task,
    sequences: () => code.refuse("has no tokens to show.", "a row"),
    async openData({ config: { seqLen, chat }, source, date }) {
      const rows = await openRows(code, task, settings, options, { seqLen, tokenizer: tokenizerOf(source, date) });
      const form = chat || promptFormOf(source).chat ? "chat" : undefined;
      // The rows' lengths are not known, so a pretrained model keeps its context.
      return { ...rows, longest: source.origin ? 0 : seqLen, form, source, notes: [], hasImages: false };
    },
  };
}

/** The loss is tried before the run's folder is written. That takes the weights, so they load early, and only once. */
function withProbe(code: UserCode, model: CausalLM, probe: Probe): CausalLM {
  const load = model.load.bind(model);
  let loading: Promise<void> | undefined;
  model.load = (signal) => {
    loading ??= load(signal);
    return loading;
  };
  model.prepare = async () => {
    await model.device.ranks.together(() => model.load());
    await refuseMeans(code, model, probe);
  };
  return model;
}
