// A rank's heartbeat: four times a second it tells its watchdog process (watchdog.ts) whether it is making progress,
// waiting for other ranks, or neither.

import { type ChildProcess, fork } from "node:child_process";
import { extname } from "node:path";
import { fileURLToPath } from "node:url";
import { type StopSignal, TICK_MS } from "./job.ts";
import { noteProgress, takeProgress } from "./progress.ts";
import type { Beat, WatchSettings } from "./watchdog.ts";

const WATCHDOG = fileURLToPath(new URL(`watchdog${extname(import.meta.url)}`, import.meta.url));

export class Heartbeat {
  readonly #timer = setInterval(() => this.#beat(), TICK_MS / 2).unref();
  #waiting = false;
  #order: StopSignal | undefined;

  private constructor(private readonly watchdog: ChildProcess) {
    watchdog.on("message", (order: StopSignal) => this.order(order));
    // Without its watchdog, a rank could outlive its job.
    watchdog.on("exit", () => process.kill(process.pid, "SIGKILL"));
    watchdog.unref();
    watchdog.channel?.unref();
  }

  static async start(settings: Omit<WatchSettings, "pid">): Promise<Heartbeat> {
    const watchdog = fork(WATCHDOG, [JSON.stringify({ ...settings, pid: process.pid })], {
      stdio: [settings.obeys ? "inherit" : "ignore", "ignore", "inherit", "ipc"],
      detached: true,
    });
    return new Promise((resolve, reject) => {
      watchdog.on("error", reject).once("exit", () => reject(new Error("The rank's watchdog did not start.")));
      watchdog.once("message", () => resolve(new Heartbeat(watchdog)));
    });
  }

  /** The process acts as if it had got the signal, once something listens for it. */
  order(signal: StopSignal): void {
    this.#order = signal;
    this.#obey();
  }

  /** However long `call` takes, this rank is not the one that has stalled. */
  async waitFor<T>(call: () => Promise<T>): Promise<T> {
    this.#waiting = true;
    this.#timer.ref();
    try {
      return await call();
    } finally {
      this.#waiting = false;
      this.#timer.unref();
      noteProgress();
    }
  }

  /** The same for a call that holds up the event loop. */
  blockFor<T>(call: () => T): T {
    this.#send("blocked");
    try {
      return call();
    } finally {
      this.#send("working");
    }
  }

  #beat(): void {
    this.#send(takeProgress() ? "working" : this.#waiting ? "waiting" : "idle");
    this.#obey();
  }

  #obey(): void {
    if (this.#order && process.emit(this.#order, this.#order)) this.#order = undefined;
  }

  #send(beat: Beat): void {
    this.watchdog.send(beat, () => {});
  }
}
