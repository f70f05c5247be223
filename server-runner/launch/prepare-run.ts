// What is decided once, before any rank starts: the run's folder, its count of GPUs, and that its files are there.

import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { checkpointSteps, localInputs, openRunFiles, readRunRecord, resolveRun } from "../../src/runs/index.ts";
import { loadTask } from "../cli/task-file.ts";
import { tell } from "../cli/terminal.ts";
import { type RunSettings, type TrainFlags, trainerSettings } from "../cli/train-flags.ts";
import { FileStore } from "../host/file-store.ts";
import { ownerOf } from "./run-state.ts";
import { prepareResume } from "./run-zip.ts";

const RUNS = "runs";

export async function prepareRun(flags: TrainFlags, signal: AbortSignal): Promise<RunSettings> {
  const { host, options } = await prepareResume({ ...trainerSettings(flags), signal }, false);
  const { signal: _, ...given } = options;
  const task = await loadTask(flags);
  const { config, out, from } = await resolveRun(host, given, task);
  // The run itself downloads remote data, with a progress line and at its own commit.
  const inputs = [...(config.trainData ?? []), ...(config.valData ?? [])];
  if (!task && (await localInputs(host, inputs)).length === inputs.length)
    await openRunFiles(host, config, { earlier: from?.record });
  const isUnnamed = !config.out && config.resume === "auto";
  return {
    ...flags,
    ...given,
    gpus: config.gpus,
    out: isUnnamed ? await folderFor(task ? { ...given, taskFile: flags.taskFile } : given, out) : out,
  };
}

/**
 * Without --out, a folder's name ends in a hash of the settings. So the same command finds the run that it left
 * unfinished, as it would with --out, and any other command gets a new folder.
 */
async function folderFor(given: TrainFlags, unused: string): Promise<string> {
  const entries = Object.entries(given).sort(([a], [b]) => (a < b ? -1 : 1));
  const hash = createHash("sha256").update(JSON.stringify(entries)).digest("hex").slice(0, 8);
  const store = new FileStore();
  const name = (await store.list(RUNS)).findLast((other) => other.endsWith(`-${hash}`));
  const last = name && `${RUNS}/${name}`;
  if (last && (await ownerOf(last))?.alive) return last;
  const record = last ? await readRunRecord(store, last) : undefined;
  if (last && record && !record.outcome && (await checkpointSteps(store, last)).length > 0) {
    tell(`Note: This command left ${last} unfinished, and continues it. For a new run, add --resume never.`);
    return last;
  }
  const hashed = unused.replace(/[^-]+$/, hash);
  return existsSync(hashed) ? unused : hashed;
}
