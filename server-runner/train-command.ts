// `runner` and each task's command: a run, or its plan, or one of its rows.

import { join } from "node:path";
import type { z } from "zod";
import {
  type Host,
  optionsOf,
  planOn,
  RUN_SCHEMA,
  rowOn,
  snakeCase,
  type TrainOptions,
  TYPES,
  trainOn,
} from "../src/internal.ts";
import { RunReport } from "./run-report.ts";
import { prepareResume } from "./run-zip.ts";
import { stopSignal } from "./signals.ts";
import { commandLine, print, showStatus, tell } from "./terminal.ts";

export const TRAIN_FLAGS = RUN_SCHEMA.extend({
  dryRun: optionsOf("Job")(TYPES.flag, false, "Checks everything, writes nothing, and prints the run's size as JSON"),
  showRow: optionsOf("Data")(
    TYPES.count,
    undefined,
    "Prints this row, from 1, with its scored tokens in «», and trains nothing",
  ),
});

export async function trainCommand({
  dryRun,
  showRow,
  ...settings
}: Partial<z.output<typeof TRAIN_FLAGS>>): Promise<void> {
  try {
    const { host, options } = await prepareResume({ ...settings, signal: stopSignal() }, Boolean(dryRun || showRow));
    showStatus("Reading the data and preparing the model...");
    if (showRow) print(await rowOn(host, options, showRow - 1));
    else await (dryRun ? printPlan(host, options) : train(host, options));
  } finally {
    showStatus("");
  }
}

async function printPlan(host: Host, options: TrainOptions): Promise<void> {
  const { notes, ...plan } = await planOn(host, options);
  for (const note of notes) tell(`Note: ${note}`);
  print(JSON.stringify(Object.fromEntries(Object.entries(plan).map(([key, value]) => [snakeCase(key), value]))));
}

async function train(host: Host, options: TrainOptions & { signal: AbortSignal }): Promise<void> {
  const { signal } = options;
  const report = new RunReport();
  signal.addEventListener("abort", () => tell("Stopping with a checkpoint. A second signal ends the run without one."));
  let out: string | undefined;
  let stopped: { checkpoint?: string } | undefined;
  for await (const event of trainOn(host, options)) {
    if (event.type === "start") out = event.out;
    if (event.type === "end" && event.status === "cancelled") stopped = event;
    const text = report.show(event);
    if (text && out) await host.store.append(join(out, "train.log"), `${text}\n`);
  }
  if (!stopped) return;
  if (out && stopped.checkpoint) tell(`To resume: ${commandLine("--resume", out)}`);
  else tell("Training had not begun. To start it, give the same command again.");
  throw signal.reason;
}
