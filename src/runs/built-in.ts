// The setup of the built-in tasks, and the choice between it and a task that a user wrote.

import { openModelSource } from "../hf/model-source.ts";
import { resolveConfig, type Settings, type TrainOptions } from "./config/config.ts";
import { givenOptions } from "./config/options.ts";
import { RUN_SCHEMA } from "./config/schema.ts";
import type { TaskSetup } from "./setup.ts";
import { openText } from "./text/open.ts";

type Opener = Required<Pick<TaskSetup, "download" | "open">>;

const TEXT: Opener = { download: openModelSource, open: openText };

const OPENERS: Record<Settings["task"], () => Opener | Promise<Opener>> = {
  pretrain: () => TEXT,
  sft: () => TEXT,
  dpo: () => TEXT,
  // A page loads the code for speech only when it needs it.
  asr: async () => (await import("../speech/open.ts")).SPEECH,
};

export const BUILT_IN: TaskSetup = {
  schema: RUN_SCHEMA,
  changes: { model: "`model`, its `tokenizer` or its `adapter` is another" },
  resolve: resolveConfig,
  download: async (host, settings, opening) => (await OPENERS[settings.task]()).download(host, settings, opening),
  open: async (host, settings, options) => (await OPENERS[settings.task]()).open(host, settings, options),
};

export type RunOptions = Omit<TrainOptions, "task"> & { task?: TrainOptions["task"] | TaskSetup };

export function readOptions({ task, ...options }: RunOptions): { setup: TaskSetup; given: Partial<Settings> } {
  if (typeof task === "object" && task?.schema) return { setup: task, given: givenOptions(RUN_SCHEMA, options) };
  return { setup: BUILT_IN, given: givenOptions(RUN_SCHEMA, { task, ...options }) };
}
