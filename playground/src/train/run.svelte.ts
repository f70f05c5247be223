// A run that trains in this tab. It trains only while its events are read, so a pause is simply not reading them.

import { persistStorage } from "../../../src/browser/internal.ts";
import { GpuError, InputError } from "../../../src/errors.ts";
import type { TrainEvent, TrainOptions } from "../../../src/runs/index.ts";
import { rewardCode } from "../rewards/code.ts";
import type { Annotations, Experiment } from "../runs/annotations.ts";
import { announceChange } from "../runs/changes.ts";
import type { RunDetails } from "../runs/summary.ts";
import { messageOf } from "../ui/format.ts";
import { worker } from "../worker/client.ts";
import { experimentOf, toyOf } from "./form/experiments.ts";
import { withLabels } from "./form/fields.ts";
import { type Form, type RunFacts, SAME } from "./form/form.ts";
import type { Recipe } from "./recipe.ts";
import { type EventOf, RunView } from "./run-view.svelte.ts";

export class Run extends RunView implements RunFacts {
  phase = $state<"preparing" | "training" | "paused" | "finished" | "failed">("paused");
  /** The run is asked to pause after its next step. */
  pausing = $state(false);
  title = $state("the new run");
  /** What the form was when it began. */
  experiment: Experiment;
  annotations = $state.raw<Annotations>({});
  inputNames = $state.raw({ model: "The model", data: "The data" });
  options = $state.raw<TrainOptions>({});
  /** When it first started. Known from its first checkpoint on. */
  created = "";
  /** The toy task that it learns, if any. */
  toy = $state<string>();
  /** Known once the folder exists. */
  folder = $state<string>();
  error = $state<string>();
  /** The folder of the newest weights: the exported model, or else a checkpoint. */
  weights = $state<string>();
  /** The step of those weights. */
  savedStep = $state(0);
  /** Another tab is training it, or has it paused. */
  isElsewhere = $state(false);
  /** False when the browser's storage is full, and the newest checkpoint is only in memory. */
  kept = $state(true);
  /** Its weights are a LoRA adapter. */
  lora = $state(false);
  /** It came from elsewhere without its data, its model or its reward, so it cannot go on. */
  stranded = false;

  #live: { events: AsyncGenerator<TrainEvent>; controller: AbortController } | undefined;
  #reading: Promise<void> | undefined;
  #closing: Promise<unknown> | undefined;
  /** The length that a finished run was extended to. */
  #extension: Pick<TrainOptions, "maxSteps"> = {};

  private constructor(
    experiment: Experiment,
    private readonly recipe?: Recipe,
  ) {
    super();
    this.experiment = $state.raw(experiment);
  }

  static create(form: Form, recipe: Recipe): Run {
    const { experiment, source, run: before } = form;
    // What is taken from the run before still came from where that one had it.
    const address = Object.entries(experiment.address).map(([key, value]) => [
      key,
      value === SAME ? (before?.experiment.address[key] ?? SAME) : value,
    ]);
    const run = new Run({ ...experiment, address: Object.fromEntries(address) }, recipe);
    [run.options, run.toy] = [form.toOptions(), source === SAME ? before?.toy : form.toy];
    if (before) run.inputNames = before.inputNames;
    if (source === "samples") run.annotations = { prompts: form.inputs.prompts?.slice() };
    if (source === SAME && before instanceof Run) run.annotations = { prompts: before.annotations.prompts };
    const inherited = form.origin === SAME && before instanceof Run ? before.annotations.parent : undefined;
    run.annotations = { ...run.annotations, parent: form.parent instanceof Run ? form.parent.#asParent : inherited };
    return run;
  }

  /** A run from the browser's store, as its last checkpoint left it. */
  static restore(stored: RunDetails): Run {
    const { folder, config, step, totalSteps, finished, weights, missing, metrics, samples } = stored;
    const run = Object.assign(new Run(experimentOf(stored)), { folder, step, totalSteps, weights, samples });
    [run.phase, run.savedStep, run.toy] = [finished ? "finished" : "paused", step, toyOf(config.trainData)];
    run.stranded = Object.keys(missing).length > 0;
    if (run.stranded) {
      const inputs = Object.values(missing).flat().join(", ");
      run.note(`This run came without ${inputs}, so it cannot go on here. The runner's pack command includes it.`);
    }
    if (run.experiment.reward === "") {
      run.stranded = true;
      run.note("This run came without its reward's code, so it cannot go on here. Continue it with the runner.");
    }
    run.update(stored);
    run.completions = stored.completions;
    run.rewind(step, metrics);
    return run;
  }

  get #asParent(): Annotations["parent"] {
    const { folder, created, title, savedStep: step } = this;
    return folder ? { folder, created, title, step } : undefined;
  }

  /** Whether the store has the checkpoint that this knows of. */
  isAt({ created, step, finished }: RunDetails): boolean {
    // Its folder may have been deleted, and given to another run.
    return created === (this.created || created) && step === this.savedStep && finished === (this.phase === "finished");
  }

  /** The record names the run's own copy of its first model, which lasts when the original is pruned or deleted. */
  update({ folder, created, title, annotations, config, inputNames, lora, kept, busy }: RunDetails): void {
    Object.assign(this, { created, title, annotations, inputNames, lora, kept, options: { ...config, out: folder } });
    this.isElsewhere = busy && !this.#live && !this.#closing;
  }

  get busy(): boolean {
    return this.phase === "preparing" || this.phase === "training";
  }

  /** Goes on to the end, or with `once` for a single step. It needs the GPU memory that `freed` waits for. */
  advance(once: boolean, freed: Promise<void>): void {
    if (this.busy) return;
    [this.pausing, this.error, this.isElsewhere] = [once, undefined, false];
    this.#reading = this.#read(freed);
  }

  /** Trains a finished run for as many steps again. */
  extend(freed: Promise<void>): void {
    this.#extension = { maxSteps: 2 * this.step };
    const { address, values } = this.experiment;
    const maxSteps = String(2 * this.step);
    const { epochs, ...kept } = address;
    this.experiment = {
      ...this.experiment,
      address: { ...kept, maxSteps },
      values: { ...values, maxSteps, epochs: "" },
    };
    this.advance(false, freed);
  }

  pause(): void {
    this.pausing = true;
    this.#tellWorker().catch(() => {}); // A worker that is gone also fails the run, which then says so.
  }

  /** Stops with a checkpoint, and frees the GPU and the folder's lock. It can still be continued. */
  async release(): Promise<void> {
    this.#live?.controller.abort();
    await this.#reading;
    const live = this.#live;
    this.#live = undefined;
    if (live) this.#closing = live.events.return(undefined).catch(() => {});
    await this.#closing;
    this.#closing = undefined;
    if (live) announceChange();
  }

  async #tellWorker(): Promise<void> {
    if (this.options.out) await worker.ask("setPausing", [this.options.out, this.pausing]);
  }

  async *#open(signal: AbortSignal, freed?: Promise<void>): AsyncGenerator<TrainEvent> {
    const { reward } = this.experiment;
    if (reward !== undefined) {
      if (!rewardCode.mayRun(reward)) throw new InputError("The reward's code must be read and allowed first.");
      rewardCode.allow(reward); // It can then be resumed after the editor has moved on.
    }
    persistStorage(); // The run does not wait for Firefox's prompt.
    await Promise.all([freed, this.#closing]);
    if (this.folder) this.options = { ...this.options, out: this.folder };
    else if (this.recipe) {
      const options = await this.recipe(signal, (progress) => {
        this.progress = progress;
      });
      this.options = { ...options, out: await worker.ask("freshFolder", [options.task ?? "run"]), resume: "never" };
    }
    await this.#tellWorker();
    const { folder } = this;
    const options = folder ? { ...this.#extension, resume: folder, out: folder } : this.options;
    const { title, ...annotations } = this.annotations;
    yield* worker.follow("train", [options, { ...annotations, experiment: this.experiment }], signal);
  }

  /** `lostAt` is the step at which the device was last lost. A new one is tried as long as the run gets further. */
  async #read(freed?: Promise<void>, lostAt = -1): Promise<void> {
    const controller = this.#live?.controller ?? new AbortController();
    this.phase = this.#live ? "training" : "preparing";
    const wasLive = this.#live !== undefined;
    this.#live ??= { events: this.#open(controller.signal, freed), controller };
    const { events } = this.#live;
    let ending: EventOf<"end">["status"] | undefined;
    try {
      if (wasLive) await this.#tellWorker();
      for (let next = await events.next(); !next.done; next = await events.next()) {
        const event = next.value;
        await this.#apply(event);
        if (event.type === "end") ending = event.status;
        if (event.type === "progress" && event.paused) return this.#stopAs("paused");
      }
      this.#live = undefined;
      this.#stopAs(ending === "cancelled" ? "paused" : "finished");
    } catch (error) {
      this.#live = undefined;
      if (controller.signal.aborted) return this.#stopAs("paused");
      if (error instanceof GpuError && error.reason === "lost" && this.folder && this.step > lostAt) {
        this.note("The GPU was lost. Training went back to the last checkpoint, on a new device.");
        return this.#read(undefined, this.step);
      }
      this.error = withLabels(messageOf(error));
      this.#stopAs("failed");
    }
  }

  #stopAs(phase: Run["phase"]): void {
    [this.phase, this.pausing, this.progress] = [phase, false, undefined];
    this.draw();
    announceChange();
  }

  async #apply(event: TrainEvent): Promise<void> {
    this.fold(event.type === "note" ? { ...event, message: withLabels(event.message) } : event);
    if (event.type === "progress" || event.type === "step") [this.phase, this.folder] = ["training", this.start?.out];
    if (event.type === "start" && !this.folder) this.title = event.out.replace(/^.*\//, "");
    if (!this.folder || (event.type !== "checkpoint" && event.type !== "end")) return;
    const stored = this.weights ? undefined : await worker.ask("readRun", [this.folder]).catch(() => undefined);
    if (stored && !stored.problem) this.update(stored);
    this.weights = event.type === "checkpoint" ? event.path : (event.model ?? event.checkpoint ?? this.weights);
    [this.savedStep, this.kept] = [event.step, await worker.ask("isKept", [this.folder])];
    announceChange();
  }
}
