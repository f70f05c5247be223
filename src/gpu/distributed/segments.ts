// Where a program must pause for its collectives: to start one, or to wait for a result that the next dispatch needs.

import type { Plan } from "../plan.ts";
import { overlap, type Region, type Storage } from "../storage.ts";

/** The dispatches from `first` up to `end`, which run without a pause. On one GPU a program is a single segment. */
export interface Segment {
  /** The latest exchange whose result must arrive before these dispatches, or -1. */
  readonly waitsFor: number;
  readonly first: number;
  end: number;
  /** The exchange that starts after them. */
  exchange?: number;
}

export function segmentsOf({ dispatches, exchanges }: Plan): Segment[] {
  const segments: Segment[] = [{ waitsFor: -1, first: 0, end: 0 }];
  const incoming = new Map<Storage, { region: Region; exchange: number }[]>();

  /** A transient's buffer is reused after its last use, so any use of it waits until all of it has arrived. */
  function lastExchangeInto(used: Region): number {
    const writes = incoming.get(used.storage) ?? [];
    return writes.findLast(({ region }) => used.storage.kind === "transient" || overlap(region, used))?.exchange ?? -1;
  }

  /** The current segment, or a new one if that has started its exchange or these regions need a later result. */
  function segmentFor(regions: readonly Region[]): Segment {
    const last = segments[segments.length - 1];
    const waitsFor = Math.max(last.waitsFor, ...regions.map(lastExchangeInto));
    if (last.exchange === undefined && waitsFor === last.waitsFor) return last;
    return segments[segments.push({ waitsFor, first: last.end, end: last.end }) - 1];
  }

  for (let at = 0, next = 0; at <= dispatches.length; at++) {
    for (; exchanges[next]?.after === at; next++) {
      // Results arrive in order, so an exchange need not wait for an earlier one that writes the same range.
      segmentFor(exchanges[next].reads).exchange = next;
      for (const region of exchanges[next].writes) {
        incoming.set(region.storage, [...(incoming.get(region.storage) ?? []), { region, exchange: next }]);
      }
    }
    const launch = dispatches[at]?.launch;
    if (launch) segmentFor([...launch.reads, ...launch.writes]).end++;
  }
  return segments;
}
