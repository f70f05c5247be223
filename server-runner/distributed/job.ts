// What the launcher and its ranks tell each other. Ranks may be on other hosts, and all that mpirun carries there and
// back is the environment and the standard streams. So orders go down standard input, and reports come up standard
// error, between two control characters that no message contains.

/** The variable that holds a `Job` as JSON, in the ranks that the runner starts. */
export const JOB_VARIABLE = "SHADERGRAD_JOB";

export interface Job {
  size: number;
  stallTimeout: number;
  /** For the local transport. `place` is where its sockets are. */
  local?: { rank: number; place: string };
  /** For MPI: the libraries to try, first the one that belongs to its launcher. */
  libraries?: string[];
}

/** mpirun passes standard input to rank 0 alone. Open MPI's forwards this signal to all, and sets no deadline. */
export const RELAYED_STOP = "SIGUSR2";

/** What the launcher writes to a rank's standard input. If that closes, the rank is killed, so none is orphaned. */
export type StopSignal = "SIGINT" | "SIGTERM";

/** A rank is `waiting` while it waits for other ranks, and `idle` if it neither waits nor makes progress. */
export type Activity = "working" | "waiting" | "idle";

export type Report =
  | { type: "heartbeat"; rank: number; host: string; pid: number; activity: Activity }
  | { type: "stalled"; rank: number; host: string }
  /** The rank has lost another rank or its launcher, so its own failure is a consequence, and not the cause. */
  | { type: "stranded"; rank: number }
  /** From the rank's own program, for the launcher's. */
  | { type: "message"; rank: number; text: string }
  | { type: "leaving"; rank: number; code: number }
  /** As in a shell, death by a signal is 128 plus its number. */
  | { type: "ended"; rank: number; code: number };

export const [REPORT_START, REPORT_END] = ["\x1e", "\x1f"];

export function encodeReport(report: Report): string {
  return REPORT_START + JSON.stringify(report) + REPORT_END;
}

/** Finished, or stopped on request. */
export function isClean(code: number): boolean {
  return [0, 130, 143].includes(code);
}

export function nameOfRank(rank: number, host: string | undefined): string {
  return host ? `Rank ${rank} (${host})` : `Rank ${rank}`;
}

export function stallMessage(rank: number, host: string | undefined, seconds: number): string {
  const advice = "If it was only slow, raise --stall-timeout.";
  return `${nameOfRank(rank, host)} has stalled: it made no progress for ${seconds} s. ${advice}`;
}

/** The time between two checks on a rank. Timeouts count ticks, not seconds, so suspending a whole job trips none. */
export const TICK_MS = 500;

export function ticksIn(seconds: number): number {
  return Math.ceil((seconds * 1000) / TICK_MS);
}
