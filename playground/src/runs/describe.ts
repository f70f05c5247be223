// Runs in words: their state, their inputs, and how their settings differ.

import { flagOf, snakeCase } from "../../../src/runs/index.ts";
import { isStage } from "../train/stages.ts";
import type { RunSummary } from "./jobs.ts";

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

/** An input goes by the name that it had before the run copied it. */
export function settingOf(run: RunSummary, key: keyof RunSummary["config"]): string {
  if (run.ownTask && (key === "task" || key === "model")) return run.ownTask;
  const value = run.missing[snakeCase(key)] ?? run.copiedFrom[snakeCase(key)] ?? run.config[key];
  if (value === undefined) return "not set";
  if (typeof value === "object" && !Array.isArray(value)) return JSON.stringify(value);
  return [value].flat().map(String).map(shortened).join(", ");
}

/** Of a path in a store or on a server, the last part says enough. */
function shortened(text: string): string {
  return /^\/picked\/[^/]+\/\w+$/.test(text) ? "your files" : text.replace(/^(\/|runs\/).*?(?=[^/]+$)/, "");
}

/** One row for each setting that is not the same in all the runs. */
export function differences(runs: readonly RunSummary[]): { flag: string; values: string[] }[] {
  const keys = new Set(runs.flatMap(({ config }) => Object.keys(config) as (keyof RunSummary["config"])[]));
  return [...keys]
    .map((key) => ({ flag: flagOf(key), values: runs.map((run) => settingOf(run, key)) }))
    .filter(({ values }) => new Set(values).size > 1);
}

/** A finished run has nothing left to do, so its line asks for as many steps again. */
export function resumeLine(run: RunSummary): string {
  const [task, reward] = [run.ownTask && "run TASK.mjs", rewardFile(run)];
  const more = [reward && `--reward ${reward}`, run.finished && `--max-steps ${2 * run.totalSteps}`];
  return ["npx runner", task, `--gpus 8 --resume ${run.fileName}.zip`, ...more].filter(Boolean).join(" ");
}

/** The module of a reward that is code, which no run holds. A name that a shell might read otherwise is not repeated. */
export function rewardFile({ config: { reward } }: RunSummary): string | undefined {
  if (typeof reward !== "string" || reward === "exact") return undefined;
  return /^\w[\w.-]*$/.test(reward) ? reward : "REWARD.mjs";
}
