// A small process beside each rank. A rank that is stopped, or stuck in a driver, can do nothing about it, and the
// ranks that wait for it cannot tell who is late. So each rank sends a heartbeat here, and is killed when that says
// for too long that it neither works nor waits for the others. This also passes on the launcher's orders.

import { writeSync } from "node:fs";
import { hostname } from "node:os";
import { createInterface } from "node:readline";
import { type Activity, encodeReport, stallMessage, TICK_MS, ticksIn } from "./job.ts";

export interface WatchSettings {
  pid: number;
  rank: number;
  stallTimeout: number;
  /** A launcher reads standard error. */
  reports: boolean;
  /** A launcher writes standard input. */
  obeys: boolean;
}

/** `blocked` announces a wait for the others in native code, during which no heartbeat can come. */
export type Beat = Activity | "blocked";

const { pid, rank, stallTimeout, reports, obeys }: WatchSettings = JSON.parse(process.argv[2]);
const host = hostname();
let latest: Beat = "working";
let activity: Activity = "working";
let idleTicks = 0;

function killRank(): never {
  // While the channel is open the rank exists, so the id is still its own.
  if (process.connected) process.kill(pid, "SIGKILL");
  process.exit();
}

function say(text: string): void {
  try {
    writeSync(2, text);
  } catch (error) {
    if (reports && (error as NodeJS.ErrnoException).code !== "EAGAIN") killRank(); // The launcher is gone.
  }
}

function tick(): void {
  if (latest === "blocked") activity = "waiting";
  idleTicks = activity === "idle" ? idleTicks + 1 : 0;
  if (idleTicks > ticksIn(stallTimeout)) {
    say(reports ? encodeReport({ type: "stalled", rank, host }) : `Error: ${stallMessage(rank, host, stallTimeout)}\n`);
    killRank();
  }
  if (reports) say(encodeReport({ type: "heartbeat", rank, host, pid, activity }));
  activity = "idle";
}

// Slurm signals every process of a job. Those signals are for the rank.
for (const signal of ["SIGHUP", "SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2"]) process.on(signal, () => {});
process.on("uncaughtException", () => process.exit()); // The rank went just as it was to be killed or told.
process.on("disconnect", () => process.exit());
process.on("message", (beat: Beat) => {
  latest = beat;
  if (activity !== "working" && beat !== "idle") activity = beat === "blocked" ? "waiting" : beat;
});
if (!process.connected) process.exit();
if (obeys) {
  createInterface({ input: process.stdin })
    .on("line", (order) => process.send?.(order))
    .on("close", () => {
      say(encodeReport({ type: "stranded", rank }));
      killRank();
    });
}
tick();
setInterval(tick, TICK_MS);
process.send?.("ready");
