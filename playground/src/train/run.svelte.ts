// A run that trains in this tab. It trains only while its events are read, so a pause is simply not reading them.

import { persistStorage } from "../../../src/browser/internal.ts";
import { GpuError } from "../../../src/errors.ts";
import type { Progress } from "../../../src/io/index.ts";
import type { TrainEvent, TrainOptions } from "../../../src/runs/index.ts";
import { TOYS } from "../toys/toys.ts";
import { messageOf } from "../ui/format.ts";
import { worker } from "../worker/client.ts";
import { withLabels } from "./form/fields.ts";
import { type EventOf, RunView } from "./run-view.svelte.ts";

type Stored = NonNullable<Awaited<ReturnType<typeof worker.ask<"readRun">>>>;

/** Gives the options of a new run, and may take a while, as making pairs does. */
export type Recipe = (signal: AbortSignal, onProgress: (progress: Progress) => void) => Promise<TrainOptions>;

export class Run extends RunView {
  phase = $state<"preparing" | "training" | "paused" | "finished" | "failed">("paused");
  /** The run is asked to pause after its next step. */
  pausing = $state(false);
  options = $state.raw<TrainOptions>({});
  /** The toy task that it learns, if any. */
  toy = $state<string>();
  /** Known once the folder exists. */
  folder = $state<string>();
  error = $state<string>();
  /** The folder of the newest weights: the exported model, or else a checkpoint. */
  weights = $state<string>();
  /** False when the browser's storage is full, and the newest checkpoint is only in memory. */
  kept = $state(true);
  /** Its weights are a LoRA adapter. */
  lora = $state(false);
  /** It came from elsewhere without its data or its model, so it cannot go on. */
  stranded = false;

  #live: { events: AsyncGenerator<TrainEvent>; controller: AbortController } | undefined;
  #reading: Promise<void> | undefined;
  #closing: Promise<unknown> | undefined;
  /** The length that a finished run was extended to. */
  #extension: Pick<TrainOptions, "maxSteps"> = {};

  constructor(private recipe?: Recipe) {
    super();
  }

  /** A run from the browser's store, as its last checkpoint left it. */
  static restore({ folder, config, step, totalSteps, finished, weights, lora, kept, missing, metrics }: Stored): Run {
    const run = Object.assign(new Run(), { folder, options: config, step, totalSteps, weights, lora, kept });
    run.phase = finished ? "finished" : "paused";
    run.toy = Object.keys(TOYS).find((toy) => String(config.trainData).endsWith(`/toy-${toy}.jsonl`));
    run.stranded = Object.keys(missing).length > 0;
    if (run.stranded) {
      const inputs = Object.values(missing).flat().join(", ");
      run.note(`This run came without ${inputs}, so it cannot go on here. A zip from "npx runner pack" has it all.`);
    }
    run.rewind(step, metrics);
    return run;
  }

  get busy(): boolean {
    return this.phase === "preparing" || this.phase === "training";
  }

  /** Goes on to the end, or with `once` for a single step. */
  advance(once = false): void {
    if (this.busy) return;
    [this.pausing, this.error] = [once, undefined];
    this.#reading = this.#read();
  }

  /** Trains a finished run for as many steps again. */
  extend(): void {
    this.#extension = { maxSteps: 2 * this.step };
    this.advance();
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
  }

  async #tellWorker(): Promise<void> {
    if (this.options.out) await worker.ask("setPausing", [this.options.out, this.pausing]);
  }

  async *#open(signal: AbortSignal): AsyncGenerator<TrainEvent> {
    persistStorage(); // The run does not wait for Firefox's prompt.
    await this.#closing;
    if (this.folder) this.options = { ...this.options, out: this.folder };
    else if (this.recipe) {
      const options = await this.recipe(signal, (progress) => {
        this.progress = progress;
      });
      this.options = { ...options, out: await worker.ask("freshFolder", [options.task ?? "run"]), resume: "never" };
    }
    await this.#tellWorker();
    const { folder } = this;
    yield* worker.follow(
      "train",
      [folder ? { ...this.#extension, resume: folder, out: folder } : this.options],
      signal,
    );
  }

  /** `lostAt` is the step at which the device was last lost. A new one is tried as long as the run gets further. */
  async #read(lostAt = -1): Promise<void> {
    const controller = this.#live?.controller ?? new AbortController();
    this.phase = this.#live ? "training" : "preparing";
    const wasLive = this.#live !== undefined;
    this.#live ??= { events: this.#open(controller.signal), controller };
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
        return this.#read(this.step);
      }
      this.error = withLabels(messageOf(error));
      this.#stopAs("failed");
    }
  }

  #stopAs(phase: Run["phase"]): void {
    [this.phase, this.pausing, this.progress] = [phase, false, undefined];
    this.draw();
  }

  async #apply(event: TrainEvent): Promise<void> {
    this.fold(event.type === "note" ? { ...event, message: withLabels(event.message) } : event);
    if (event.type === "progress" || event.type === "step") [this.phase, this.folder] = ["training", this.start?.out];
    if (!this.folder || (event.type !== "checkpoint" && event.type !== "end")) return;
    if (!this.weights) await this.#adoptRecord(this.folder);
    this.weights = event.type === "checkpoint" ? event.path : (event.model ?? event.checkpoint ?? this.weights);
    this.kept = await worker.ask("isKept", [this.folder]);
  }

  /** The record names the run's own copy of its first model, which lasts when the original is pruned or deleted. */
  async #adoptRecord(folder: string): Promise<void> {
    const stored = await worker.ask("readRun", [folder]).catch(() => undefined);
    if (stored && !stored.problem) [this.options, this.lora] = [{ ...stored.config, out: folder }, stored.lora];
  }
}
