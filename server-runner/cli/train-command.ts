// `runner` and each task's command: a run, or its plan, or one of its rows.

import type { Command } from "commander";
import { loneRank } from "../../src/gpu/index.ts";
import type { Host } from "../../src/host.ts";
import { planOn, planWithoutData, rowOn, snakeCase, type TrainOptions } from "../../src/runs/index.ts";
import { freeGpuMemory } from "../devices/free-memory.ts";
import { foreignJob } from "../distributed/join.ts";
import { detach, isDetached } from "../launch/detach.ts";
import { trainAsLaunched } from "../launch/launched-rank.ts";
import { manageRun } from "../launch/manage-run.ts";
import { prepareRun } from "../launch/prepare-run.ts";
import { prepareResume } from "../launch/run-zip.ts";
import { keepHandlersUntilGone, runStopper, stopSignal } from "../launch/signals.ts";
import { supervise } from "../launch/supervisor.ts";
import { trainRank } from "../launch/train-rank.ts";
import { checkTrackers } from "../reporters/trackers.ts";
import { readTrainSettings } from "./foreign/translate.ts";
import { loadTask } from "./task-file.ts";
import { print, showStatus, tell } from "./terminal.ts";
import { type TrainFlags, trainerSettings } from "./train-flags.ts";
import { withFlags } from "./with-flags.ts";

const PREPARING = "Reading the data and preparing the model...";

/** Reads the command's settings, and lists those that have no effect: once, however many processes read them. */
export async function trainSettingsOf(command: Command, task?: TrainFlags["task"]): Promise<TrainFlags> {
  const { settings, ignored } = await readTrainSettings(command, task);
  if (ignored.length > 0 && !isDetached && !foreignJob()?.rank) tell(`Note: No effect here: ${ignored.join(", ")}.`);
  return settings;
}

export async function trainCommand(flags: TrainFlags): Promise<void> {
  try {
    if (flags.dryRun || flags.showRow) await inspect(flags);
    else if (foreignJob()) await trainAsLaunched(flags, runStopper());
    else if (flags.detach && !isDetached) process.exitCode = await detach();
    else await train(flags);
  } finally {
    showStatus("");
    keepHandlersUntilGone();
  }
}

async function inspect(flags: TrainFlags): Promise<void> {
  if (flags.dryRun) await checkTrackers(flags);
  const { host: base, options } = await prepareResume({ ...trainerSettings(flags), signal: stopSignal() }, true);
  const host: Host = { ...base, gpuMemory: () => freeGpuMemory(flags.devices) };
  showStatus(PREPARING);
  const task = await loadTask(flags);
  if (flags.showRow) print(await rowOn(host, { ...options, task: task ?? options.task }, flags.showRow - 1, tellNote));
  else printPlan(await (task ? planOn(host, { ...options, task }) : planOfLanguageModel(host, options)));
}

function planOfLanguageModel(host: Host, options: TrainOptions): Promise<{ notes: string[] }> {
  // With no task the demo's data applies, and with --resume PATH that run's.
  const { task, trainData, resume = "auto" } = options;
  const lacksData = task && task !== "asr" && !trainData && ["auto", "never"].includes(resume);
  return (lacksData ? planWithoutData : planOn)(host, options);
}

function tellNote(note: string): void {
  tell(`Note: ${withFlags(note)}`);
}

function printPlan({ notes, ...plan }: { notes: string[] }): void {
  for (const note of notes) tellNote(note);
  print(JSON.stringify(Object.fromEntries(Object.entries(plan).map(([key, value]) => [snakeCase(key), value]))));
}

async function train(flags: TrainFlags): Promise<void> {
  const stopper = runStopper();
  const settings = await prepareRun(flags, stopper.signal);
  showStatus(PREPARING);
  const alone = { collective: loneRank(), transport: "", localRank: 0, localSize: 1 };
  const needsSupervisor = settings.gpus > 1 || settings.hostfile || settings.detach || settings.maxRestarts;
  await manageRun(settings, stopper, (handle) =>
    needsSupervisor ? supervise(settings, stopper.signal, handle) : trainRank(alone, settings, stopper.signal, handle),
  );
}
