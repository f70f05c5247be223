// HTTP for large files on a poor connection: exponential back-off, an idle timeout, and downloads that resume by range.
// @huggingface/hub does none of these, checks no sha256, and can send the token to a CDN.

import { InputError } from "../../errors.ts";
import { Checksum } from "../checksum.ts";
import { type ByteSource, readChunks } from "../store.ts";

export interface Remote {
  /** fetch drops the Authorization header when a redirect leaves the origin, so a CDN never sees the token. */
  readonly token?: string;
  readonly signal?: AbortSignal;
  /** One attempt with a short timeout, for when a cached copy can be used instead. */
  readonly failFast?: boolean;
  /** Default: the global one. */
  readonly fetch?: typeof fetch;
  /** Called before a wait that the server asked for with status 429, which may take minutes. */
  onRateLimit?(seconds: number): void;
}

export interface Expected {
  readonly size?: number;
  readonly sha256?: string;
}

// Each error here has a cause, which marks it as no fault of the program: the command line prints no stack for it.

/** A transient failure: no connection, a dropped one, a timeout, 429 or 5xx. */
export class Unreachable extends Error {
  constructor(
    url: string,
    reason: string,
    readonly retryAfterMs = 0,
    advice = "Check the connection, or try again later.",
  ) {
    super(`Cannot fetch ${url} (${reason}). ${advice}`, { cause: url });
  }
}

class RateLimited extends Unreachable {
  constructor(url: string, waitMs: number, hasToken: boolean) {
    const when = waitMs > 0 ? `in ${Math.ceil(waitMs / 60_000)} min` : "later";
    const login = hasToken ? "" : " Without a token (HF_TOKEN), all who share your IP address share the Hub's limit.";
    super(url, "status 429: too many requests", waitMs, `Try again ${when}.${login}`);
  }
}

/** The server answered, and asking again will not change its answer. */
export class Refused extends Error {
  readonly status: number;

  constructor(url: string, status: number) {
    super(`${url} answered with status ${status}.`, { cause: url });
    this.status = status;
  }
}

/** The bytes so far are not the file's. */
export class Damaged extends Error {
  constructor(url: string, how = "arrived damaged: its size or sha256 is not the published one") {
    super(`${url} ${how}. It was not kept; try again.`, { cause: url });
  }
}

const RETRIES = 5;
const FIRST_WAIT_MS = 250;
/** The Hub counts requests in windows of five minutes. */
const LONGEST_WAIT_MS = 301_000;
const IDLE_TIMEOUT_MS = { normal: 60_000, failFast: 10_000 };

export function fetchHead(url: string, remote: Remote): Promise<Response> {
  return retrying(remote, async () => (await send(url, remote, "HEAD")).response);
}

export async function fetchHeaders(url: string, remote: Remote): Promise<Headers> {
  return (await fetchHead(url, remote)).headers;
}

/** Undefined if the answer is not JSON. No error quotes it, since a proxy's page may repeat the request's token. */
export async function fetchJson(url: string, remote: Remote): Promise<unknown> {
  const text = await retrying(remote, async () => {
    const { response, guard } = await send(url, remote, "GET");
    return guard(response.text());
  });
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/**
 * A file's bytes, or those after `head`. If the whole's size or sha256 is wrong it throws instead of ending, so a store
 * never commits them.
 */
export async function* download(
  url: string,
  remote: Remote,
  expect: (response: Response) => Expected,
  onProgress: (done: number, total: number) => void,
  head?: ByteSource,
): AsyncIterable<Uint8Array> {
  const checksum = new Checksum();
  let first: (Expected & { total: number; validator: string | null }) | undefined;
  let done = 0;
  for await (const chunk of head ? readChunks(head, 2 ** 22) : []) {
    remote.signal?.throwIfAborted();
    checksum.update(chunk);
    done += chunk.length;
  }
  for (let failures = 0, furthest = done; ; ) {
    try {
      const { response, guard, close } = await send(url, remote, "GET", done);
      try {
        const { headers } = response;
        const validator = headers.get("last-modified") ?? headers.get("etag")?.replace(/^W\//, "") ?? null;
        // A server without range support starts again from the first byte. CORS may hide Content-Range.
        const start = response.status === 206 ? Number(/\d+/.exec(headers.get("content-range") ?? "") ?? done) : 0;
        const expected = expect(response);
        first ??= { ...expected, validator, total: expected.size ?? start + Number(headers.get("content-length")) };
        if (!first.sha256 && validator !== first.validator) throw new Damaged(url, "changed during its download");
        if (start > done) throw new Damaged(url);
        let repeated = done - start;
        for (const reader = response.body?.getReader(); reader; ) {
          const { value } = await guard(reader.read());
          if (!value) break;
          const chunk = value.subarray(repeated);
          repeated -= value.length - chunk.length;
          if (first.sha256) checksum.update(chunk);
          done += chunk.length;
          if (done > (first.size ?? done)) throw new Damaged(url);
          onProgress(done, Math.max(done, first.total));
          yield chunk;
        }
      } finally {
        close();
      }
      if (done < (first.size ?? 0)) throw new Unreachable(url, `it ended after ${done} of ${first.size} bytes`);
      break;
    } catch (error) {
      // Only consecutive failures count, so a long download survives any number of dropped connections.
      if (done > furthest) [failures, furthest] = [0, done];
      await backOff(error, failures++, remote);
    }
  }
  if (first.sha256 && checksum.hex() !== first.sha256) throw new Damaged(url);
}

interface Exchange {
  readonly response: Response;
  /** Waits for a read of the body, which fails as Unreachable if the connection drops or times out. */
  guard<T>(read: Promise<T>): Promise<T>;
  close(): void;
}

async function send(url: string, remote: Remote, method: string, from = 0): Promise<Exchange> {
  const { token, signal, failFast, fetch = globalThis.fetch } = remote;
  const controller = new AbortController();
  const close = (): void => controller.abort();
  async function guard<T>(work: Promise<T>): Promise<T> {
    const timer = setTimeout(close, IDLE_TIMEOUT_MS[failFast ? "failFast" : "normal"]);
    signal?.addEventListener("abort", close);
    if (signal?.aborted) close();
    try {
      return await work;
    } catch (error) {
      signal?.throwIfAborted();
      if (error instanceof InputError) throw error;
      throw new Unreachable(url, controller.signal.aborted ? "no answer" : reasonOf(error as Error));
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", close);
    }
  }

  const headers = { ...(token && { authorization: `Bearer ${token}` }), ...(from > 0 && { range: `bytes=${from}-` }) };
  // The store is the cache. A browser's own would hold each file a second time, and could hide a new version.
  const response = await guard(fetch(url, { method, headers, cache: "no-store", signal: controller.signal }));
  const { ok, status } = response;
  if (ok) return { response, guard, close };
  close();
  if (status === 416) throw new Damaged(url);
  if (status === 429) throw new RateLimited(url, waitAskedFor(response.headers), Boolean(token));
  if (status !== 408 && status < 500) throw new Refused(url, status);
  throw new Unreachable(url, `status ${status}`, waitAskedFor(response.headers));
}

/** Node's message is always "fetch failed" or "terminated", with the reason as its cause. */
function reasonOf({ message, cause, code }: Error & { code?: string }): string {
  return (cause instanceof Error && reasonOf(cause)) || message || code || "";
}

/**
 * In milliseconds. Retry-After has seconds or a date. The Hub's `RateLimit: "api";r=0;t=55` says that no requests remain
 * in this window, which ends in 55 seconds, rounded down.
 */
function waitAskedFor(headers: Headers): number {
  const after = headers.get("retry-after") ?? "";
  const spent = (headers.get("ratelimit") ?? "").split(",").filter((limit) => /;\s*r=0\b/.test(limit));
  const resets = spent.map((limit) => (Number(/;\s*t=(\d+)/.exec(limit)?.[1]) + 1) * 1000 || 0);
  return Math.max((/^\d+$/.test(after) ? Number(after) * 1000 : Date.parse(after) - Date.now()) || 0, ...resets);
}

async function retrying<T>(remote: Remote, attempt: () => Promise<T>): Promise<T> {
  for (let failures = 0; ; failures++) {
    try {
      return await attempt();
    } catch (error) {
      await backOff(error, failures, remote);
    }
  }
}

/** Waits before a retry, or throws the error if there is to be none. */
async function backOff(error: unknown, failures: number, { signal, failFast, onRateLimit }: Remote): Promise<void> {
  if (!(error instanceof Unreachable) || failFast || failures >= RETRIES) throw error;
  if (error.retryAfterMs > LONGEST_WAIT_MS) throw error;
  signal?.throwIfAborted();
  if (error instanceof RateLimited && error.retryAfterMs > 0) onRateLimit?.(Math.ceil(error.retryAfterMs / 1000));
  await new Promise<void>((resolve) => {
    const timer = setTimeout(wake, Math.max(error.retryAfterMs, FIRST_WAIT_MS * 2 ** failures));
    function wake(): void {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    }
    signal?.addEventListener("abort", wake);
    if (signal?.aborted) wake();
  });
  signal?.throwIfAborted();
}
