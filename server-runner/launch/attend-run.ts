// What one process does for a whole job: it holds train.pid, reports the first rank's events, and says when to stop.
// That is the supervisor, or where there is none, the first rank.

import { appendFileSync, existsSync } from "node:fs";
import { join } from "node:path";
import { failureOf } from "../cli/failure.ts";
import { commandLine, copyOutputTo, record, tell } from "../cli/terminal.ts";
import type { RunSettings } from "../cli/train-flags.ts";
import { withFlags } from "../cli/with-flags.ts";
import { lockLaunch, STOP_FILE } from "../host/run-lock.ts";
import { type RunEvent, RunReport } from "../reporters/run-report.ts";
import { type Monitor, serveRun } from "../reporters/serve.ts";
import { isDetached, leaveTerminal } from "./detach.ts";
import { noteOrderlyEnd, noteProgress } from "./run-state.ts";
import { Stopped } from "./signals.ts";
import { secondsOf, TimeLimit } from "./time-limit.ts";

const STOP_POLL_MS = 1000;
const NOTE_EVERY_MS = 1000;
/** The notes follow the banner at once, and a detached run shows them too. */
const NOTES_MS = 250;

export type Handle = (event: RunEvent) => Promise<void>;

/** `train` hands over each event in turn. After a restart they begin anew. A run that was stopped throws `Stopped`. */
export async function attendRun(
  settings: RunSettings,
  stopper: AbortController,
  train: (handle: Handle) => Promise<unknown>,
): Promise<void> {
  const { out } = settings;
  const { signal } = stopper;
  const limit = settings.timeLimit ? new TimeLimit(secondsOf(settings.timeLimit)) : undefined;
  limit?.whenDue(() => stopper.abort(new Stopped("--time-limit")));
  const unlock = await lockLaunch(out, { signal, onWait: tell });
  const polling = setInterval(() => {
    if (existsSync(join(out, STOP_FILE))) stopper.abort(new Stopped("runner stop"));
  }, STOP_POLL_MS);
  const announce = (): void =>
    tell(`Stopping with a checkpoint (${signal.reason.by}). A second SIGINT or SIGTERM ends the run without one.`);
  signal.addEventListener("abort", announce);

  const report = new RunReport();
  const openLog = keepLog(join(out, "train.log"));
  let monitor: Monitor | undefined;
  let started = false;
  let notedAt = Number.NEGATIVE_INFINITY;
  let leaving: NodeJS.Timeout | undefined;
  let end: (RunEvent & { type: "end" }) | undefined;
  async function handle(original: RunEvent): Promise<void> {
    const event = eventWithFlags(original);
    limit?.observe(event);
    report.show(event);
    await monitor?.show(event);
    if (event.type === "start") await noteProgress(out, undefined);
    // Steps may come faster than a busy disk takes them, and events would then pile up.
    if (event.type === "step" && performance.now() - notedAt > NOTE_EVERY_MS) {
      await noteProgress(out, event.secondsLeft);
      notedAt = performance.now();
    }
    if (event.type === "end") end = event;
    if (event.type !== "start" || started) return;
    started = true;
    openLog();
    if (isDetached) leaving = setTimeout(leaveTerminal, NOTES_MS, out);
  }

  try {
    if (settings.serve !== undefined && settings.serve !== false) monitor = await serveRun(settings.serve);
    if (monitor) tell(`The run is shown at ${monitor.url}`);
    await train(handle);
    await noteOrderlyEnd(out);
    if (end && end.status !== "cancelled") return;
    const command = settings.taskFile ? ["run", settings.taskFile] : [];
    if (end?.checkpoint) tell(`To resume: ${commandLine(...command, "--resume", out)}`);
    else tell("Training had not begun. To start it, give the same command again.");
    throw signal.reason ?? new Stopped("a signal to one of its ranks");
  } catch (error) {
    if (!(error instanceof Stopped)) record(failureOf(error).text);
    if (!end)
      await monitor?.show({
        type: "failure",
        message: error instanceof Stopped ? error.message : failureOf(error).text,
      });
    throw error;
  } finally {
    signal.removeEventListener("abort", announce);
    clearInterval(polling);
    clearTimeout(leaving);
    copyOutputTo();
    await monitor?.close();
    await unlock();
  }
}

function eventWithFlags(event: RunEvent): RunEvent {
  if (event.type === "note") return { ...event, message: withFlags(event.message) };
  if (event.type === "start" && event.tensorCores) return { ...event, tensorCores: withFlags(event.tensorCores) };
  return event;
}

/** Copies all output to the log, but holds it back until the result is called, so that a refused run leaves no file. */
function keepLog(path: string): () => void {
  let early = "";
  copyOutputTo((line) => {
    early += line;
  });
  function append(text: string): void {
    try {
      appendFileSync(path, text);
    } catch {
      // A full disk is reported by the write that matters.
    }
  }
  return () => {
    append(early);
    copyOutputTo(append);
  };
}
