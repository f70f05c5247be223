// One piece of work that a view starts and can stop. Starting it again replaces the earlier go.

import { untrack } from "svelte";
import { messageOf } from "./format.ts";

export class Action {
  problem = $state<string>();
  #controller = $state.raw<AbortController>();

  get busy(): boolean {
    return this.#controller !== undefined;
  }

  /** Never rejects. A failure becomes `problem`, unless the work was stopped. */
  async run(work: (signal: AbortSignal) => Promise<void>): Promise<void> {
    const controller = new AbortController();
    untrack(() => this.stop());
    [this.#controller, this.problem] = [controller, undefined];
    try {
      await work(controller.signal);
    } catch (error) {
      if (!controller.signal.aborted) this.problem = messageOf(error);
    } finally {
      if (this.#controller === controller) this.#controller = undefined;
    }
  }

  stop(): void {
    this.#controller?.abort();
  }
}
