// What ranks do together besides moving tensors: share small values, leave work to the first of them, and fail as one.
// A rank that went its own way would leave the others waiting in a collective for ever.

import { GpuError, InputError } from "../../errors.ts";
import { type Collective, loneRank } from "./collective.ts";

/** Another rank's signal was aborted. */
export class StoppedElsewhere extends Error {}

type Failure = { name: string; message: string; reason?: GpuError["reason"] };
type Outcome<T> = { value?: T; failure?: Failure; stopped?: boolean };

/** Most values fit in one call of this many bytes a rank. */
const SLOT_BYTES = 256;
const shared = new WeakSet<object>();

/** Notes that every rank throws this error, so that only the first need report it. */
export function onAllRanks<T extends Error>(error: T): T {
  shared.add(error);
  return error;
}

export function isOnAllRanks(error: unknown): boolean {
  return error instanceof Error && shared.has(error);
}

export class Ranks {
  readonly rank: number;
  readonly size: number;
  /** Answers the first rank's requests while it leads. */
  serve: ((request: number[]) => Promise<unknown>) | undefined;
  #turn: Promise<unknown> = Promise.resolve();
  #leading = false;

  constructor(
    private readonly collective: Collective = loneRank(),
    private readonly signal?: AbortSignal,
  ) {
    [this.rank, this.size] = [collective.rank, collective.size];
  }

  /** Runs `work` once all earlier work is done. After a failure the ranks are out of step, so all later work fails too. */
  inTurn<T>(work: (collective: Collective) => Promise<T>): Promise<T> {
    const result = this.#turn.then(() => work(this.collective));
    this.#turn = result;
    result.catch(() => {});
    return result;
  }

  /** Every rank's value, in their order. It must be plain data. */
  async gather<T>(value: T): Promise<T[]> {
    return this.size === 1 ? [value] : this.inTurn((collective) => gatherJson(collective, value));
  }

  async sum(values: readonly number[]): Promise<number[]> {
    const all = await this.gather(values);
    return values.map((_, index) => all.reduce((sum, own) => sum + own[index], 0));
  }

  /** A signal reaches the ranks at different moments. This gives all of them one answer. */
  async anyAborted(signal: AbortSignal | undefined): Promise<boolean> {
    return (await this.gather(signal?.aborted === true)).includes(true);
  }

  /** Each rank does `work`, which makes no collective call. If it fails on any, it fails on all. */
  async together<T>(work: () => Promise<T>): Promise<T> {
    if (this.size === 1) return work();
    const { outcome, error } = await this.#attempt(work);
    const outcomes = await this.gather({ ...outcome, value: undefined });
    const failed = outcomes.findIndex(({ failure }) => failure);
    if (failed >= 0) throw revive(outcomes[failed], failed, failed === this.rank ? error : undefined);
    if (outcomes.some(({ stopped }) => stopped)) throw error ?? new StoppedElsewhere();
    return outcome.value as T;
  }

  /** Only the first rank does `work`, such as writing files. All get its result, which must be plain data, or its error. */
  async lead<T>(work: () => Promise<T>): Promise<T> {
    if (this.size === 1) return work();
    this.#leading = this.rank === 0;
    const own = this.#leading ? await this.#attempt(work) : undefined;
    this.#leading = false;
    for (;;) {
      const [{ request, ...outcome }] = await this.gather<Outcome<T> & { request?: number[] }>(own?.outcome ?? {});
      if (request) await this.serve?.(request);
      else if (outcome.failure) throw revive(outcome, 0, own?.error);
      else if (outcome.stopped) throw own?.error ?? new StoppedElsewhere();
      else return outcome.value as T;
    }
  }

  /** Inside `lead`, has every rank serve a request, and gives this one's answer. */
  async request(request: number[]): Promise<unknown> {
    if (!this.#leading) throw new InputError("A tensor that is spread over the ranks cannot be read during a run.");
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

function revive({ failure }: Outcome<unknown>, rank: number, own: unknown): Error {
  if (rank === 0 && own instanceof Error) return onAllRanks(own);
  const Kind = [InputError, GpuError].find((kind) => new kind().name === failure?.name) ?? Error;
  const options = { cause: own ?? failure, reason: failure?.reason };
  return onAllRanks(new Kind(`On rank ${rank}: ${failure?.message}`, options));
}

/** Each slot starts with its text's length, so a text that did not fit is sent again in larger ones. */
async function gatherJson<T>(collective: Collective, value: T, slot = SLOT_BYTES): Promise<T[]> {
  const { rank, size } = collective;
  // JSON has no numbers that are not finite, and a diverged loss is one.
  const json = JSON.stringify([value], (_, x) =>
    typeof x === "number" && !Number.isFinite(x) ? { number: `${x}` } : x,
  );
  const text = new TextEncoder().encode(json);
  const bytes = new Uint8Array(size * slot);
  const view = new DataView(bytes.buffer);
  view.setUint32(rank * slot, text.length);
  bytes.set(text.subarray(0, slot - 4), rank * slot + 4);
  await collective.allGather(bytes);
  const lengths = Array.from({ length: size }, (_, other) => view.getUint32(other * slot));
  if (Math.max(...lengths) > slot - 4) return gatherJson(collective, value, Math.max(...lengths) + 4);
  return lengths.map((length, other) => {
    const own = new TextDecoder().decode(bytes.subarray(other * slot + 4, other * slot + 4 + length));
    return JSON.parse(own, (_, x) => (/^(NaN|-?Infinity)$/.test(x?.number) ? Number(x.number) : x))[0];
  });
}
