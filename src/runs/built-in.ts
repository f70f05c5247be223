// Which kind of job a run's options ask for: a built-in task, on text or on speech, or one that a user wrote.

import { openModelSource } from "../hf/model-source.ts";
import { resolveConfig, type Settings, type TrainOptions } from "./config/config.ts";
import { givenOptions } from "./config/options.ts";
import { RUN_SCHEMA } from "./config/schema.ts";
import { BUILT_IN, type JobKind } from "./setup.ts";
import { openJob } from "./text/open.ts";

/** A page loads the code for speech only when it needs it. */
const speech = () => import("../speech/open.ts");

export const BUILT_IN_KIND: JobKind = {
  ...BUILT_IN,
  resolve: resolveConfig,
  download: async (host, settings, opening) =>
    settings.task === "asr"
      ? (await speech()).openSpeechSource(host, settings.model, opening)
      : openModelSource(host, settings, opening),
  open: async (host, settings, opening) =>
    (settings.task === "asr" ? (await speech()).openSpeechJob : openJob)(host, settings, opening),
};

export type RunOptions = Omit<TrainOptions, "task"> & { task?: TrainOptions["task"] | JobKind };

export function readOptions({ task, ...options }: RunOptions): { kind: JobKind; given: Partial<Settings> } {
  if (typeof task === "object" && task?.schema) return { kind: task, given: givenOptions(RUN_SCHEMA, options) };
  return { kind: BUILT_IN_KIND, given: givenOptions(RUN_SCHEMA, { task, ...options }) };
}
