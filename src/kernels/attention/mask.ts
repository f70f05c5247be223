// Attention's only kind of mask: each query sees up to two ranges of keys. That is enough for causal attention, packed
// documents, sliding windows, and a prompt that two answers share.
//
// As in block-sparse attention, the host also works out which tiles of the score matrix are empty, so that kernels skip
// them. It is all one array of four-word entries:
//   for each query       its two ranges;
//   for each query tile  two disjoint spans of whole key tiles, which cover its queries' ranges;
//   for each key tile    the span of whole query tiles that see any of it, and a span of queries that see all of it.

import { InputError } from "../../errors.ts";
import { ceilDiv } from "../wgsl/template.ts";

/** Queries and keys in a tile. */
export const TILE = 32;

/** `[start, end)`, and optionally a second such range. An empty list sees nothing, and its result is zero. */
export type KeyRanges = readonly [] | readonly [number, number] | readonly [number, number, number, number];

export function maskSize(queries: number, keys: number): number {
  return 4 * (queries + ceilDiv(queries, TILE) + ceilDiv(keys, TILE));
}

export function encodeMask(queries: number, keys: number, rangesOf: (query: number) => KeyRanges): Uint32Array {
  const mask = new Uint32Array(maskSize(queries, keys));
  const queryTiles = ceilDiv(queries, TILE);
  const keySpans = mask.subarray(4 * queries);
  const querySpans = keySpans.subarray(4 * queryTiles);

  for (let query = 0; query < queries; query++) {
    const ranges: readonly number[] = rangesOf(query);
    for (let at = 0; at < ranges.length; at += 2) {
      const [start, end] = [ranges[at], ranges[at + 1]];
      if (!(Number.isInteger(start) && Number.isInteger(end) && start >= 0 && start <= end && end <= keys && at < 4)) {
        throw new InputError(`attention: query ${query} has the ranges [${ranges}], which do not fit ${keys} keys.`);
      }
      widen(keySpans, 4 * Math.floor(query / TILE) + at, start, end);
    }
    mask.set(ranges, 4 * query);
  }

  for (let tile = 0; tile < queryTiles; tile++) {
    const spans = keySpans.subarray(4 * tile, 4 * tile + 4);
    // A key tile in both spans would be counted twice.
    if (spans[2] < spans[1] && spans[0] < spans[3]) {
      widen(spans, 0, spans[2], spans[3]);
      spans.fill(0, 2);
    }
    for (const at of [0, 2]) {
      for (let key = spans[at]; key < spans[at + 1]; key += TILE) {
        widen(querySpans, 4 * (key / TILE), tile * TILE, (tile + 1) * TILE);
      }
    }
    noteFullyVisible(mask, querySpans, tile * TILE, Math.min(queries, (tile + 1) * TILE));
  }
  return mask;
}

/** For each key tile that the queries from `first` to `end` all see in full, extends its second span over them. */
function noteFullyVisible(mask: Uint32Array, querySpans: Uint32Array, first: number, end: number): void {
  for (const side of [0, 2]) {
    let [low, runningMax] = [0, Infinity];
    for (let at = 4 * first + side; at < 4 * end; at += 4) {
      low = Math.max(low, mask[at]);
      runningMax = Math.min(runningMax, mask[at + 1]);
    }
    for (let at = 4 * ceilDiv(low, TILE) + 2; at < 4 * Math.floor(runningMax / TILE); at += 4) {
      if (querySpans[at + 1] === 0) querySpans.set([first, end], at);
      else if (querySpans[at + 1] === first) querySpans[at + 1] = end;
    }
  }
}

/** The number of query-key pairs that a mask leaves visible, and the most keys that any one query sees. */
export interface Reach {
  readonly pairs: number;
  readonly widest: number;
}

export function reachOf(mask: ArrayLike<number>, queries: number): Reach {
  let [pairs, widest] = [0, 0];
  for (let at = 0; at < 4 * queries; at += 4) {
    const seen = mask[at + 1] - mask[at] + mask[at + 3] - mask[at + 2];
    pairs += seen;
    widest = Math.max(widest, seen);
  }
  return { pairs, widest };
}

/** Grows the span at `spans[at]` by whole tiles until it covers [start, end). */
function widen(spans: Uint32Array, at: number, start: number, end: number): void {
  if (start === end) return;
  const first = start - (start % TILE);
  spans[at] = spans[at + 1] === 0 ? first : Math.min(spans[at], first);
  spans[at + 1] = Math.max(spans[at + 1], ceilDiv(end, TILE) * TILE);
}
