// A training step to look at. It has a trainer of its own, so it locks no run and writes nothing.

import type { CausalLM } from "../hf/causal-lm.ts";
import { configOf } from "../hf/model-source.ts";
import type { Host } from "../host.ts";
import { openTrained } from "../inference/language-model.ts";
import { resolveConfig } from "../runs/config/config.ts";
import { readRunRecord } from "../runs/folder/run-folder.ts";
import { resolveRun } from "../runs/resolve.ts";
import { makeTrainer, type ResolvedRun, type RunInputs } from "../runs/setup.ts";
import { openText } from "../runs/text/open.ts";
import type { Trainer } from "../trainers/loop.ts";
import { chooseVariants } from "../tuning/cache.ts";
import { type Profile, profile } from "./kernel-times.ts";

export interface StepChoice {
  readonly model: string;
  /** Asks for a small step of this task. Default: a run's own step, and for GRPO or any other model a pretraining one. */
  readonly task?: keyof typeof ROWS;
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

/** The trainer has no weights yet, and takes no GPU memory until it gets some. */
export async function withScratchTrainer<T>(
  host: Host,
  choice: StepChoice,
  signal: AbortSignal | undefined,
  use: (trainer: Trainer<CausalLM>, inputs: RunInputs) => T | Promise<T>,
): Promise<T> {
  const { config, from } = await startOf(host, choice, signal);
  const { batch_size: batchSize = config.batchSize, grad_checkpoint: gradCheckpoint = config.gradCheckpoint } =
    from?.record.fit ?? {};
  const layout = { batchSize, gradAccum: Math.ceil((config.gradAccum * config.batchSize) / batchSize), gradCheckpoint };
  const inputs = await openText(host, { ...config, ...layout, tune: "off", gpus: 1 }, { signal });
  const device = await host.openDevice();
  try {
    const trainer = makeTrainer(inputs, device);
    await chooseVariants(trainer, host, { tune: "off", earlier: from?.record });
    return await use(trainer, inputs);
  } finally {
    device.destroy();
  }
}

async function startOf(
  host: Host,
  { model, task }: StepChoice,
  signal?: AbortSignal,
): Promise<Pick<ResolvedRun, "config" | "from">> {
  const record = task ? undefined : await readRunRecord(host.store, model);
  // A step of GRPO needs samples and a reward, whose code no run holds.
  if (record && record.config.task !== "grpo") return resolveRun(host, { resume: model });
  const { context, rope } = configOf(await openTrained(host, { model }, { signal }));
  const rows = `${JSON.stringify(ROWS[task ?? "pretrain"])}\n`.repeat(SMALL.batchSize);
  const trainData = [new File([rows], "rows.jsonl")];
  // Rotary positions go on past the context, which may be shorter than the row's prompt.
  const seqLen = Math.min(SMALL.seqLen, rope ? Infinity : context);
  return { config: resolveConfig({ ...SMALL, seqLen, task: task ?? "pretrain", model, trainData }) };
}

/** Times the run's first step, again and again. That changes the trainer's weights. */
export async function profileStep(trainer: Trainer<CausalLM>, signal?: AbortSignal): Promise<Profile> {
  const microBatches = await trainer.loader.read(0);
  await trainer.model.load(signal);
  // This one also compiles the shaders and makes the buffers.
  await trainer.step(0, microBatches);
  await trainer.device.finish();
  const deadline = performance.now() + PROFILE_MS;
  const step = (): Promise<unknown> => {
    signal?.throwIfAborted();
    return trainer.step(0, microBatches);
  };
  return profile(trainer.device, step, (steps) => steps < PROFILE_STEPS && performance.now() < deadline);
}
