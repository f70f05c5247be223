// One run as the page sees it: the library's events, folded into state that the views read.

import { type TrainEvent, type TrainOptions, train } from "../../src/browser/index.ts";
import { messageOf } from "./format.ts";
import { withLabels } from "./settings.svelte.ts";

type EventOf<Type> = Extract<TrainEvent, { type: Type }>;

export interface Point {
  readonly step: number;
  readonly loss: number;
}

/** Speed is averaged over this many logged steps, so that the figures can be read. */
const PACE_WINDOW = 10;

export class Run {
  phase = $state<"starting" | "training" | "stopping" | "stopped" | "finished" | "failed">("starting");
  start = $state.raw<EventOf<"start">>();
  step = $state(0);
  losses = $state.raw<Point[]>([]);
  validation = $state.raw<Point[]>([]);
  samples = $state.raw<EventOf<"sample">[]>([]);
  notes = $state.raw<string[]>([]);
  tokensPerSecond = $state<number>();
  secondsLeft = $state<number>();
  error = $state<string>();
  /** The folder of the newest weights: the exported model, or else a checkpoint. */
  weights = $state<string>();
  /** The step whose weights the user has downloaded. */
  downloadedStep = $state(0);
  #controller = new AbortController();
  #recent: EventOf<"step">[] = [];

  constructor(readonly options: TrainOptions) {}

  get busy(): boolean {
    return this.phase === "starting" || this.phase === "training" || this.phase === "stopping";
  }

  get unsaved(): boolean {
    return this.step > this.downloadedStep;
  }

  /** Trains from the last checkpoint, if there is one, until the end or `stop`. */
  async advance(): Promise<void> {
    this.#controller = new AbortController();
    [this.phase, this.error, this.#recent] = ["starting", undefined, []];
    try {
      const events = train({ ...this.options, out: this.start?.out, signal: this.#controller.signal });
      let status: EventOf<"end">["status"] | undefined;
      for await (const event of events) {
        this.#apply(event);
        if (event.type === "end") status = event.status;
      }
      // Only now is the run's folder free again.
      this.phase = status === "cancelled" ? "stopped" : "finished";
    } catch (error) {
      [this.phase, this.error] = ["failed", withLabels(messageOf(error))];
    }
  }

  stop(): void {
    this.phase = "stopping";
    this.#controller.abort();
  }

  #apply(event: TrainEvent): void {
    switch (event.type) {
      case "start":
        [this.start, this.step] = [event, event.step];
        break;
      case "note":
        this.notes = [...new Set([...this.notes, withLabels(event.message)])];
        break;
      case "progress":
        this.step = event.step;
        break;
      case "step":
        if (this.phase === "starting") this.phase = "training";
        this.step = event.step;
        this.losses = withNewest(this.losses, { step: event.step, loss: event.metrics.loss });
        this.#updatePace(event);
        break;
      case "eval":
        this.validation = withNewest(this.validation, { step: event.step, loss: event.metrics.eval_loss });
        break;
      case "sample":
        this.samples = withNewest(this.samples, event);
        break;
      case "checkpoint":
        this.weights = event.path;
        break;
      case "end":
        this.weights = event.model ?? event.checkpoint ?? this.weights;
    }
  }

  #updatePace(event: EventOf<"step">): void {
    this.#recent = [...this.#recent, event].slice(-PACE_WINDOW);
    const speed = this.#recent.length / this.#recent.reduce((sum, e) => sum + 1 / e.metrics.tokens_per_second, 0);
    this.tokensPerSecond = speed;
    this.secondsLeft = (event.secondsLeft * event.metrics.tokens_per_second) / speed;
  }
}

/** A continued run may report a step again, and then the new report stands. */
function withNewest<T extends { step: number }>(list: readonly T[], item: T): T[] {
  return [...list.filter(({ step }) => step < item.step), item];
}
