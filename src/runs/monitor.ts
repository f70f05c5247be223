// The one training loop, for every task and every host.

import type { RunProfiler } from "../profiling/run-profiler.ts";
import { checkLastEvaluation, isSound, SkipWatch } from "./divergence.ts";
import type { TrainEvent } from "./events.ts";
import { rowsOfStep } from "./setup.ts";
import type { Run } from "./run.ts";
import { outOfPatience } from "./early-stopping.ts";
import type { Submitted } from "../trainers/loop.ts";

export type Ending = "finished" | "stopped-early" | "cancelled";

export interface Controls {
  readonly signal?: AbortSignal;
  /** Asked after each step. If so, the step is logged and saved, and the run waits until its next event is read. */
  pausing?(): boolean;
  readonly profiler?: RunProfiler;
}

export async function* trainingLoop(
  run: Run,
  { signal, pausing, profiler }: Controls,
): AsyncGenerator<TrainEvent, Ending> {
  const { trainer } = run;
  const { config, schedule, stepsPerEpoch, validation, ranks } = trainer.job;
  const isLast = (): boolean => run.step >= schedule.totalSteps;
  const isDue = (every: number | "epoch"): boolean => run.step % (every === "epoch" ? stepsPerEpoch : every) === 0;
  // The first rank writes samples alone, which it cannot do without all the weights.
  const samples = ranks.rank === 0 && trainer.device.sharing.zero < 3 && trainer.job.sample;
  const pace = new Speedometer();
  const skips = new SkipWatch(run.step, run.step > 0 ? await trainer.skippedSteps() : 0, schedule.totalSteps);

  /** What follows a step. A resumed run does it first, since it may have been stopped in the middle of it. */
  async function* review(): AsyncGenerator<TrainEvent> {
    const { step } = run;
    if (validation && (isDue(config.evalEvery) || isLast()) && run.evaluations.at(-1)?.step !== step) {
      const metrics = await pace.aside(trainer, () => trainer.evaluator.evaluate(validation, signal));
      if (!metrics) return;
      await run.addEvaluation(metrics);
      yield { type: "eval", step, metrics };
    }
    if (isDue(config.saveEvery) || run.best.some((best) => best.step === step)) yield* save();
    if (config.sampleEvery !== 0 && (isDue(config.sampleEvery) || isLast()) && samples) {
      const sample = await pace.aside(trainer, () => trainer.job.sample?.(trainer.model, signal));
      if (!sample || signal?.aborted) return;
      await run.logSample(sample.prompt + sample.text);
      yield { type: "sample", step, ...sample };
    }
  }

  async function* save(): AsyncGenerator<TrainEvent> {
    if (run.savedStep === run.step) return;
    await pace.aside(trainer, () => run.save());
    yield { type: "checkpoint", step: run.step, path: run.checkpoint as string };
  }

  if (run.step > 0) yield* review();
  let ahead: Promise<unknown[]> | undefined;
  while (!isLast() && !outOfPatience(run.evaluations, config) && !(await ranks.anyAborted(signal))) {
    const rows = await (ahead ?? rowsOfStep(trainer.job, run.step));
    // The next step's rows are read while this one runs. A fault in them counts only once they are needed.
    ahead = rowsOfStep(trainer.job, run.step + 1);
    ahead.catch(() => {});
    const submit = (): Promise<Submitted> => trainer.step(run.step, rows);
    const submitted = await (profiler?.step(run.step + 1, run.step + 1 === schedule.totalSteps, submit) ?? submit());
    const step = ++run.step;
    pace.count(submitted.tokens);
    const pauses = pausing?.() && !isLast();
    const logs = step === 1 || isDue(config.logEvery) || isLast() || pauses;
    // Reading makes the host wait for the GPU, so it is done only where something depends on how the step went.
    const isLastButOne = step === schedule.totalSteps - 1;
    const reads = logs || isLastButOne || skips.isTroubled || run.isOnTrial || (validation && isDue(config.evalEvery));
    const measured = reads ? await trainer.metrics(submitted) : undefined;
    if (measured && isSound(measured)) await run.vouchFor(step - 1);
    if (measured && logs) {
      const { tokensPerSecond, secondsPerStep } = pace.read();
      const metrics = { ...measured, tokens_per_second: tokensPerSecond };
      await run.log(metrics);
      yield { type: "step", step, metrics, secondsLeft: secondsPerStep * (schedule.totalSteps - step) };
    } else yield { type: "progress", step };
    if (measured) yield* skips.check(step, measured);
    if (profiler) yield* profiler.report(step);
    yield* review();
    if (!pauses) continue;
    yield* save();
    yield { type: "progress", step, paused: true };
    pace.read(); // The pause is no part of the next reading.
  }
  const evaluation = run.evaluations.at(-1);
  const isOver = (isLast() || outOfPatience(run.evaluations, config)) && (!validation || evaluation?.step === run.step);
  if (isOver) skips.checkEnd();
  yield* save();
  if (isOver && validation && evaluation) checkLastEvaluation(evaluation.metrics, run.checkpoint);
  if (profiler) yield* profiler.report(run.step, true);
  if (!isOver) return "cancelled";
  return isLast() ? "finished" : "stopped-early";
}

/** Times the training alone, between one logged step and the next. */
class Speedometer {
  #since = performance.now();
  #tokens = 0;
  #steps = 0;

  count(tokens: number): void {
    this.#tokens += tokens;
    this.#steps++;
  }

  /** Does other work with the clock stopped. */
  async aside<T>({ device }: Run["trainer"], work: () => T | Promise<T>): Promise<T> {
    await device.finish();
    const start = performance.now();
    const result = await work();
    this.#since += performance.now() - start;
    return result;
  }

  read(): { tokensPerSecond: number; secondsPerStep: number } {
    const seconds = (performance.now() - this.#since) / 1000;
    const reading = { tokensPerSecond: this.#tokens / seconds, secondsPerStep: seconds / this.#steps };
    [this.#since, this.#tokens, this.#steps] = [performance.now(), 0, 0];
    return reading;
  }
}
