// A training step to look at. It has a learner of its own, so it locks no run and writes nothing.

import { resolveConfig, type TextTask } from "./config.ts";
import type { Host } from "./host.ts";
import { rowsOfStep } from "./job.ts";
import { openTrained } from "./language-model.ts";
import { Learner } from "./learner.ts";
import type { Model } from "./model.ts";
import { configOf } from "./model-source.ts";
import { locateRun, type Start } from "./resume.ts";
import { readRunRecord } from "./run-folder.ts";
import { type Profile, profile } from "./speed/kernel-times.ts";
import { openJob } from "./text-job.ts";
import { chooseVariants } from "./tuning.ts";

export interface StepChoice {
  readonly model: string;
  /** Asks for a small step of this task. Default: a run's own step, and for any other model a pretraining one. */
  readonly task?: TextTask;
}

const SMALL = { batchSize: 2, seqLen: 40 };
/** Only its length matters: what a step does, and how long that takes, do not depend on what the tokens are. */
const SENTENCE = "The sea was calm that day. ";
const ROWS = {
  pretrain: { text: SENTENCE.repeat(SMALL.seqLen) },
  sft: { prompt: SENTENCE, completion: "So we sailed." },
  dpo: { prompt: SENTENCE, chosen: "So we sailed.", rejected: "Then we sank." },
};

/** Timing goes on for this long, or for this many steps. */
const PROFILE_MS = 2000;
const PROFILE_STEPS = 200;

/** The learner has no weights yet, and takes no GPU memory until it gets some. */
export async function withScratchLearner<T>(
  host: Host,
  choice: StepChoice,
  signal: AbortSignal | undefined,
  use: (learner: Learner<Model>) => T | Promise<T>,
): Promise<T> {
  const { config, from } = await startOf(host, choice, signal);
  const job = await openJob(host, { ...config, tune: "off", gpus: 1 }, { signal });
  const device = await host.openDevice();
  try {
    const learner = new Learner(job, device);
    await chooseVariants(learner, host, from?.record);
    return await use(learner);
  } finally {
    device.destroy();
  }
}

async function startOf(host: Host, { model, task }: StepChoice, signal?: AbortSignal): Promise<Omit<Start, "out">> {
  if (!task && (await readRunRecord(host.store, model))) return locateRun(host, { resume: model });
  const { context } = configOf(await openTrained(host, { model }, { signal }));
  const rows = `${JSON.stringify(ROWS[task ?? "pretrain"])}\n`.repeat(SMALL.batchSize);
  const trainData = [new File([rows], "rows.jsonl")];
  const seqLen = Math.min(SMALL.seqLen, context);
  return { config: resolveConfig({ ...SMALL, seqLen, task: task ?? "pretrain", model, trainData }) };
}

/** Times the job's first step, again and again. That changes the learner's weights. */
export async function profileStep(learner: Learner<Model>, signal?: AbortSignal): Promise<Profile> {
  const rows = await rowsOfStep(learner.job, 0);
  await learner.model.load(signal);
  // This one also compiles the shaders and makes the buffers.
  await learner.step(0, rows);
  await learner.device.finish();
  const deadline = performance.now() + PROFILE_MS;
  const step = (): Promise<unknown> => {
    signal?.throwIfAborted();
    return learner.step(0, rows);
  };
  return profile(learner.device, step, (steps) => steps < PROFILE_STEPS && performance.now() < deadline);
}
