// `runner status` and `runner stop`.

import { existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { InputError } from "../../src/errors.ts";
import { checkpointPath } from "../../src/runs/index.ts";
import { explained, hasCode } from "../host/file-store.ts";
import type { Owner } from "../host/pid-file.ts";
import { describeOwner, STOP_FILE } from "../host/run-lock.ts";
import { ownerOf, type RunState, readRunState } from "../launch/run-state.ts";
import { table } from "../reporters/run-report.ts";
import { duration, metricsText } from "./figures.ts";
import { commandLine, print, tell } from "./terminal.ts";

const POLL_MS = 100;

export async function statusCommand(words: string[]): Promise<void> {
  const folder = folderOf("status", words);
  print(describe(folder, await readRunState(folder)));
}

/** Waits for the run's end, and then says what is in the folder. The exit code is 1 if the run did not end in order. */
export async function stopCommand(words: string[]): Promise<void> {
  const folder = folderOf("stop", words);
  const { owner } = await readRunState(folder);
  if (owner?.alive) {
    await askToStop(folder, owner);
    tell(`Waiting for ${describeOwner(owner)} to end its step and save.`);
    const isThere = (now?: Owner): boolean => now?.alive === true && now.pid === owner.pid;
    while (isThere(await ownerOf(folder))) await sleep(POLL_MS);
    if (!existsSync(join(folder, "run.json"))) return print(table({ Status: "Stopped before training began" }));
  } else tell(`No run is going in ${folder}.`);
  const state = await readRunState(folder);
  print(describe(folder, state));
  if (owner?.alive && (state.status === "dead" || state.status === "failed")) process.exitCode = 1;
}

/** By a file, since a run that has had one signal already would take another as the order to end without saving. */
async function askToStop(folder: string, { pid, elsewhere }: Owner): Promise<void> {
  const path = join(folder, STOP_FILE);
  if (existsSync(path)) return;
  try {
    await explained(path, "write", () => writeFile(path, ""));
  } catch (error) {
    // The disk may be full. A warning signal is never fatal, but Windows has none.
    if (elsewhere || process.platform === "win32") throw error;
    warn(folder, pid);
  }
}

function warn(folder: string, pid: number): void {
  try {
    process.kill(pid, "SIGUSR2");
  } catch (error) {
    if (!hasCode(error, "ESRCH"))
      throw new InputError(`The run in ${folder} is another user's, who must stop it.`, { cause: error });
  }
}

function folderOf(command: string, words: string[]): string {
  if (words.length !== 1) throw new InputError(`Give one run folder: runner ${command} RUN.`);
  return words[0];
}

function describe(folder: string, { status, owner, record, logged, evaluated, secondsLeft, saved }: RunState): string {
  const statuses = {
    running: `Running, with ${owner && describeOwner(owner)}`,
    finished: "Finished",
    stopped: "Stopped",
    failed: `Failed. See ${join(folder, "train.log")}`,
    dead: `Dead: ${owner && describeOwner(owner)} ended without a word`,
  };
  const step = record?.outcome?.step ?? Math.max(logged?.step ?? 0, saved ?? 0);
  const { step: evaluatedAt, ...evaluation } = evaluated ?? {};
  const isOpen = status !== "running" && status !== "finished";
  return table({
    Status: statuses[status],
    Step: record && `${step}/${record.total_steps}`,
    Loss: logged && `${logged.loss.toFixed(4)} at step ${logged.step}`,
    Evaluation: evaluated && `${metricsText(evaluation)} at step ${evaluatedAt}`,
    "Time left": status === "running" ? (secondsLeft === undefined ? "not known yet" : duration(secondsLeft)) : "",
    Checkpoint: saved === undefined ? "none" : checkpointPath(folder, saved),
    Exported: status === "finished" ? join(folder, "final") : undefined,
    "To resume":
      isOpen && record ? commandLine(...(record.own_task ? ["run", "TASK.mjs"] : []), "--resume", folder) : undefined,
  });
}
