// The flags of a training command: the run's own settings, and those that only the runner knows.

import type { z } from "zod";
import { optionsOf, RUN_SCHEMA, type Settings, TYPES } from "../../src/runs/index.ts";
import { GPU_FLAGS } from "../devices/claim.ts";
import { RANK_FLAGS } from "../distributed/flags.ts";
import { DURATION } from "../launch/time-limit.ts";
import { SERVE_FLAGS } from "../reporters/serve.ts";
import { TRACKER_FLAGS } from "../reporters/trackers.ts";

const long = optionsOf("Long runs");

export const TRAIN_FLAGS = RUN_SCHEMA.extend({
  dryRun: optionsOf("Job")(TYPES.flag, false, "Checks everything, writes nothing, and prints the run's size as JSON"),
  showRow: optionsOf("Data")(
    TYPES.count,
    undefined,
    "Prints this row, from 1, with its target tokens in «», and trains nothing",
  ),
  ...GPU_FLAGS.shape,
  ...RANK_FLAGS.shape,
  ...SERVE_FLAGS.shape,
  ...TRACKER_FLAGS.shape,
  detach: long(TYPES.flag, false, "Returns once the checks have passed, and trains in the background"),
  timeLimit: long(DURATION, undefined, "Stops with a checkpoint within this time, such as 90m, 2h or 1:30:00"),
  maxRestarts: long(TYPES.whole, 0, "How often to resume after a rank has died, stalled or lost its GPU"),
});

/** Those that were given. They are plain data, and reach every rank as they are, with any that a command adds. */
export type TrainFlags = Partial<z.output<typeof TRAIN_FLAGS>> & { taskFile?: string };

/** The same, once the folder and the count of GPUs are decided. */
export type RunSettings = TrainFlags & { out: string; gpus: number };

/** The part that the trainer knows. */
export function trainerSettings(flags: TrainFlags): Partial<Settings> {
  return Object.fromEntries(Object.entries(flags).filter(([key]) => key in RUN_SCHEMA.shape));
}
