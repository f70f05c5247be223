// Batched generation. Prefill reads the prompts into the KV cache, and then each decode step samples one more token for
// every sequence that has not ended.

import { InputError } from "../errors.ts";
import { hash32 } from "../random.ts";
import { positionLimit } from "./config.ts";
import type { Decoder } from "./decoder.ts";
import { KvCache, type Prefix } from "./kv-cache.ts";
import type { Sampling } from "./sampling.ts";
import type { ShownImage } from "./vision.ts";

/** A model's last KV cache is kept for the next call, with its compiled programs. It is freed with the device. */
const idleCaches = new WeakMap<Decoder, KvCache>();
/** A larger cache is freed: other work needs its memory, and compiling again costs little beside filling it. */
const MAX_IDLE_BYTES = 2 ** 28;

export interface Generation extends Sampling {
  readonly maxNewTokens: number;
  /** Samples from the base model, with its LoRA adapters off. */
  readonly withoutAdapter?: boolean;
  readonly signal?: AbortSignal;
  /** A cache that the caller keeps, as a conversation does. Default: the model's. */
  readonly cache?: Pick<KvCache, "restart" | "sample">;
}

/** How one sequence begins and ends. Its tokens do not depend on the sequences beside it. */
export interface Start {
  /** Sequences that are given the same array share its prefill, and its images. */
  readonly prompt: readonly number[];
  readonly images?: readonly ShownImage[];
  readonly seed: number;
  /** The sequence ends with one of these. */
  readonly stopIds: readonly number[];
}

/** Yields each token as it is sampled, with the index of its sequence. `stops` marks a stop id. */
export async function* generateMany(
  model: Decoder,
  starts: readonly Start[],
  options: Generation,
): AsyncGenerator<{ sequence: number; id: number; stops: boolean }> {
  const limits = starts.map(({ prompt }) => Math.min(roomAfter(model, prompt), options.maxNewTokens));
  const prefixes = starts.map(({ prompt }, sequence): Prefix | undefined => {
    const parent = starts.findIndex((other) => other.prompt === prompt);
    return parent < sequence ? { parent, length: prompt.length } : undefined;
  });
  const sizes = starts.map(({ prompt }, sequence) => (prefixes[sequence] ? 0 : prompt.length) + limits[sequence]);
  const cache = options.cache ?? takeCache(model, sizes, options.withoutAdapter ?? false);
  cache.restart(sizes, prefixes);
  let hasFailed = false;
  try {
    const unread = starts.map(({ prompt }) => prompt);
    for (let made = 0; unread.some((ids) => ids.length > 0) && !options.signal?.aborted; made++) {
      const draws = starts.map(({ seed }) => hash32(seed, made) / 2 ** 32);
      const images = made > 0 ? [] : starts.map(({ images }) => images);
      for (const [sequence, id] of await cache.sample(unread, options, draws, images)) {
        const stops = starts[sequence].stopIds.includes(id);
        unread[sequence] = stops || made + 1 === limits[sequence] ? [] : [id];
        yield { sequence, id, stops };
      }
    }
  } catch (error) {
    hasFailed = true;
    throw error;
  } finally {
    if (cache instanceof KvCache) {
      // After a failure it may hold NaNs, which no mask hides.
      if (hasFailed || cache.bytes > MAX_IDLE_BYTES || idleCaches.has(model)) cache.dispose();
      else idleCaches.set(model, cache);
    }
  }
}

function takeCache(model: Decoder, sizes: readonly number[], withoutAdapter: boolean): KvCache {
  const idle = idleCaches.get(model);
  idleCaches.delete(model);
  if (idle?.fits(sizes) && idle.withoutAdapter === withoutAdapter) return idle;
  idle?.dispose();
  return new KvCache(model, sizes, withoutAdapter);
}

/** Frees the KV cache that the model keeps. Its programs would go on reading LoRA adapters that have been replaced. */
export function releaseCache(model: Decoder): void {
  idleCaches.get(model)?.dispose();
  idleCaches.delete(model);
}

/** `count` samples for each start: ids as [start][sample][token]. A sample ends with its stop id, if it drew one. */
export async function sampleGroups(
  model: Decoder,
  starts: readonly Start[],
  { count, ...options }: Generation & { readonly count: number },
): Promise<number[][][]> {
  const groups = starts.map(() => Array.from({ length: count }, (): number[] => []));
  const all = starts.flatMap((start, i) => groups[i].map((_, n) => ({ ...start, seed: hash32(start.seed, n) })));
  for await (const { sequence, id } of generateMany(model, all, options))
    groups[Math.floor(sequence / count)][sequence % count].push(id);
  options.signal?.throwIfAborted();
  return groups;
}

/** One sequence, without its stop id. */
export async function* generateIds(
  model: Decoder,
  prompt: readonly number[],
  { seed, stopIds, images, ...options }: Generation & Omit<Start, "prompt">,
): AsyncGenerator<number> {
  for await (const { id, stops } of generateMany(model, [{ prompt, seed, stopIds, images }], options))
    if (!stops) yield id;
}

/** How many tokens can follow. */
function roomAfter({ config }: Decoder, prompt: readonly number[]): number {
  const { limit, words } = positionLimit(config);
  const room = limit + 1 - prompt.length;
  if (room >= 1) return room;
  throw new InputError(`The prompt has ${prompt.length} tokens, and the model has ${words}.`);
}
