// A readers-writer lock whose readers are generators. An answer must be written with one set of weights, so a training
// step waits for the answers that are under way.
//
// A generator runs only while it is read, and its reader may be the very code that waits for the step. So a writer does
// not wait for the reader: it runs the generator to its end, and the reader gets the rest from a queue.

import { mutex } from "../mutex.ts";

export class Turns {
  readonly #inOrder = mutex();
  /** For each generator that is under way, the function that runs it to its end. */
  readonly #readers = new Set<() => Promise<void>>();

  /** Resolves, once nothing else is under way, to the function that lets others go on. */
  acquire(): Promise<() => void> {
    return new Promise((acquired) => {
      this.#inOrder(async () => {
        await this.#finishReaders();
        await new Promise<void>((release) => acquired(release));
      });
    });
  }

  async alone<T>(work: () => Promise<T>): Promise<T> {
    const release = await this.acquire();
    return work().finally(release);
  }

  /** `share` for work that has one result. */
  async beside<T>(work: () => Promise<T>): Promise<T> {
    const { result } = await this.#inOrder(async () => {
      const result = work();
      const finish = (): Promise<void> => settled;
      const leave = (): void => void this.#readers.delete(finish);
      const settled = result.then(leave, leave);
      this.#readers.add(finish);
      return { result };
    });
    return result;
  }

  /** Yields what `stream` does. It runs beside the other readers. */
  async *share<T>(stream: AsyncGenerator<T>): AsyncGenerator<T> {
    const ahead: Promise<IteratorResult<T>>[] = [];
    async function finish(): Promise<void> {
      for (;;) {
        const next = stream.next();
        ahead.push(next);
        // An error is for the reader, who finds it in the queue.
        if ((await next.catch(() => ({ done: true }))).done) return;
      }
    }
    await this.#inOrder(async () => this.#readers.add(finish));
    try {
      for (;;) {
        const { done, value } = await (ahead.shift() ?? stream.next());
        if (done) return;
        yield value;
      }
    } finally {
      await stream.return(undefined).finally(() => this.#readers.delete(finish));
    }
  }

  async #finishReaders(): Promise<void> {
    await Promise.all([...this.#readers].map((finish) => finish()));
    this.#readers.clear();
  }
}
