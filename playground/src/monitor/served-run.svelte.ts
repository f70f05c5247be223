// The run of the runner that serves this page. Each connection replays it from its start.

import type { MonitorEvent } from "../../../src/runs/index.ts";
import { DRAW_EVERY_MS, type EventOf, RunView } from "../train/run-view.svelte.ts";

export class ServedRun extends RunView {
  ending = $state.raw<Extract<MonitorEvent, { type: "end" | "failure" }>>();
  checkpoint = $state.raw<EventOf<"checkpoint">>();
  #redraw: ReturnType<typeof setTimeout> | undefined;

  take(event: MonitorEvent): void {
    if (event.type === "history") {
      this.rewind(event.step, event.lines);
      this.samples = event.samples;
    } else if (event.type !== "failure") this.fold(event);
    if (event.type === "checkpoint") this.checkpoint = event;
    if (event.type === "end" || event.type === "failure") {
      this.ending = event;
      this.pace &&= { ...this.pace, secondsLeft: 0 };
    }
    if (event.type !== "step") return;
    // A replay comes all at once, and the next step may be minutes away.
    clearTimeout(this.#redraw);
    this.#redraw = setTimeout(() => this.draw(), DRAW_EVERY_MS);
  }
}

/** The browser connects again by itself, so a page that is left open follows the run through a resume. */
export class Connection {
  run = $state.raw(new ServedRun());
  isLost = $state(false);

  constructor() {
    const events = new EventSource("events");
    events.onopen = () => {
      [this.run, this.isLost] = [new ServedRun(), false];
    };
    events.onmessage = ({ data }) => this.run.take(JSON.parse(data));
    events.onerror = () => {
      this.isLost = true;
    };
  }
}
