// The setup of the built-in tasks, and the choice between it and a task that a user wrote.

import { isFetched, openModelSource } from "../hf/model-source.ts";
import type { Host } from "../host.ts";
import { resolveConfig, type Settings, type TrainOptions } from "./config/config.ts";
import { givenOptions } from "./config/options.ts";
import { RUN_SCHEMA } from "./config/schema.ts";
import { downloadData } from "./data-files.ts";
import type { TaskSetup } from "./setup.ts";
import { openText } from "./text/open.ts";

type Opener = Required<Pick<TaskSetup, "download" | "open">>;

const TEXT: Opener = {
  async download(host, settings, options) {
    await openModelSource(host, settings, options);
    const { refModel } = settings;
    if (refModel && (await isFetched(host, refModel))) await openModelSource(host, { model: refModel }, options);
  },
  open: openText,
};

const OPENERS: Record<Settings["task"], () => Opener | Promise<Opener>> = {
  pretrain: () => TEXT,
  sft: () => TEXT,
  dpo: () => TEXT,
  kto: () => TEXT,
  grpo: () => TEXT,
  // A page loads the code for speech only when it needs it.
  asr: async () => (await import("../speech/open.ts")).SPEECH,
};

export const BUILT_IN: TaskSetup = {
  schema: RUN_SCHEMA,
  changes: { model: "`model`, its `tokenizer` or its `adapter` is another" },
  resolve: resolveConfig,
  async download(host, settings, options) {
    const pinning = pinned(host, options.commits ?? {});
    await downloadData(pinning, settings, options);
    return (await OPENERS[settings.task]()).download(pinning, settings, options);
  },
  async open(host, settings, options) {
    const commits = { ...options.earlier?.commits, ...options.commits };
    const inputs = await (await OPENERS[settings.task]()).open(pinned(host, commits), settings, options);
    return { ...inputs, commits: Object.keys(commits).length > 0 ? commits : undefined };
  },
};

/** A run keeps the Hub commits that it began with. The Hub's client obeys `commits`, and adds those that it resolves. */
export function pinned(host: Host, commits: Record<string, string>): Host {
  return { ...host, hub: host.hub && { ...host.hub, commits } };
}

export type RunOptions = Omit<TrainOptions, "task"> & { task?: TrainOptions["task"] | TaskSetup };

export function readOptions({ task, ...options }: RunOptions): { setup: TaskSetup; given: Partial<Settings> } {
  if (typeof task === "object" && task?.schema) return { setup: task, given: givenOptions(RUN_SCHEMA, options) };
  return { setup: BUILT_IN, given: givenOptions(RUN_SCHEMA, { task, ...options }) };
}
