// Asynchronous checkpointing: rank 0 writes and prunes in the background, in order, while all ranks train on.

import type { Ranks } from "../../gpu/distributed/ranks.ts";

/** All ranks make the same calls, so they learn of the end of the work, or of its error, at the same step. */
export class Background {
  #queue = Promise.resolve();
  /** Only rank 0 counts. */
  #unfinished = 0;
  /** The same on all ranks. While it is false, no call needs a collective. */
  #isBusy = false;

  constructor(private readonly ranks: Ranks) {}

  /** `work` must not touch the GPU or the other ranks. After a failure, later work is dropped. */
  add(work: () => Promise<void>): void {
    this.#isBusy = true;
    if (this.ranks.rank > 0) return;
    this.#unfinished++;
    this.#queue = this.#queue.then(work).finally(() => this.#unfinished--);
    this.#queue.catch(() => {});
  }

  /** Whether all work is done. It throws the error of any that failed. */
  async isDone(): Promise<boolean> {
    if (this.#isBusy && (await this.ranks.lead(async () => this.#unfinished === 0))) await this.finish();
    return !this.#isBusy;
  }

  /** Waits for all work, and throws the error of any that failed. */
  async finish(): Promise<void> {
    if (this.#isBusy) await this.ranks.lead(() => this.#queue);
    this.#isBusy = false;
  }

  /** Waits without the other ranks, for a run that is ending with an error of its own. */
  async drain(): Promise<void> {
    await this.#queue.catch(() => {});
  }
}
