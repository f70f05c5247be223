// A result from the worker that follows the page's state.

import { untrack } from "svelte";
import { Action } from "./action.svelte.ts";

/** Make one while a component starts. The last value stays until the next arrives, so that nothing jumps. */
export class Answer<Question, T> extends Action {
  #value = $state.raw<T>();

  /** `question` is plain data. It is asked again when that changes, unless it is undefined. */
  constructor(question: () => Question | undefined, ask: (question: Question, signal: AbortSignal) => Promise<T>) {
    super();
    const key = $derived(JSON.stringify(question()));
    $effect(() => {
      if (key === undefined) return;
      void this.run(async (signal) => {
        const value = await untrack(() => ask(question() as Question, signal));
        if (!signal.aborted) this.#value = value;
      });
      return () => this.stop();
    });
  }

  get value(): T | undefined {
    return this.problem ? undefined : this.#value;
  }
}
