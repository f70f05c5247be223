// Coordination between ranks, besides moving tensors: sharing small values, leaving work to rank 0, and failing
// together. If one rank threw an error alone, the others would wait in their next collective for ever.

import { GpuError, InputError } from "../../errors.ts";
import { type Collective, loneRank } from "./collective.ts";

/** Another rank's signal was aborted. */
export class StoppedElsewhere extends Error {}

type Failure = { name: string; message: string; reason?: GpuError["reason"] };
type Outcome<T> = { value?: T; failure?: Failure; stopped?: boolean };

/** The bytes that each rank gets in the first attempt at `gather`. Most values fit. */
const PART_BYTES = 256;
const sharedErrors = new WeakSet<object>();

/** Marks an error that every rank throws, so that only rank 0 needs to report it. */
export function onAllRanks<T extends Error>(error: T): T {
  sharedErrors.add(error);
  return error;
}

export function isOnAllRanks(error: unknown): boolean {
  return error instanceof Error && sharedErrors.has(error);
}

export class Ranks {
  readonly rank: number;
  readonly size: number;
  /** Answers the requests that rank 0 makes inside `lead`. */
  serve: ((request: number[]) => Promise<unknown>) | undefined;
  #turn: Promise<unknown> = Promise.resolve();
  #leading = false;

  constructor(
    private readonly collective: Collective = loneRank(),
    private readonly signal?: AbortSignal,
  ) {
    [this.rank, this.size] = [collective.rank, collective.size];
  }

  /**
   * Queues `work` behind all earlier collectives. A failure leaves the ranks out of step, so all later work fails too.
   */
  inTurn<T>(work: (collective: Collective) => Promise<T>): Promise<T> {
    const result = this.#turn.then(() => work(this.collective));
    this.#turn = result;
    result.catch(() => {});
    return result;
  }

  /** Every rank's value in rank order, like `all_gather_object`. It must be plain data. */
  async gather<T>(value: T): Promise<T[]> {
    return this.size === 1 ? [value] : this.inTurn((collective) => gatherJson(collective, value));
  }

  async sum(values: readonly number[]): Promise<number[]> {
    const all = await this.gather(values);
    return values.map((_, index) => all.reduce((sum, own) => sum + own[index], 0));
  }

  /** A signal reaches the ranks at different moments, so they agree on one answer. */
  async anyAborted(signal: AbortSignal | undefined): Promise<boolean> {
    return (await this.gather(signal?.aborted === true)).includes(true);
  }

  /** Each rank does `work`, which makes no collective call. If it fails on any, it fails on all. */
  async together<T>(work: () => Promise<T>): Promise<T> {
    if (this.size === 1) return work();
    const { outcome, error } = await this.#attempt(work);
    const outcomes = await this.gather({ ...outcome, value: undefined });
    const failed = outcomes.findIndex(({ failure }) => failure);
    if (failed >= 0) throw rebuildError(outcomes[failed], failed, failed === this.rank ? error : undefined);
    if (outcomes.some(({ stopped }) => stopped)) throw error ?? new StoppedElsewhere();
    return outcome.value as T;
  }

  /**
   * Only rank 0 does `work`, such as writing files. All ranks get its result, which must be plain data, or its error.
   */
  async lead<T>(work: () => Promise<T>): Promise<T> {
    if (this.size === 1) return work();
    this.#leading = this.rank === 0;
    const own = this.#leading ? await this.#attempt(work) : undefined;
    this.#leading = false;
    for (;;) {
      const [{ request, ...outcome }] = await this.gather<Outcome<T> & { request?: number[] }>(own?.outcome ?? {});
      if (request) await this.serve?.(request);
      else if (outcome.failure) throw rebuildError(outcome, 0, own?.error);
      else if (outcome.stopped) throw own?.error ?? new StoppedElsewhere();
      else return outcome.value as T;
    }
  }

  /** For rank 0, inside `lead`: makes every rank `serve` a request, and returns its own answer. */
  async request(request: number[]): Promise<unknown> {
    if (!this.#leading) throw new InputError("A tensor that is sharded across ranks cannot be read during a run.");
    await this.gather({ request });
    return this.serve?.(request);
  }

  async #attempt<T>(work: () => Promise<T>): Promise<{ outcome: Outcome<T>; error?: unknown }> {
    try {
      return { outcome: { value: await work() } };
    } catch (error) {
      if (this.signal?.aborted && error === this.signal.reason) return { outcome: { stopped: true }, error };
      const { name, message } = error instanceof Error ? error : new Error(String(error));
      const reason = error instanceof GpuError ? error.reason : undefined;
      return { outcome: { failure: { name, message, reason } }, error };
    }
  }
}

function rebuildError({ failure }: Outcome<unknown>, rank: number, own: unknown): Error {
  if (rank === 0 && own instanceof Error) return onAllRanks(own);
  const Kind = [InputError, GpuError].find((kind) => new kind().name === failure?.name) ?? Error;
  const options = { cause: own ?? failure, reason: failure?.reason };
  return onAllRanks(new Kind(`On rank ${rank}: ${failure?.message}`, options));
}

/** Each rank's part starts with the length of its JSON. If any did not fit, all send again in larger parts. */
async function gatherJson<T>(collective: Collective, value: T, partBytes = PART_BYTES): Promise<T[]> {
  const { rank, size } = collective;
  // JSON cannot hold NaN or Infinity, which a diverged loss is.
  const json = JSON.stringify([value], (_, x) =>
    typeof x === "number" && !Number.isFinite(x) ? { number: `${x}` } : x,
  );
  const text = new TextEncoder().encode(json);
  const bytes = new Uint8Array(size * partBytes);
  const view = new DataView(bytes.buffer);
  view.setUint32(rank * partBytes, text.length);
  bytes.set(text.subarray(0, partBytes - 4), rank * partBytes + 4);
  await collective.allGather(bytes);
  const lengths = Array.from({ length: size }, (_, other) => view.getUint32(other * partBytes));
  if (Math.max(...lengths) > partBytes - 4) return gatherJson(collective, value, Math.max(...lengths) + 4);
  return lengths.map((length, other) => {
    const own = new TextDecoder().decode(bytes.subarray(other * partBytes + 4, other * partBytes + 4 + length));
    return JSON.parse(own, (_, x) => (/^(NaN|-?Infinity)$/.test(x?.number) ? Number(x.number) : x))[0];
  });
}
