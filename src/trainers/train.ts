// A run from start to end: check everything that can be checked, take the folder and the GPU, loop, and export.

import { joinPath } from "../formats/store.ts";
import type { Device } from "../gpu/device.ts";
import { plannedBytes } from "../gpu/plan.ts";
import { STAGING_BYTES } from "../gpu/transfer.ts";
import { matchWeights, namedWeights } from "../models/weight-names.ts";
import { learningRate } from "../optim/schedules.ts";
import { checkpointPath, checkpointSteps } from "./checkpoints.ts";
import { RUN_SCHEMA, type TrainOptions } from "./config.ts";
import type { RunPlan, TrainEvent } from "./events.ts";
import type { Host } from "./host.ts";
import { type Job, openJob } from "./job.ts";
import { Learner, planningDevice } from "./learner.ts";
import { trainingLoop } from "./loop.ts";
import { givenOptions } from "./options.ts";
import { branchRun, checkSameJob, findCheckpoint, locateRun, recordOf } from "./resume.ts";
import { Run } from "./run.ts";
import { FINAL_FOLDER } from "./run-folder.ts";
import { ranked } from "./selection.ts";
import { chooseVariants } from "./tuning.ts";

/** Nothing happens until the events are read. Leaving the loop early stops the run as its signal would. */
export async function* trainOn(host: Host, { signal, ...options }: TrainOptions): AsyncGenerator<TrainEvent> {
  const began = performance.now();
  const seconds = (): number => (performance.now() - began) / 1000;
  const { store } = host;
  const given = givenOptions(RUN_SCHEMA, options);
  let unlock: (() => Promise<void>) | undefined;
  let device: Device | undefined;
  let run: Run | undefined;
  let resumed: string | undefined;
  let failed = false;
  try {
    const first = await locateRun(host, given);
    const { config, out } = first;
    resumed = first.from?.folder;
    const job = await openJob(store, config, signal);
    const record = await recordOf(job, host);
    device = await host.openDevice();
    const learner = new Learner(job, device);
    if (job.source.weights) await matchWeights(learner.model, job.source.weights);

    // Only now is the folder made, so bad input leaves nothing behind. Another run may have written to it meanwhile.
    unlock = await host.lock?.(out);
    const start = await locateRun(host, { ...given, out });
    checkSameJob(start, record);
    const earlier = start.from?.record;
    const model = joinPath(out, FINAL_FOLDER);
    if (
      earlier?.outcome &&
      start.from?.folder === out &&
      earlier.total_steps === record.total_steps &&
      (await store.kind(model))
    ) {
      const { step, metrics } = earlier.outcome;
      yield {
        type: "end",
        status: "already-finished",
        step,
        seconds: seconds(),
        checkpoint: checkpointPath(out, step),
        model,
        metrics,
      };
      return;
    }

    const { state, notes } = await findCheckpoint(store, start);
    const tuning = await chooseVariants(learner, host, earlier, signal);
    const { software } = device.capabilities;
    yield {
      type: "start",
      step: state?.step ?? 0,
      out,
      model: config.model,
      adapter: device.name,
      software,
      plan: planOf(learner),
    };
    for (const message of [...notes, ...notesOn(job)]) yield { type: "note", message };
    await Promise.all(learner.programs().map((program) => program.prepare()));

    const best = ranked(state?.evaluations ?? [], config).slice(0, config.keepBest);
    await branchRun(store, start, [state?.step ?? 0, ...best.map(({ step }) => step)]);
    const loading = new Run(store, out, { ...record, adapter: device.name, tuning }, learner);
    await loading.begin(state, signal);
    run = loading;
    const status = yield* trainingLoop(run, signal);
    const exported = status === "cancelled" ? {} : await run.finish();
    yield { type: "end", status, step: run.step, seconds: seconds(), checkpoint: run.checkpoint, ...exported };
  } catch (error) {
    failed = true;
    if (!signal?.aborted || error !== signal.reason) throw error;
    // It was stopped before its loop, so the folder is as it was.
    const [step = 0] = resumed ? await checkpointSteps(store, resumed) : [];
    const checkpoint = resumed && step > 0 ? checkpointPath(resumed, step) : undefined;
    yield { type: "end", status: "cancelled", step, seconds: seconds(), checkpoint };
  } finally {
    try {
      if (run && !failed && run.savedStep !== run.step) await run.save();
    } finally {
      device?.destroy();
      await unlock?.();
    }
  }
}

/** Reads and checks all of a run's inputs, and plans its memory. It needs no GPU and writes nothing. */
export async function planOn(host: Host, { signal, ...options }: TrainOptions): Promise<RunPlan & { notes: string[] }> {
  const start = await locateRun(host, givenOptions(RUN_SCHEMA, options));
  const job = await openJob(host.store, start.config, signal);
  await job.train.verify();
  await job.validation?.verify();
  checkSameJob(start, await recordOf(job, host));
  const learner = new Learner(job, planningDevice());
  if (job.source.weights) await matchWeights(learner.model, job.source.weights);
  return { ...planOf(learner), notes: notesOn(job) };
}

function planOf(learner: Learner): RunPlan {
  const { job, model } = learner;
  const sizeOf = (tensors: readonly { size: number }[]): number => tensors.reduce((sum, { size }) => sum + size, 0);
  return {
    rows: job.train.length,
    skippedRows: job.train.skipped.count,
    tokens: job.train.tokens,
    scoredTokens: job.train.scoredTokens,
    parameters: sizeOf(namedWeights(model).flatMap(({ pieces }) => pieces)),
    trainableParameters: sizeOf(model.parameters()),
    gpuBytes: plannedBytes(learner.programs().map(({ plan }) => plan)) + STAGING_BYTES,
    totalSteps: job.schedule.totalSteps,
  };
}

function notesOn({ config, schedule, source, train, validation }: Job): string[] {
  const notes: string[] = [];
  for (const { count, examples } of new Set([train.skipped, validation?.skipped ?? train.skipped])) {
    if (count > 0)
      notes.push(`Skipped ${count} of the rows and files:\n${examples.map((example) => `  ${example}`).join("\n")}`);
  }
  if (schedule.warmupSteps >= schedule.totalSteps) {
    notes.push(
      `The warm-up of ${schedule.warmupSteps} steps outlasts the run of ${schedule.totalSteps}, so the rate never peaks.`,
    );
  }
  if (config.schedule === "noam") {
    notes.push(
      `With noam, --lr is a multiplier. The rate peaks at ${learningRate(schedule, schedule.warmupSteps).toExponential(2)}.`,
    );
  }
  if (config.sampleEvery !== 0 && !source.tokenizer) notes.push("There is no tokenizer, so there will be no samples.");
  if (Number(source.json.attention_dropout) > 0)
    notes.push("The config's attention_dropout is not applied. Use --dropout.");
  return notes;
}
