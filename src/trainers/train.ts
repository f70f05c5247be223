// A run from start to end: check everything that can be checked, take the folder and the GPU, loop, and export.

import { joinPath } from "../formats/store.ts";
import type { Device } from "../gpu/device.ts";
import { checkpointPath, checkpointSteps } from "./checkpoints.ts";
import type { TrainOptions } from "./config.ts";
import type { TrainEvent } from "./events.ts";
import type { Host } from "./host.ts";
import { keepInputs } from "./inputs.ts";
import { openJob } from "./job.ts";
import { Learner } from "./learner.ts";
import { type Controls, trainingLoop } from "./loop.ts";
import { givenOptions } from "./options.ts";
import { notesOn, planOf } from "./plan.ts";
import { reporting } from "./progress.ts";
import { branchRun, checkSameJob, findCheckpoint, isFinished, locateRun, recordOf } from "./resume.ts";
import { Run } from "./run.ts";
import { FINAL_FOLDER } from "./run-folder.ts";
import { RUN_SCHEMA } from "./schema.ts";
import { ranked } from "./selection.ts";
import { chooseVariants } from "./tuning.ts";

/** Nothing happens until the events are read. Leaving the loop early stops the run as its signal would. */
export async function* trainOn(
  host: Host,
  { signal, ...options }: TrainOptions,
  pausing?: Controls["pausing"],
): AsyncGenerator<TrainEvent> {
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
    const { out } = first;
    resumed = first.from?.folder;
    const job = yield* reporting(signal, (watch) => openJob(host, first.config, watch));
    const { config } = job;
    const record = await recordOf(job, host, out);
    device = await host.openDevice();
    const learner = new Learner(job, device);
    await learner.model.check();

    // Only now is the folder made, so bad input leaves nothing behind. Another run may have written to it meanwhile.
    unlock = await host.lock?.(out);
    const start = await locateRun(host, { ...given, out });
    checkSameJob(start, job, record);
    const earlier = start.from?.record;
    const model = joinPath(out, FINAL_FOLDER);
    if (earlier?.outcome && isFinished(start, job) && (await store.kind(model))) {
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
    const created = (start.from?.folder === out && earlier?.created) || new Date().toISOString();
    const noted = { created, ...record, copied_from: earlier?.copied_from, adapter: device.name, tuning };
    const kept = host.keepsInputs
      ? yield* reporting(signal, (watch) => keepInputs(host, out, job, noted, watch))
      : noted;
    await branchRun(store, start, kept, [state?.step ?? 0, ...best.map(({ step }) => step)]);
    const loading = new Run(host, out, kept, learner);
    yield* reporting(signal, (watch) => loading.begin(state, watch));
    run = loading;
    const status = yield* trainingLoop(run, { signal, pausing });
    const exported = status === "cancelled" ? {} : await run.finish();
    yield { type: "end", status, step: run.step, seconds: seconds(), checkpoint: run.checkpoint, ...exported };
  } catch (error) {
    failed = true;
    if (!signal?.aborted || error !== signal.reason) throw error;
    // It was stopped before its loop, so any checkpoint is as it was.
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
