// A run from start to end: check all that can be checked, take the folder and the GPU, train, and export. Every rank
// goes through all of it. What only rank 0 does is inside `ranks.lead`.

import { GpuError, InputError, RowError } from "../errors.ts";
import type { Device } from "../gpu/device.ts";
import { onAllRanks, Ranks, StoppedElsewhere } from "../gpu/distributed/ranks.ts";
import type { StoredModel } from "../hf/stored-model.ts";
import type { Host } from "../host.ts";
import { reporting, type Watch } from "../io/progress.ts";
import { joinPath } from "../io/store.ts";
import type { Trainer } from "../trainers/loop.ts";
import { choicesOf, chooseVariants } from "../tuning/cache.ts";
import { selfTest } from "../tuning/self-test.ts";
import { tensorCoreUse } from "../tuning/summary.ts";
import { type RunOptions, readOptions } from "./built-in.ts";
import type { TrainEvent } from "./events.ts";
import { fitMemory } from "./fit-memory.ts";
import { type CheckpointState, checkpointPath, checkpointSteps } from "./folder/checkpoints.ts";
import { FINAL_FOLDER, type RunRecord } from "./folder/run-folder.ts";
import { bestEvaluations } from "./monitor/early-stopping.ts";
import { type Controls, Monitor } from "./monitor/monitor.ts";
import { skippedSteps } from "./optimizer-state.ts";
import { notesOn, planOf } from "./plan.ts";
import { copyInputs, copyRows } from "./portable/copy-inputs.ts";
import { recordOf } from "./record.ts";
import { newRunSuffix, resolveRun } from "./resolve.ts";
import { branchRun, findCheckpoint, isFinished } from "./resume/resume.ts";
import { checkSameRun, notesOnResume } from "./resume/same-run.ts";
import { checkRewardIsGiven, withReward } from "./reward.ts";
import { Run } from "./run.ts";
import { dateOf, makeTrainer, type ResolvedRun, type RunInputs } from "./setup.ts";
import { compileShaders } from "./shaders.ts";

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
  const { setup, given: asked } = readOptions(options);
  const gpus = countGpus(asked.gpus, ranks);
  const given = { ...(await ranks.together(() => withReward(host, asked))), gpus };
  let resolved: ResolvedRun | undefined;
  let device: Device | undefined;
  let fittedDevice: Device | undefined;
  let unlock: (() => Promise<void>) | undefined;
  let run: Run | undefined;
  let failed = false;
  try {
    const suffix = await ranks.lead(async () => newRunSuffix());
    const start = await ranks.together(() => resolveRun(host, given, setup, suffix));
    checkRewardIsGiven(start.config.reward);
    resolved = start;
    const { out } = start;
    const { inputs: opened, record } = yield* reporting(signal, (watch) => openOnRanks(host, ranks, start, watch));
    const unfitted = await ranks.together(async () => {
      device = await host.openDevice();
      const made = makeTrainer(opened, device);
      await made.model.check();
      return made;
    });

    // Only now is the folder made, so bad input leaves nothing behind.
    const model = joinPath(out, FINAL_FOLDER);
    const { from, outcome, state, notes } = await ranks.lead(async () => {
      unlock = await host.lock?.(out);
      // Another process may have trained in the folder until the lock was free.
      const locked = await resolveRun(host, { ...given, out }, setup);
      await checkSameRun(host, locked, opened, record);
      const outcome = isFinished(locked, opened) && (await store.kind(model)) ? locked.from?.record.outcome : undefined;
      const checkpoint = outcome ? { notes: [], state: undefined } : await findCheckpoint(store, locked);
      return { from: locked.from, outcome, ...checkpoint };
    });
    if (outcome) {
      // Opening a reporter brings it up to date. The run may have finished in a browser, which has none.
      await ranks.lead(
        async () => void (await Promise.all(host.reporters?.map((open) => open(out, outcome.step)) ?? [])),
      );
      const checkpoint = checkpointPath(out, outcome.step);
      const result = { checkpoint, model, ...outcome, initialMetrics: from?.record.initial_metrics };
      yield { type: "end", status: "already-finished", seconds: seconds(), ...result };
      return;
    }

    const current = { ...start, from };
    const { inputs, trainer, ...fit } = await fitMemory(host, current, opened, unfitted, ranks);
    if (trainer !== unfitted) fittedDevice = trainer.device;
    await ranks.together(async () => {
      if (fit.refusal) throw new InputError(fit.refusal);
    });
    yield* prepare(host, current, inputs, trainer, state, signal);
    for (const message of [
      ...notes,
      ...notesOnResume(from?.record, record, inputs, state?.step ?? 0),
      ...notesOn(opened),
      ...fit.notes,
    ])
      yield { type: "note", message };
    if (host.showsPreparation) {
      yield* reporting(signal, (watch) => compileShaders(trainer.device, trainer.programs(), watch));
      yield { type: "preparing", what: "Preparing the model", done: 0, total: 1 };
    }
    if (inputs.config.selfTest) for (const message of await selfTest(trainer)) yield { type: "note", message };
    await ranks.together(() => Promise.all(trainer.programs().map((program) => program.prepare())));

    // Few runs are profiled, so a page loads this only then.
    const profiling = inputs.config.profile ? await import("../profiling/run-profiler.ts") : undefined;
    const profiler = await profiling?.RunProfiler.open(trainer.device, store, out, signal);
    const fitted = { ...record, fit: fit.choice };
    run = yield* reporting(signal, (watch) => beginRun(host, current, inputs, trainer, fitted, state, watch));

    const monitor = new Monitor(run, { signal, pausing, profiler }, run.step > 0 ? await skippedSteps(trainer) : 0);
    if (host.showsPreparation && run.step === 0 && trainer.evaluator)
      yield { type: "preparing", what: "Evaluating the model before training", done: 0, total: 1 };
    yield* monitor.begin();
    for await (const step of trainer.train(run.step, monitor.hooks)) yield* monitor.afterStep(step);
    const status = yield* monitor.end();

    const exported = status === "cancelled" ? {} : await run.finish();
    yield { type: "end", status, step: run.step, seconds: seconds(), checkpoint: run.checkpoint, ...exported };
  } catch (error) {
    failed = !(error instanceof RowError);
    if (error instanceof GpuError && error.reason === "diverged") await run?.rollBack(error);
    if (!(signal?.aborted && error === signal.reason) && !(error instanceof StoppedElsewhere)) throw error;
    // It was stopped before its first step, so any checkpoint is as it was.
    const folder = resolved?.from?.folder;
    const [step = 0] = folder ? await checkpointSteps(store, folder) : [];
    const checkpoint = folder && step > 0 ? checkpointPath(folder, step) : undefined;
    yield { type: "end", status: "cancelled", step, seconds: seconds(), checkpoint };
  } finally {
    try {
      // One rank of several cannot save by itself, since the others are somewhere in the next step.
      if (run && !failed && ranks.size === 1) {
        if (run.savedStep !== run.step) await run.save();
        await run.background.finish();
      }
    } finally {
      await run?.background.drain();
      fittedDevice?.destroy();
      device?.destroy();
      await unlock?.();
    }
  }
}

function countGpus(asked: number | undefined, { size }: Ranks): number {
  if (asked === undefined || asked === size) return size;
  const message =
    size > 1
      ? `\`gpus\` is ${asked}, but the job has ${size} ranks.`
      : `Each GPU needs a process of its own, which only the runner starts: npx runner --gpus ${asked}.`;
  throw onAllRanks(new InputError(message));
}

/** Each rank reads the inputs for itself, and all must find the same. */
async function openOnRanks(
  host: Host,
  ranks: Ranks,
  resolved: ResolvedRun,
  watch: Watch,
): Promise<{ inputs: RunInputs; record: RunRecord }> {
  const { setup, config, from } = resolved;
  // Rank 0 fills the download cache, where the others then find the model and the data at the same commits.
  const commits = await ranks.lead(async () => {
    const pins = { ...from?.record.commits };
    if (ranks.size > 1) await setup.download?.(host, config, { ...watch, earlier: from?.record, commits: pins });
    return pins;
  });
  const today = await ranks.lead(async () => dateOf());
  const opened = await ranks.together(async () => {
    const inputs = await setup.open(host, config, { ...watch, ranks, earlier: from?.record, commits, today });
    return { inputs, record: await recordOf(host, resolved, inputs) };
  });
  const { fingerprints, graph_hash, total_steps } = opened.record;
  const marks = await ranks.gather(JSON.stringify([fingerprints, graph_hash, total_steps]));
  const odd = marks.findIndex((mark) => mark !== marks[0]);
  if (odd < 0) return opened;
  const rule = "Every machine must see the same files, and make the same rows of them in the same order.";
  throw onAllRanks(new InputError(`Rank ${odd} has other data or another model than rank 0. ${rule}`));
}

/** Tunes the kernels, checks that the plan fits, and announces the run. */
async function* prepare(
  host: Host,
  { setup, out, from }: ResolvedRun,
  inputs: RunInputs,
  trainer: Trainer<StoredModel>,
  state: CheckpointState | undefined,
  signal?: AbortSignal,
): AsyncGenerator<TrainEvent> {
  const { config, ranks, unit } = inputs;
  const { device } = trainer;
  const planned = choicesOf(trainer);
  const variants = await ranks.lead(() => chooseVariants(trainer, host, { ...config, earlier: from?.record, signal }));
  for (const [key, variant] of Object.entries(variants)) device.variants.set(key, variant);
  if (Object.entries(variants).some(([key, variant]) => planned[key] !== variant)) trainer.discardPrograms();
  const plan = await ranks.together(async () => {
    const tuned = planOf(inputs, trainer);
    await host.checkRoom?.(tuned, config, out);
    return tuned;
  });
  await trainer.model.prepare();
  yield {
    type: "start",
    step: state?.step ?? 0,
    out,
    model: setup.customName ?? config.model,
    adapter: device.name,
    software: device.capabilities.software,
    tensorCores: tensorCoreUse(trainer, config.tune),
    plan,
    unit,
  };
}

/** Writes the run folder, and loads the weights to train from. */
async function beginRun(
  host: Host,
  resolved: ResolvedRun,
  inputs: RunInputs,
  trainer: Trainer<StoredModel>,
  opened: RunRecord,
  state: CheckpointState | undefined,
  watch: Watch,
): Promise<Run> {
  const { out, from } = resolved;
  const created = (from?.folder === out && from.record.created) || new Date().toISOString();
  const onDevice = { adapter: trainer.device.name, tuning: choicesOf(trainer) };
  const kept = { copied_from: from?.record.copied_from, initial_metrics: state && from?.record.initial_metrics };
  let record: RunRecord = { created, ...opened, ...kept, ...onDevice };
  if (host.keepsInputs) record = await copyInputs(host, out, inputs, record, watch);
  else record = await inputs.ranks.lead(() => copyRows(host, out, inputs, record, watch));
  const steps = [state?.step ?? 0, ...bestEvaluations(state?.evaluations ?? [], inputs.config).map(({ step }) => step)];
  await inputs.ranks.lead(() => branchRun(host.store, resolved, record, steps));
  const run = new Run(host, out, record, inputs, trainer);
  await run.begin(state, watch);
  return run;
}
