// A run from start to end: check everything that can be checked, take the folder and the GPU, loop, and export. Every
// rank goes through all of it. What only the first does is inside `lead`.

import { GpuError, InputError } from "../errors.ts";
import type { Device } from "../gpu/device.ts";
import { onAllRanks, Ranks, StoppedElsewhere } from "../gpu/distributed/ranks.ts";
import type { Host } from "../io/host.ts";
import { reporting, type Watch } from "../io/progress.ts";
import { joinPath } from "../io/store.ts";
import { Trainer } from "../trainers/loop.ts";
import { type Controls, trainingLoop } from "./monitor.ts";
import { choicesOf, chooseVariants } from "../tuning/cache.ts";
import { selfTest } from "../tuning/self-test.ts";
import { tensorCoreUse } from "../tuning/summary.ts";
import type { Settings } from "./config/config.ts";
import type { TrainEvent } from "./events.ts";
import { checkpointPath, checkpointSteps } from "./folder/checkpoints.ts";
import { FINAL_FOLDER, type RunRecord } from "./folder/run-folder.ts";
import { keepInputs } from "./copy-inputs.ts";
import type { Job, JobKind } from "./setup.ts";
import { type RunOptions, readOptions } from "./built-in.ts";
import { notesOn, planOf } from "./plan.ts";
import { branchRun, checkSameJob, findCheckpoint, isFinished, notesOnUpgrade, recordOf, resolveRun } from "./resume.ts";
import { Run } from "./run.ts";
import { ranked } from "./early-stopping.ts";

/** Nothing happens until the events are read. Leaving the loop early stops the run as its signal would. */
export async function* trainOn(
  host: Host,
  { signal, ...options }: RunOptions,
  pausing?: Controls["pausing"],
): AsyncGenerator<TrainEvent> {
  const began = performance.now();
  const seconds = (): number => (performance.now() - began) / 1000;
  const { store } = host;
  const ranks = new Ranks(host.collective, signal);
  const { kind, given: asked } = readOptions(options);
  const { gpus = ranks.size } = asked;
  if (gpus !== ranks.size) throw onAllRanks(new InputError(wrongCount(gpus, ranks.size)));
  const given = { ...asked, gpus };
  let unlock: (() => Promise<void>) | undefined;
  let device: Device | undefined;
  let run: Run | undefined;
  let resumed: string | undefined;
  let failed = false;
  try {
    const { out, from, rowsPerStep } = await ranks.lead(async () => {
      const { out, from } = await resolveRun(host, given, kind);
      return { out, from: from?.folder, rowsPerStep: from?.record.rows_per_step };
    });
    resumed = from;
    const { job, record } = yield* reporting(signal, (watch) =>
      openOnRanks(host, ranks, kind, { ...given, out }, rowsPerStep, watch),
    );
    const { config } = job;
    const trainer = await ranks.together(async () => {
      device = await host.openDevice();
      const made = new Trainer(job, device);
      await made.model.check?.();
      return made;
    });

    // Only now is the folder made, so bad input leaves nothing behind. Another run may have written to it meanwhile.
    const model = joinPath(out, FINAL_FOLDER);
    const found = await ranks.lead(async () => {
      unlock = await host.lock?.(out);
      const start = await resolveRun(host, { ...given, out }, kind);
      checkSameJob(start, job, record);
      const outcome = isFinished(start, job) && (await store.kind(model)) ? start.from?.record.outcome : undefined;
      return {
        from: start.from,
        outcome,
        ...(outcome ? { notes: [], state: undefined } : await findCheckpoint(store, start)),
      };
    });
    const { outcome, state, notes } = found;
    if (outcome) {
      // It may have finished in a browser, which keeps no such log.
      await ranks.lead(async () => void (await host.openLog?.(out, outcome.step)));
      const checkpoint = checkpointPath(out, outcome.step);
      yield { type: "end", status: "already-finished", seconds: seconds(), checkpoint, model, ...outcome };
      return;
    }

    const earlier = found.from?.record;
    const tuning = await ranks.lead(() => chooseVariants(trainer, host, earlier, signal));
    for (const [key, variant] of Object.entries(tuning)) trainer.device.variants.set(key, variant);
    const plan = await ranks.together(async () => {
      const planned = planOf(trainer);
      await host.checkRoom?.(planned, out);
      return planned;
    });
    await trainer.model.prepare?.();
    const { name: adapter, capabilities } = trainer.device;
    yield {
      type: "start",
      step: state?.step ?? 0,
      out,
      model: kind.ownTask ?? config.model,
      adapter,
      software: capabilities.software,
      tensorCores: tensorCoreUse(trainer),
      plan,
      unit: job.unit,
    };
    for (const message of [...notes, ...notesOnUpgrade(earlier, record), ...notesOn(job)])
      yield { type: "note", message };
    if (config.selfTest) for (const message of await selfTest(trainer)) yield { type: "note", message };
    await ranks.together(() => Promise.all(trainer.programs().map((program) => program.prepare())));

    const best = ranked(state?.evaluations ?? [], config).slice(0, config.keepBest);
    const created = (found.from?.folder === out && earlier?.created) || new Date().toISOString();
    const noted = { created, ...record, copied_from: earlier?.copied_from, adapter, tuning: choicesOf(trainer) };
    const kept = host.keepsInputs
      ? yield* reporting(signal, (watch) => keepInputs(host, out, job, noted, watch))
      : noted;
    const steps = [state?.step ?? 0, ...best.map(({ step }) => step)];
    await ranks.lead(() => branchRun(store, { config, out, from: found.from }, kept, steps));
    // Few runs are profiled, so a page loads this only then.
    const profiling = config.profile ? await import("../profiling/run-profiler.ts") : undefined;
    const profiler = await profiling?.RunProfiler.open(trainer.device, store, out, signal);
    const loading = new Run(host, out, kept, trainer);
    yield* reporting(signal, (watch) => loading.begin(state, watch));
    run = loading;
    const status = yield* trainingLoop(run, { signal, pausing, profiler });
    const exported = status === "cancelled" ? {} : await run.finish();
    yield { type: "end", status, step: run.step, seconds: seconds(), checkpoint: run.checkpoint, ...exported };
  } catch (error) {
    failed = true;
    if (error instanceof GpuError && error.reason === "diverged") await run?.retreat(error);
    if (!(signal?.aborted && error === signal.reason) && !(error instanceof StoppedElsewhere)) throw error;
    // It was stopped before its loop, so any checkpoint is as it was.
    const [step = 0] = resumed ? await checkpointSteps(store, resumed) : [];
    const checkpoint = resumed && step > 0 ? checkpointPath(resumed, step) : undefined;
    yield { type: "end", status: "cancelled", step, seconds: seconds(), checkpoint };
  } finally {
    try {
      // One rank of several cannot save by itself, since the others are somewhere in the next step.
      if (run && !failed && run.savedStep !== run.step && ranks.size === 1) await run.save();
    } finally {
      device?.destroy();
      await unlock?.();
    }
  }
}

function wrongCount(gpus: number, ranks: number): string {
  if (ranks > 1) return `\`gpus\` is ${gpus}, but the job has ${ranks} ranks.`;
  return `Each GPU needs a process of its own, which only the runner starts: npx runner --gpus ${gpus}.`;
}

/** Each rank reads the inputs for itself, and all must find the same. */
async function openOnRanks(
  host: Host,
  ranks: Ranks,
  kind: JobKind,
  given: Partial<Settings> & { out: string },
  rowsPerStep: number | undefined,
  watch: Watch,
): Promise<{ job: Job; record: RunRecord }> {
  const { config } = await ranks.together(() => resolveRun(host, given, kind));
  // The first rank fills the download cache, where the others then find the model.
  if (ranks.size > 1) await ranks.lead(async () => void (await kind.download?.(host, config, watch)));
  const opened = await ranks.together(async () => {
    const job = await kind.open(host, config, { ...watch, ranks, rowsPerStep });
    return { job, record: await recordOf(job, host, given.out) };
  });
  const { fingerprints, graph_hash, total_steps } = opened.record;
  const marks = await ranks.gather(JSON.stringify([fingerprints, graph_hash, total_steps]));
  const odd = marks.findIndex((mark) => mark !== marks[0]);
  if (odd < 0) return opened;
  const rule = "Every machine must see the same files, and make the same rows of them in the same order.";
  throw onAllRanks(new InputError(`Rank ${odd} has other data or another model than rank 0. ${rule}`));
}
