// The page's end of the worker. comlink carries calls and results; this adds what it leaves out: signals, generators,
// the library's error classes, and an answer when the worker is gone.

import { proxy, type Remote, wrap } from "comlink";
import { GpuError, InputError } from "../errors.ts";
import type { Callback, Context, Jobs, Service } from "./service.ts";

type ArgumentsOf<Job> = Job extends (context: Context, ...args: infer Args) => unknown ? Args : never;
type ValueOf<Stream> = Stream extends AsyncGenerator<infer Value> ? Value : never;

/** A worker that serves `Table`. It starts at the first call, and again after it has failed. */
export class Client<Table extends Jobs> {
  #connection: Connection | undefined;

  constructor(private readonly startWorker: () => Worker) {}

  /** For a job that gives one result. */
  async ask<Name extends keyof Table & string>(
    job: Name,
    args: ArgumentsOf<Table[Name]>,
    signal?: AbortSignal,
  ): Promise<Awaited<ReturnType<Table[Name]>>> {
    return (await this.#connect().call(job, plain(args), signal)) as Awaited<ReturnType<Table[Name]>>;
  }

  /** For a job that is a generator. `callback` stays on this side, and the job calls it through its context. */
  async *follow<Name extends keyof Table & string>(
    job: Name,
    args: ArgumentsOf<Table[Name]>,
    signal?: AbortSignal,
    callback?: Callback,
  ): AsyncGenerator<ValueOf<ReturnType<Table[Name]>>> {
    yield* this.#connect().stream(job, plain(args), signal, callback);
  }

  #connect(): Connection {
    if (typeof Worker === "undefined") {
      throw new Error('"shadergrad/browser" runs only in a browser. On a server, import "shadergrad/node".');
    }
    if (!this.#connection || this.#connection.failure) this.#connection = new Connection(this.startWorker());
    return this.#connection;
  }
}

class Connection {
  failure: Error | undefined;
  readonly #remote: Remote<Service>;
  readonly #waiting = new Set<(error: Error) => void>();
  /** Each call gets a number, by which it is aborted and its results are asked for. */
  #calls = 0;

  constructor(private readonly worker: Worker) {
    this.#remote = wrap<Service>(worker);
    this.#watch();
  }

  async call(job: string, args: unknown[], signal?: AbortSignal): Promise<unknown> {
    const call = ++this.#calls;
    const result = this.#send(() => this.#remote.run(call, job, args), signal);
    return result.finally(this.#link(signal, call));
  }

  /** Reads a generator in the worker one value at a time, so it runs only while it is read, as a local one does. */
  async *stream<T>(job: string, args: unknown[], signal?: AbortSignal, callback?: Callback): AsyncGenerator<T> {
    const call = ++this.#calls;
    // `proxy` marks the function that it is given, so it is not given the user's own.
    const proxied = callback && proxy<Callback>((argument) => callback(argument));
    await this.#send(() => this.#remote.open(call, job, args, proxied));
    const unlink = this.#link(signal, call);
    try {
      for (;;) {
        const { done, value } = await this.#send(() => this.#remote.next(call), signal);
        if (done) return;
        yield value as T;
      }
    } finally {
      unlink();
      if (!this.failure) await this.#send(() => this.#remote.close(call));
    }
  }

  /** Passes an abort on, until the returned function is called. */
  #link(signal: AbortSignal | undefined, call: number): () => void {
    const abort = (): void => void this.#remote.abort(call);
    if (signal?.aborted) abort();
    signal?.addEventListener("abort", abort);
    return () => signal?.removeEventListener("abort", abort);
  }

  #send<T>(post: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.failure) throw this.failure;
      this.#waiting.add(reject);
      post()
        .then(resolve, (error) => reject(revive(error, signal)))
        .finally(() => this.#waiting.delete(reject));
    });
  }

  /** A worker that fails to load fires an event. One that dies fires none, but the lock that it holds comes free. */
  async #watch(): Promise<void> {
    const onError = (event: Event): void => {
      const cause = event instanceof ErrorEvent ? event.message : "its script did not load";
      this.#fail(`The worker could not start (${cause}). Check the connection, and that the page allows workers.`);
    };
    this.worker.addEventListener("error", onError);
    const lock = await this.#remote.holdLifeLock();
    this.worker.removeEventListener("error", onError);
    if (!lock) return;
    await navigator.locks.request(lock, () => {
      this.#fail("The worker has died, and the runs and models that it held are gone. It may have run out of memory.");
    });
  }

  #fail(message: string): void {
    this.failure ??= new Error(message);
    this.worker.terminate();
    for (const reject of this.#waiting) reject(this.failure);
    this.#waiting.clear();
  }
}

/** An error crosses from the worker with its name, but without its class. */
function revive(error: unknown, signal: AbortSignal | undefined): unknown {
  if (!(error instanceof Error)) return error;
  if (error.name === "InputError") return new InputError(error.message, { cause: error });
  if (error.name === "GpuError")
    return new GpuError(error.message, { cause: error, reason: (error as GpuError).reason });
  if (error.name === "DataCloneError") return new InputError(`Settings must be plain data or files. ${error.message}`);
  return error.name === "AbortError" && signal?.aborted ? signal.reason : error;
}

/** Copies lists and objects, at any depth: a FileList is no array, and a framework's reactive state cannot be posted. */
function plain<T>(value: T): T {
  if (Array.isArray(value) || value instanceof FileList) return [...value].map(plain) as T;
  if (!value || Object.getPrototypeOf(value) !== Object.prototype) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, plain(item)])) as T;
}
