// What one process does for a whole job: it holds train.pid, hands the first rank's events to the reporters, and says
// when to stop. That process is the supervisor, or where there is none, the first rank.
//
// cli/train-command.ts launches a run in these steps:
//   detach.ts        with --detach, the command starts again in the background
//   prepare-run.ts   decides the folder and the number of GPUs, and with run-zip.ts unpacks a zip to resume
//   this file        locks the folder, and stops on a signal (signals.ts), `runner stop` or time-limit.ts
//   supervisor.ts    where one process is not enough, starts a supervised-rank.ts for each GPU, and restarts them
//   train-rank.ts    claims a GPU, checks memory and disk (room.ts), and trains
// Under the user's own mpirun or srun, launched-rank.ts takes the supervisor's place.

import { appendFileSync, existsSync } from "node:fs";
import { join } from "node:path";
import { failureOf } from "../cli/failure.ts";
import { commandLine, copyOutputTo, record, tell } from "../cli/terminal.ts";
import type { RunSettings } from "../cli/train-flags.ts";
import { withFlags } from "../cli/with-flags.ts";
import { lockLaunch, PID_FILE, STOP_FILE } from "../host/run-lock.ts";
import type { ReportedEvent, RunEvent, RunReporter } from "../reporters/reporter.ts";
import { TerminalReporter } from "../reporters/run-report.ts";
import { serveRun } from "../reporters/serve.ts";
import { checkTrackers, Tracker } from "../reporters/trackers.ts";
import { isDetached, leaveTerminal } from "./detach.ts";
import { StatusFile } from "./run-state.ts";
import { Stopped } from "./signals.ts";
import { secondsOf, TimeLimit } from "./time-limit.ts";

const STOP_POLL_MS = 1000;
/** A detached run stays on the terminal this long after its start, to show the notes that follow the opening summary. */
const NOTES_MS = 250;

export type Handle = (event: RunEvent) => Promise<void>;

/** `train` hands over each event in turn. After a restart they begin anew. A run that was stopped throws `Stopped`. */
export async function manageRun(
  settings: RunSettings,
  stopper: AbortController,
  train: (handle: Handle) => Promise<unknown>,
): Promise<void> {
  const { out, serve = false } = settings;
  const { signal } = stopper;
  const trackers = await checkTrackers(settings);
  const statusFile = new StatusFile(out, () => unlock.isHeld());
  const reporters: RunReporter[] = [new TerminalReporter(), statusFile];
  if (settings.timeLimit) {
    const limit = new TimeLimit(secondsOf(settings.timeLimit));
    limit.whenDue(() => stopper.abort(new Stopped("--time-limit")));
    reporters.unshift(limit); // First, since it times the events.
  }
  reporters.push(...trackers.map((name) => new Tracker(name, settings)));
  async function report(event: ReportedEvent): Promise<void> {
    for (const reporter of reporters) await reporter.report(event);
  }

  const unlock = await lockLaunch(out, { signal, onWait: tell });
  const polling = setInterval(() => {
    if (existsSync(join(out, STOP_FILE))) stopper.abort(new Stopped("runner stop"));
    if (!unlock.isHeld()) stopper.abort(new Stopped(`the loss of ${PID_FILE}`));
  }, STOP_POLL_MS);
  const announce = (): void =>
    tell(`Stopping with a checkpoint (${signal.reason.by}). A second SIGINT or SIGTERM ends the run without one.`);
  signal.addEventListener("abort", announce);

  const openLog = keepLog(join(out, "train.log"), unlock.isHeld);
  let started = false;
  let leaving: NodeJS.Timeout | undefined;
  let end: (RunEvent & { type: "end" }) | undefined;
  async function handle(event: RunEvent): Promise<void> {
    await report(eventWithFlags(event));
    if (event.type === "end") end = event;
    if (event.type !== "start" || started) return;
    started = true;
    openLog();
    if (isDetached) leaving = setTimeout(leaveTerminal, NOTES_MS, out);
  }

  try {
    if (serve !== false) {
      const monitor = await serveRun(serve);
      reporters.push(monitor);
      tell(`The run is shown at ${monitor.url}`);
    }
    await train(handle);
    await statusFile.remove();
    if (end && end.status !== "cancelled") return;
    const command = settings.taskFile ? ["run", settings.taskFile] : [];
    const reward = typeof settings.reward === "string" ? ["--reward", settings.reward] : [];
    const reportTo = trackers.length > 0 ? ["--report-to", trackers.join()] : [];
    if (trackers.length > 0 && settings.logCompletions) reportTo.push("--log-completions");
    if (end?.checkpoint) tell(`To resume: ${commandLine(...command, "--resume", out, ...reward, ...reportTo)}`);
    else tell("Training had not begun. To start it, give the same command again.");
    throw signal.reason ?? new Stopped("a signal to one of its ranks");
  } catch (error) {
    const message = error instanceof Stopped ? error.message : failureOf(error).text;
    if (!(error instanceof Stopped)) record(message);
    if (!end) await report({ type: "failure", message });
    throw error;
  } finally {
    signal.removeEventListener("abort", announce);
    clearInterval(polling);
    clearTimeout(leaving);
    for (const reporter of reporters) await reporter.close?.();
    copyOutputTo();
    await unlock();
  }
}

function eventWithFlags(event: RunEvent): RunEvent {
  if (event.type === "note") return { ...event, message: withFlags(event.message) };
  if (event.type === "start" && event.tensorCores) return { ...event, tensorCores: withFlags(event.tensorCores) };
  return event;
}

/** Copies all output to the log, but holds it back until the result is called, so that a refused run leaves no file. */
function keepLog(path: string, hasLock: () => boolean): () => void {
  let early = "";
  copyOutputTo((line) => {
    early += line;
  });
  function append(text: string): void {
    try {
      if (hasLock()) appendFileSync(path, text);
    } catch {
      // A full disk is reported by the write that matters.
    }
  }
  return () => {
    append(early);
    copyOutputTo(append);
  };
}
