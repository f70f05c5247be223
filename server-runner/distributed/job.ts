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

/** The orders. The end of the input is one too, to die at once, so no rank outlives the launcher. */
export type StopSignal = "SIGINT" | "SIGTERM";

/** `waiting` is for the other ranks. `idle` is neither that nor progress. */
export type Activity = "working" | "waiting" | "idle";

export type Report =
  | { type: "pulse"; rank: number; host: string; activity: Activity }
  | { type: "stalled"; rank: number; host: string }
  /** It has lost another rank or its launcher, so its own failure is no news. */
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

/** The time between two looks at a rank. Deadlines count these, so a job that was suspended whole has not stalled. */
export const TICK_MS = 500;

export function ticksIn(seconds: number): number {
  return Math.ceil((seconds * 1000) / TICK_MS);
}
