// Runs in words: their state, their inputs, and how their settings differ.

import { flagOf } from "../../../src/runs/index.ts";
import { isStage } from "../train/stages.ts";
import type { Checksums } from "./inputs.ts";
import type { RunSummary } from "./summary.ts";

export const TASKS: Record<RunSummary["config"]["task"], string> = {
  pretrain: "Pretraining",
  sft: "SFT",
  dpo: "DPO",
  kto: "KTO",
  grpo: "GRPO",
  asr: "Speech",
};

/** Look inside takes only a language model of a built-in task. */
export function opensHere({ ownTask, config }: RunSummary): boolean {
  return !ownTask && config.task !== "asr";
}

export function trainsHere({ ownTask, config }: RunSummary): boolean {
  return !ownTask && isStage(config.task);
}

export function stateOf({ problem, busy, finished }: RunSummary): string {
  if (problem) return "Unreadable";
  if (busy) return "In use";
  return finished ? "Finished" : "Paused";
}

export function settingOf(run: RunSummary, key: keyof RunSummary["config"]): string {
  if (run.ownTask && (key === "task" || key === "model")) return run.ownTask;
  const value = run.inputNames[key === "trainData" ? "data" : key] || run.config[key];
  if (value === undefined) return "not set";
  if (typeof value === "object" && !Array.isArray(value)) return JSON.stringify(value);
  return [value].flat().join(", ");
}

/** One row for each setting that is not the same in all the runs. Inputs are compared by content, and not by name. */
export function differences(
  runs: readonly RunSummary[],
  checksums: readonly Checksums[],
): { flag: string; values: string[] }[] {
  const keys = new Set([...runs.map(({ config }) => config), ...checksums].flatMap(Object.keys));
  return [...keys].flatMap((key) => {
    const names = runs.map((run) => settingOf(run, key as keyof RunSummary["config"]));
    const sums = names.map((name, run) => checksums[run][key] ?? [name]);
    // Each run's content is known by the first run that has it.
    const contents = sums.map((own) => sums.findIndex((other) => other.some((sum) => own.includes(sum))));
    if (contents.every((first) => first === 0)) return [];
    const values = names.map((name, run) => {
      const isAmbiguous = names.some((other, at) => other === name && contents[at] !== contents[run]);
      return isAmbiguous ? `${name} (checksum ${sums[contents[run]][0].slice(0, 8)})` : name;
    });
    return { flag: flagOf(key), values };
  });
}

/** Without ".zip". With the step in it, a later download keeps its name, and the runner unpacks it to a new folder. */
export function zipNameOf({ fileName, step }: RunSummary): string {
  return `${fileName}-step-${step}`;
}

/** The inputs that a run can come without. */
const INPUTS = ["model", "adapter", "ref_model", "tokenizer", "chat_template", "train_data", "val_data"];

/** A finished run has nothing left to do, so its line asks for as many steps again. */
export function resumeLine(run: RunSummary): string {
  const [task, reward] = [run.ownTask && "run TASK.mjs", rewardFile(run)];
  const missing = INPUTS.filter((key) => run.missing[key]).map((key) => `${flagOf(key)} ${key.toUpperCase()}`);
  const more = [...missing, reward && `--reward ${reward}`, run.finished && `--max-steps ${2 * run.totalSteps}`];
  return ["npx runner", task, `--resume ${zipNameOf(run)}.zip`, ...more].filter(Boolean).join(" ");
}

/** The module of a reward that is code, which no run holds. A name that a shell might read otherwise is not repeated. */
export function rewardFile({ config: { reward } }: RunSummary): string | undefined {
  if (typeof reward !== "string" || reward === "exact") return undefined;
  return /^\w[\w.-]*$/.test(reward) ? reward : "REWARD.mjs";
}
