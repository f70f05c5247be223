// `runner eval`: one model's metrics on data, for any task.

import type { z } from "zod";
import { InputError } from "../../src/errors.ts";
import { type Evaluating, evaluateModel, recognizeTask, withReward } from "../../src/inference/evaluation/index.ts";
import { EVALUATE_SCHEMA, LOAD_SCHEMA } from "../../src/inference/index.ts";
import { describeOptions, flagOf, optionsOf, RUN_SCHEMA, type Settings, TYPES } from "../../src/runs/index.ts";
import { loadSpeechModelOn, SPEECH_EVALUATE_SCHEMA } from "../../src/speech/index.ts";
import { nodeHost } from "../host/host.ts";
import { stopSignal } from "../launch/signals.ts";
import { progressShower } from "../reporters/run-report.ts";
import { print, showStatus, tell } from "./terminal.ts";
import { withFlags } from "./with-flags.ts";

type Task = Settings["task"];

const option = optionsOf("Data");

export const EVAL_FLAGS = LOAD_SCHEMA.extend({
  ...EVALUATE_SCHEMA.shape,
  task: option(
    TYPES.choice(["pretrain", "sft", "dpo", "kto", "grpo", "asr"]),
    undefined,
    "Default: recognised from the rows",
  ),
  ...SPEECH_EVALUATE_SCHEMA.pick({ minDuration: true, maxDuration: true }).shape,
  valData: option(TYPES.files, undefined, {
    help: "Files, folders, globs, URLs or a Hub id: text, JSONL, token files or manifests. They may also be given without the flag",
    aliases: ["data", "val_manifest"],
  }),
  refModel: optionsOf("Alignment")(TYPES.path, undefined, "Default: the run's reference, or the adapter's base"),
  beta: optionsOf("Alignment")(TYPES.positive, undefined, "The scale of the rewards. Default: the run's, or 0.1"),
  ...RUN_SCHEMA.pick({ lossType: true, reward: true, numGenerations: true }).shape,
  ...RUN_SCHEMA.pick({ maxCompletionLength: true, temperature: true }).shape,
});

const FOUND: Record<Task, string> = {
  pretrain: "plain text",
  sft: "prompts and answers",
  dpo: "preference pairs",
  kto: "labelled answers",
  grpo: "prompts to answer",
  asr: "clips and transcripts",
};

const FOR_SPEECH = ["model", "task", "valData", "datasetConfig", "datasetTestSplit", "columns", "batchSize"];

export async function evalCommand(flags: Partial<z.output<typeof EVAL_FLAGS>>): Promise<void> {
  const { model, adapter, otherBase, tokenizer, quantize, ...given } = flags;
  const [host, signal] = [nodeHost(), stopSignal()];
  try {
    const task = await chooseTask(given, signal, given.reward ? "grpo" : undefined);
    checkFlagsApply(flags, task);
    if (task === "asr") return print(JSON.stringify(await evaluateSpeech(model, given, signal)));
    const names = { model: model as string, adapter, otherBase, tokenizer, quantize };
    const settings = { ...(await withReward(host, given)), task };
    const { metrics } = await evaluateModel(host, { names, settings, ...watching(signal) });
    print(JSON.stringify(metrics));
  } finally {
    showStatus("");
  }
}

/** `implied` is a task that another flag asks for. */
export async function chooseTask(given: Partial<Settings>, signal: AbortSignal, implied?: Task): Promise<Task> {
  if (!given.valData) throw new InputError("There is nothing to evaluate on. Give files, or --val-data.");
  if (given.task) return given.task;
  const task = implied ?? (await recognizeTask(nodeHost(), given, signal));
  tell(`Note: Reading the data as ${FOUND[task]} (--task ${task}).`);
  return task;
}

/** A flag must not be passed over in silence. */
export function checkFlagsApply(flags: object, task: Task): void {
  for (const { key, tasks } of describeOptions(RUN_SCHEMA).filter(({ key }) => key in flags)) {
    if (task === "asr" && !FOR_SPEECH.includes(key) && !tasks?.includes(task))
      throw new InputError(`${flagOf(key)} does not apply to --task asr.`);
    const isNew = !(key in EVALUATE_SCHEMA.shape || key in LOAD_SCHEMA.shape);
    if (isNew && tasks && !tasks.includes(task))
      throw new InputError(`${flagOf(key)} needs --task ${tasks.join(" or ")}.`);
  }
  const sampled = task === "grpo" && ["beta", "lossType"].find((key) => key in flags);
  if (sampled) throw new InputError(`${flagOf(sampled)} does not change the rewards of --task grpo. Leave it out.`);
}

export function watching(signal: AbortSignal): Pick<Evaluating, "signal" | "onProgress" | "onNote"> {
  const told = new Set<string>();
  showStatus("Evaluating...");
  return {
    signal,
    onProgress: progressShower(),
    onNote(message) {
      if (!told.has(message)) tell(`Note: ${withFlags(message)}`);
      told.add(message);
    },
  };
}

export async function evaluateSpeech(
  model: string | undefined,
  { task: _, ...data }: Partial<Settings>,
  signal: AbortSignal,
): Promise<Record<string, number>> {
  const loaded = await loadSpeechModelOn(nodeHost(), { model: model as string, signal, onProgress: progressShower() });
  showStatus("Evaluating...");
  return loaded.evaluate({ ...data, signal }).finally(() => loaded.dispose());
}
