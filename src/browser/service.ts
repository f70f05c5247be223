// The worker's end of the connection. It runs the jobs of a table by name. Signals and generators cannot be posted,
// so they stay here, each under the number of the call that made it.

import { expose, type Remote, releaseProxy, type TransferHandler, transferHandlers } from "comlink";
import { GpuError } from "../errors.ts";
import { BrowserHost } from "./host.ts";

/** A function of the page's. Its argument and its result must be plain data. */
export type Callback = (argument: never) => unknown;

export interface Context {
  readonly host: BrowserHost;
  readonly signal: AbortSignal;
  /** Calls the function that the page gave with this job, if it gave one. */
  readonly callback?: Callback;
}

/** Work that a page can ask for. Its arguments and results must be plain data or files. */
export type Job = (context: Context, ...args: never[]) => Promise<unknown> | AsyncGenerator<unknown>;
export type Jobs = Readonly<Record<string, Job>>;

/** Call it once, in a worker's entry point. `more` load further jobs, in turn, until the one asked for is found. */
export function serve(jobs: Jobs, ...more: (() => Promise<Jobs>)[]): void {
  async function find(name: string): Promise<Job> {
    let job = jobs[name];
    for (const load of more) job ??= (await load())[name];
    return job;
  }
  sendReasons();
  expose(new Service(find));
}

/** Of an error, comlink sends the name, the message and the stack. Its other end keeps whatever else is sent. */
function sendReasons(): void {
  const usual = transferHandlers.get("throw") as TransferHandler<{ value: unknown }, { value: object }>;
  const serialize: typeof usual.serialize = (thrown) => {
    const [sent, transferred] = usual.serialize(thrown);
    if (thrown.value instanceof GpuError) Object.assign(sent.value, { reason: thrown.value.reason });
    return [sent, transferred];
  };
  transferHandlers.set("throw", { ...usual, serialize });
}

export class Service {
  readonly #host = new BrowserHost();
  readonly #controllers = new Map<number, AbortController>();
  readonly #streams = new Map<number, AsyncGenerator<unknown>>();
  readonly #callbacks = new Map<number, Remote<Callback>>();

  constructor(private readonly find: (name: string) => Promise<Job>) {}

  /** Takes a Web Lock for as long as the worker lives, and gives its name. Nothing, where the page may not use locks. */
  holdLifeLock(): Promise<string | undefined> {
    return new Promise<string>((resolve, reject) => {
      const name = `shadergrad-worker-${crypto.randomUUID()}`;
      navigator.locks.request(name, () => new Promise(() => resolve(name))).catch(reject);
    }).catch(() => undefined);
  }

  async run(call: number, job: string, args: unknown[]): Promise<unknown> {
    try {
      return await this.#begin(call, job, args);
    } finally {
      this.#controllers.delete(call);
    }
  }

  async open(call: number, job: string, args: unknown[], callback?: Callback): Promise<void> {
    if (callback) this.#callbacks.set(call, callback as Remote<Callback>);
    try {
      this.#streams.set(call, (await this.#begin(call, job, args)) as AsyncGenerator<unknown>);
    } catch (error) {
      await this.close(call);
      throw error;
    }
  }

  async next(call: number): Promise<{ done?: boolean; value: unknown }> {
    return (await this.#streams.get(call)?.next()) ?? { done: true, value: undefined };
  }

  abort(call: number): void {
    this.#controllers.get(call)?.abort();
  }

  /** Resolves once the generator has cleaned up, which for a run includes its checkpoint. */
  async close(call: number): Promise<void> {
    const stream = this.#streams.get(call);
    this.#streams.delete(call);
    this.#controllers.delete(call);
    try {
      await stream?.return(undefined);
    } finally {
      // This closes the proxy's channel, which would keep the page's function alive.
      this.#callbacks.get(call)?.[releaseProxy]();
      this.#callbacks.delete(call);
    }
  }

  async #begin(call: number, name: string, args: unknown[]): Promise<unknown> {
    const controller = new AbortController();
    this.#controllers.set(call, controller);
    const job = await this.find(name);
    const remote = this.#callbacks.get(call);
    // A proxy seems to have every property, `then` and `toJSON` too. So the job gets a plain function.
    const callback = remote && ((argument: never) => remote(argument));
    return job({ host: this.#host, signal: controller.signal, callback }, ...(args as never[]));
  }
}
