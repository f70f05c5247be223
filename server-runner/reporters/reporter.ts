// Where a run's events go. launch/manage-run.ts keeps a list of reporters, and hands each event to all of them in turn:
// the terminal (run-report.ts), the live page (serve.ts, with serve-feed.ts), the time limit, the status file,
// and Weights & Biases or Trackio (trackers.ts).
// TensorBoard (tensorboard.ts, in the format of event-file.ts) is opened by the Node host, so that a run which is
// started from code has it too.

import type { MonitorEvent, Reporter, TrainEvent } from "../../src/runs/index.ts";
import type { ClaimedGpu } from "../devices/claim.ts";

/** Where a job runs. `ranks` are in their order. */
export interface Layout {
  readonly ranks: readonly (ClaimedGpu & { host: string })[];
  readonly transport: string;
  readonly zero: number;
}

/** The trainer's events, of which the first also says where the ranks are. */
export type RunEvent = Exclude<TrainEvent, { type: "start" }> | (Extract<TrainEvent, { type: "start" }> & Layout);

/** A run that breaks off has a "failure" event in place of "end". */
export type ReportedEvent = RunEvent | Extract<MonitorEvent, { type: "failure" }>;

export interface RunReporter extends Reporter<ReportedEvent> {
  /** Called once, however the run has ended. */
  close?(): Promise<void>;
}
