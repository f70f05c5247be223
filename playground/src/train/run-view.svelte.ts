// What a page shows of a run, wherever it trains: the library's events, folded into state that the views read.

import type { Progress } from "../../../src/io/index.ts";
import type { TrainEvent } from "../../../src/runs/index.ts";

export type EventOf<Type> = Extract<TrainEvent, { type: Type }>;
type Line = Readonly<Record<string, number>>;

/** Speed is averaged over this many logged steps, so that the figures can be read. */
const PACE_WINDOW = 10;
/** A fast GPU logs more often than a chart is worth drawing. */
export const DRAW_EVERY_MS = 100;

export class RunView {
  start = $state.raw<EventOf<"start">>();
  progress = $state.raw<Progress>();
  step = $state(0);
  totalSteps = $state<number>();
  /** As in metrics.jsonl. */
  lines = $state.raw<readonly Line[]>([]);
  samples = $state.raw<readonly EventOf<"sample">[]>([]);
  completions = $state.raw<EventOf<"completions">>();
  notes = $state.raw<readonly string[]>([]);
  pace = $state.raw<{ tokensPerSecond: number; secondsLeft: number }>();

  #lines: Line[] = [];
  #recent: EventOf<"step">[] = [];
  #drawnAt = 0;

  /** Each logged value of a metric, with its step. */
  curve(metric: string): [number, number][] {
    return this.lines.flatMap((line) => (metric in line ? [[line.step, line[metric]]] : []));
  }

  /** Whether it is a run of GRPO, whose loss is about 0 however well it does. */
  get hasGroups(): boolean {
    return this.lines.some((line) => "frac_reward_zero_std" in line);
  }

  protected fold(event: TrainEvent): void {
    this.progress = event.type === "preparing" ? event : undefined;
    // A checkpoint may be complete only some steps after its own.
    if ("step" in event && !["end", "checkpoint", "initial-eval"].includes(event.type)) this.step = event.step;
    if (event.type === "start") {
      [this.start, this.totalSteps] = [event, event.plan.totalSteps];
      // A run that starts from step 0 again also evaluates there again.
      this.rewind(event.step, event.step > 0 ? this.#lines : []);
    }
    if (event.type === "completions") this.completions = event;
    if (event.type === "note") this.note(event.message);
    if (event.type === "step" || event.type === "eval" || event.type === "initial-eval")
      this.#log({ step: event.step, ...event.metrics });
    if (event.type === "step") this.#measure(event);
    if (event.type === "sample") this.samples = [...this.samples.filter(({ step }) => step < event.step), event];
  }

  protected note(message: string): void {
    this.notes = [...new Set([...this.notes, message])];
  }

  protected rewind(step: number, lines: readonly Line[]): void {
    this.#lines = lines.filter((line) => line.step <= step);
    [this.lines, this.#recent] = [[...this.#lines], []];
  }

  /** Shows the lines that were held back. */
  protected draw(): void {
    [this.lines, this.#drawnAt] = [[...this.#lines], performance.now()];
  }

  #log(line: Line): void {
    this.#lines.push(line);
    if (performance.now() - this.#drawnAt >= DRAW_EVERY_MS || "eval_loss" in line) this.draw();
  }

  /** The first step is left out, since it also waits for the shaders. */
  #measure(event: EventOf<"step">): void {
    if (event.step === (this.start?.step ?? 0) + 1) return;
    this.#recent = [...this.#recent, event].slice(-PACE_WINDOW);
    const speed =
      this.#recent.length / this.#recent.reduce((sum, { metrics }) => sum + 1 / metrics.tokens_per_second, 0);
    this.pace = { tokensPerSecond: speed, secondsLeft: (event.secondsLeft * event.metrics.tokens_per_second) / speed };
  }
}
