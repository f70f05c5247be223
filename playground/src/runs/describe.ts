// Runs in words: their state, their inputs, and how their settings differ.

import { flagOf, snakeCase } from "../../../src/runs/index.ts";
import type { RunSummary } from "./jobs.ts";

export const TASKS: Record<RunSummary["config"]["task"], string> = {
  pretrain: "Pretraining",
  sft: "SFT",
  dpo: "DPO",
  asr: "Speech",
};

/** The Train view and Look inside take only a language model of a built-in task. */
export function opensHere({ ownTask, config }: RunSummary): boolean {
  return !ownTask && config.task !== "asr";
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
export function resumeLine({ fileName, finished, totalSteps, ownTask }: RunSummary): string {
  return `npx runner ${ownTask ? "run TASK.mjs " : ""}--gpus 8 --resume ${fileName}.zip${finished ? ` --max-steps ${2 * totalSteps}` : ""}`;
}
