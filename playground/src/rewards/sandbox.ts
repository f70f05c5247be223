// The training worker's end of a reward's worker. Code that never yields cannot be asked to stop, so a worker that
// stays silent is ended, and the run then stops with a checkpoint.

import { wrap } from "comlink";
import { InputError } from "../../../src/errors.ts";
import type { Reward } from "../../../src/runs/index.ts";
import { messageOf } from "../ui/format.ts";
import type { Service } from "./worker.ts";

const PATIENCE_SECONDS = 10;

export class RewardSandbox {
  readonly #worker = new Worker(new URL("./worker.ts", import.meta.url), { type: "module", name: "reward" });
  readonly #remote = wrap<Service>(this.#worker);
  /** How to reject each call that has no answer yet. */
  readonly #waiting = new Set<(error: Error) => void>();
  /** It counts ticks and reads no clock, so the time in which a laptop sleeps is not held against the code. */
  #silentSeconds = 0;
  #timer: ReturnType<typeof setInterval> | undefined;
  #failure: Error | undefined;

  constructor() {
    this.#worker.onerror = (event) => {
      event.preventDefault();
      this.close(event.message ?? "Its worker did not load. Check the connection.");
    };
  }

  /** What importing the code as a module would give. */
  async load(code: string): Promise<{ default: Reward }> {
    try {
      await this.#ask(() => this.#remote.ready());
      this.#timer = setInterval(() => this.#tick(), 1000);
      await this.#ask(() => this.#remote.load(code));
    } catch (error) {
      throw new InputError(`The reward's code could not be loaded. ${messageOf(error)}`);
    }
    return { default: (sample) => this.#ask(() => this.#remote.score(sample)) };
  }

  close(reason = "The run has ended."): void {
    this.#failure ??= new Error(reason);
    clearInterval(this.#timer);
    this.#worker.terminate();
    for (const reject of this.#waiting) reject(this.#failure);
  }

  #tick(): void {
    if (this.#waiting.size > 0 && ++this.#silentSeconds > PATIENCE_SECONDS)
      this.close(`It gave no answer for ${PATIENCE_SECONDS} seconds, and was stopped. Does a loop in it never end?`);
  }

  #ask<T>(call: () => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.#failure) throw this.#failure;
      this.#waiting.add(reject);
      call()
        .then(resolve, reject)
        .finally(() => {
          this.#waiting.delete(reject);
          this.#silentSeconds = 0;
        });
    });
  }
}
