// `runner` and each task's command: a run, or its plan, or one of its rows.

import { type Host, loneRank, planOn, planWithoutData, rowOn, snakeCase, type TrainOptions } from "../src/internal.ts";
import { attendRun } from "./attend-run.ts";
import { detach, isDetached } from "./detach.ts";
import { prepareResume } from "./run-zip.ts";
import { settleRun } from "./settle-run.ts";
import { runStopper, stopSignal } from "./signals.ts";
import { print, showStatus, tell } from "./terminal.ts";
import { type TrainFlags, trainerSettings } from "./train-flags.ts";
import { trainRank } from "./train-rank.ts";

const PREPARING = "Reading the data and preparing the model...";

export async function trainCommand(flags: TrainFlags): Promise<void> {
  try {
    if (flags.dryRun || flags.showRow) await inspect(flags);
    else if (flags.detach && !isDetached) process.exitCode = await detach();
    else await train(flags);
  } finally {
    showStatus("");
  }
}

async function inspect(flags: TrainFlags): Promise<void> {
  const { host, options } = await prepareResume({ ...trainerSettings(flags), signal: stopSignal() }, true);
  showStatus(PREPARING);
  if (flags.showRow) print(await rowOn(host, options, flags.showRow - 1));
  else await printPlan(host, options);
}

async function printPlan(host: Host, options: TrainOptions): Promise<void> {
  // With no task the demo's data applies, and with --resume PATH that run's.
  const { task, trainData, resume = "auto" } = options;
  const lacksData = task && !trainData && ["auto", "never"].includes(resume);
  const { notes, ...plan } = await (lacksData ? planWithoutData : planOn)(host, options);
  for (const note of notes) tell(`Note: ${note}`);
  print(JSON.stringify(Object.fromEntries(Object.entries(plan).map(([key, value]) => [snakeCase(key), value]))));
}

async function train(flags: TrainFlags): Promise<void> {
  const stopper = runStopper();
  const settings = await settleRun(flags, stopper.signal);
  showStatus(PREPARING);
  const alone = { collective: loneRank(), transport: "", localRank: 0, localSize: 1 };
  await attendRun(settings, stopper, (handle) => trainRank(alone, settings, stopper.signal, handle));
}
