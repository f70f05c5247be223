// ZeRO: a range of a persistent is *spread* over the ranks, so that each holds only its share. The persistent's own buffer
// is then never made. Tensors still refer to it: programs gather what they need, and reads and writes are redirected.

import { type Device, perDevice } from "../device.ts";
import { type HostArray, Persistent, type Region, type Shard } from "../storage.ts";
import { bytesOf } from "./collective.ts";
import { shareOf } from "./exchange.ts";

const shardsOf = perDevice((): Shard[] => []);

/** The part of `whole` that is a rank's. It may be empty. */
export function shareIn(whole: Region, { rank, size }: { rank: number; size: number }): Region {
  const share = shareOf(whole.size, size);
  const start = Math.min(whole.size, rank * share);
  return { storage: whole.storage, offset: whole.offset + start, size: Math.min(share, whole.size - start) };
}

/** Call it on every rank in the same order, before the persistent is used. */
export function shardOverRanks(whole: Region): void {
  const persistent = whole.storage as Persistent;
  const { device } = persistent;
  const own = shareIn(whole, device.ranks);
  const part = new Persistent(device, persistent.label, Math.max(1, own.size), persistent);
  const shard = { whole, own, part };
  persistent.shards.push(shard);
  shardsOf(device).push(shard);
}

/** Where this rank keeps its share of a range, whether or not that is spread. */
export function ownShare(whole: Region): Region {
  const persistent = whole.storage as Persistent;
  const shard = persistent.shardAt(whole.offset);
  return shard ? { storage: shard.part, offset: 0, size: shard.own.size } : shareIn(whole, persistent.device.ranks);
}

/** Lets the first rank read spread ranges while it leads: each owner in turn sends what it has of one. */
export function serveShards(
  device: Device,
  readOwn: (part: Persistent, offset: number, into: HostArray) => Promise<void>,
): void {
  const { ranks } = device;
  ranks.serve = async ([index, offset, count]) => {
    const { whole, own, part } = shardsOf(device)[index];
    const words = new Uint32Array(count);
    for (let rank = 0; rank < ranks.size; rank++) {
      const theirs = shareIn(whole, { rank, size: ranks.size });
      const [start, end] = [Math.max(offset, theirs.offset), Math.min(offset + count, theirs.offset + theirs.size)];
      if (start >= end) continue;
      const piece = words.subarray(start - offset, end - offset);
      if (rank === ranks.rank) await readOwn(part, start - own.offset, piece);
      await ranks.inTurn((collective) => collective.broadcast(bytesOf(piece), rank));
    }
    return words;
  };
}

export async function readShard(shard: Shard, offset: number, into: HostArray): Promise<void> {
  const { device } = shard.part;
  const words = await device.ranks.request([shardsOf(device).indexOf(shard), offset, into.length]);
  bytesOf(into).set(bytesOf(words as Uint32Array));
}
