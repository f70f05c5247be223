// What a run does between the training loop's steps: it logs, watches for divergence, evaluates, saves, samples and pauses.

import type { Device } from "../../gpu/device.ts";
import type { RunProfiler } from "../../profiling/run-profiler.ts";
import type { LoopHooks, Submitted } from "../../trainers/loop.ts";
import { stepsBetween } from "../config/config.ts";
import type { TrainEvent } from "../events.ts";
import type { Run } from "../run.ts";
import { checkLastEvaluation, DivergenceWatch, isFiniteStep } from "./divergence.ts";
import { outOfPatience } from "./early-stopping.ts";

const LOGGED_GROUPS = 4;

export interface Controls {
  readonly signal?: AbortSignal;
  /** Asked after each step. If so, the step is logged and saved, and the run waits until its next event is read. */
  pausing?(): boolean;
  readonly profiler?: RunProfiler;
}

export class Monitor {
  readonly hooks: LoopHooks;
  readonly #totalSteps: number;
  readonly #throughput: Throughput;
  readonly #divergence: DivergenceWatch;
  /** The step of the last checkpoint that needs no more event. */
  #announced: number;

  /** `skippedSteps` is the optimizer's count so far. */
  constructor(
    private readonly run: Run,
    private readonly controls: Controls,
    skippedSteps: number,
  ) {
    const { signal, profiler } = controls;
    const { schedule, ranks } = run.inputs;
    this.#totalSteps = schedule.totalSteps;
    this.#announced = run.savedStep;
    this.#throughput = new Throughput(run.trainer.device);
    this.#divergence = new DivergenceWatch(run.step, skippedSteps, schedule.totalSteps);
    this.hooks = {
      shouldStop: async () => this.#stopsEarly || ranks.anyAborted(signal),
      aroundStep: profiler && ((step, submit) => profiler.step(step + 1, step + 1 === schedule.totalSteps, submit)),
    };
  }

  /** A new run evaluates the model that it starts from. A resumed one may have stopped between a step and its evaluation. */
  async *begin(): AsyncGenerator<TrainEvent> {
    const { run } = this;
    if (run.step > 0) return yield* this.#periodicWork();
    const metrics = await this.#throughput.excluding(() => run.trainer.evaluator?.evaluate(this.controls.signal));
    if (metrics) yield await run.addInitialEvaluation(metrics);
  }

  async *afterStep(submitted: Submitted): AsyncGenerator<TrainEvent> {
    const { run } = this;
    const { config, validation } = run.inputs;
    const { pausing, profiler } = this.controls;
    const step = ++run.step;
    this.#throughput.count(submitted);
    const pauses = pausing?.() && !this.#isLast;
    const logs = step === 1 || this.#isDue(config.logEvery) || this.#isLast || pauses;

    // Reading metrics makes the host wait for the GPU, so it is done only where something depends on them.
    const reads =
      logs ||
      step === this.#totalSteps - 1 ||
      this.#divergence.isSuspect ||
      run.hasUnverifiedCheckpoint ||
      (validation && this.#isDue(config.evalEvery));
    const measured = reads ? await run.trainer.metrics(submitted) : undefined;
    if (measured && isFiniteStep(measured)) await run.markGood(step - 1);
    if (measured && logs) {
      const { tokensPerSecond, secondsPerStep, rolloutShare } = this.#throughput.read();
      const metrics = {
        ...measured,
        tokens_per_second: tokensPerSecond,
        ...(rolloutShare > 0 && { rollout_share: rolloutShare }),
      };
      yield await run.log({ type: "step", step, metrics, secondsLeft: secondsPerStep * (this.#totalSteps - step) });
      const groups = run.inputs.sampledGroups?.(submitted.rows.slice(0, LOGGED_GROUPS)) ?? [];
      if (groups.length > 0) yield await run.report({ type: "completions", step, groups });
    } else yield { type: "progress", step };
    if (measured) yield* this.#divergence.check(step, measured);
    if (profiler) yield* profiler.report(step);
    yield* this.#announce();
    yield* this.#periodicWork();

    if (!pauses) return;
    yield* this.#save();
    yield* this.#awaitSave();
    yield { type: "progress", step, paused: true };
    this.#throughput.read(); // The pause is no part of the next reading.
  }

  async *end(): AsyncGenerator<TrainEvent, "finished" | "stopped-early" | "cancelled"> {
    const { run } = this;
    const { validation } = run.inputs;
    const evaluation = run.evaluations.at(-1);
    const isOver = (this.#isLast || this.#stopsEarly) && (!validation || evaluation?.step === run.step);
    if (isOver) this.#divergence.checkEnd();
    yield* this.#save();
    yield* this.#awaitSave();
    if (isOver && validation && evaluation) checkLastEvaluation(evaluation.metrics, run.checkpoint);
    if (this.controls.profiler) yield* this.controls.profiler.report(run.step, true);
    if (!isOver) return "cancelled";
    return this.#isLast ? "finished" : "stopped-early";
  }

  /** Evaluates, saves and samples, where each is due. */
  async *#periodicWork(): AsyncGenerator<TrainEvent> {
    const { run } = this;
    const { step, trainer, inputs } = run;
    const { config, ranks } = inputs;
    const { signal } = this.controls;
    const { evaluator } = trainer;
    if (evaluator && (this.#isDue(config.evalEvery) || this.#isLast) && run.evaluations.at(-1)?.step !== step) {
      const metrics = await this.#throughput.excluding(() => evaluator.evaluate(signal));
      if (!metrics) return;
      yield await run.addEvaluation(metrics);
    }
    if (this.#isDue(config.saveEvery) || run.best.some((best) => best.step === step)) yield* this.#save();

    // The first rank samples alone, which it cannot do if the weights are sharded.
    const canSample = inputs.sample && ranks.rank === 0 && trainer.device.parallelism.zero < 3;
    if (canSample && config.sampleEvery !== 0 && (this.#isDue(config.sampleEvery) || this.#isLast)) {
      const sample = await this.#throughput.excluding(() => inputs.sample?.(trainer.model, signal));
      if (sample && !signal?.aborted) yield await run.report({ type: "sample", step, ...sample });
    }
  }

  async *#save(): AsyncGenerator<TrainEvent> {
    const { run } = this;
    if (run.savedStep === run.step) return;
    yield* this.#awaitSave();
    await this.#throughput.excluding(() => run.save());
    yield* this.#announce();
  }

  async *#awaitSave(): AsyncGenerator<TrainEvent> {
    await this.#throughput.excluding(() => this.run.background.finish());
    yield* this.#announce();
  }

  /** A checkpoint's event comes once it is complete, which may be some steps later. So does the error of its write. */
  async *#announce(): AsyncGenerator<TrainEvent> {
    const { background, savedStep, checkpoint } = this.run;
    if (!(await background.isDone()) || savedStep === this.#announced) return;
    this.#announced = savedStep;
    yield { type: "checkpoint", step: savedStep, path: checkpoint as string };
  }

  get #isLast(): boolean {
    return this.run.step >= this.#totalSteps;
  }

  get #stopsEarly(): boolean {
    return outOfPatience(this.run.evaluations, this.run.inputs.config);
  }

  #isDue(every: number | "epoch"): boolean {
    return this.run.step % stepsBetween(every, this.run.inputs.loader.stepsPerEpoch, this.#totalSteps) === 0;
  }
}

/** Times the training alone, between one logged step and the next. */
class Throughput {
  #since = performance.now();
  #tokens = 0;
  #steps = 0;
  #rolloutSeconds = 0;

  constructor(private readonly device: Device) {}

  count({ tokens, rolloutSeconds = 0 }: Submitted): void {
    this.#rolloutSeconds += rolloutSeconds;
    this.#tokens += tokens;
    this.#steps++;
  }

  /** Does other work with the clock stopped. */
  async excluding<T>(work: () => T | Promise<T>): Promise<T> {
    await this.device.finish();
    const start = performance.now();
    const result = await work();
    this.#since += performance.now() - start;
    return result;
  }

  read(): { tokensPerSecond: number; secondsPerStep: number; rolloutShare: number } {
    const seconds = (performance.now() - this.#since) / 1000;
    const rolloutShare = this.#rolloutSeconds / seconds;
    const reading = { tokensPerSecond: this.#tokens / seconds, secondsPerStep: seconds / this.#steps, rolloutShare };
    [this.#since, this.#tokens, this.#steps, this.#rolloutSeconds] = [performance.now(), 0, 0, 0];
    return reading;
  }
}
