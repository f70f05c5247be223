// Sharded storage, for ZeRO and FSDP: each rank holds only its shard of a range of a persistent storage, and the full
// buffer is never allocated. Tensors still refer to the full storage. Programs all-gather what they need (see
// `autograd/passes/zero.ts`), and the host's reads and writes are redirected to the shards.

import { type Device, perDevice } from "../device.ts";
import { type HostArray, Persistent, type Region, type Shard } from "../storage.ts";
import { bytesOf } from "./collective.ts";
import { shardSize } from "./messages.ts";

const shardsOf = perDevice((): Shard[] => []);

/** The range of `whole` that a rank owns. It may be empty. */
function shardRange(whole: Region, { rank, size }: { rank: number; size: number }): Region {
  const length = shardSize(whole.size, size);
  const start = Math.min(whole.size, rank * length);
  return { storage: whole.storage, offset: whole.offset + start, size: Math.min(length, whole.size - start) };
}

/** Shards a range. Call it on every rank in the same order, before the storage is used. */
export function shardOverRanks(whole: Region): void {
  const persistent = whole.storage as Persistent;
  const { device } = persistent;
  const own = shardRange(whole, device.ranks);
  const part = new Persistent(device, persistent.label, Math.max(1, own.size), persistent);
  const shard = { whole, own, part };
  persistent.shards.push(shard);
  shardsOf(device).push(shard);
}

/** Where this rank's shard of a range is: in a buffer of its own if the range is sharded, else inside the full one. */
export function localShard(whole: Region): Region {
  const persistent = whole.storage as Persistent;
  const shard = persistent.shardAt(whole.offset);
  return shard ? { storage: shard.part, offset: 0, size: shard.own.size } : shardRange(whole, persistent.device.ranks);
}

/** Lets rank 0 read sharded ranges inside `lead`, as for a checkpoint: each rank in turn broadcasts what it owns. */
export function serveShards(
  device: Device,
  readOwn: (part: Persistent, offset: number, into: HostArray) => Promise<void>,
): void {
  const { ranks } = device;
  ranks.serve = async ([index, offset, count]) => {
    const { whole, own, part } = shardsOf(device)[index];
    const words = new Uint32Array(count);
    for (let rank = 0; rank < ranks.size; rank++) {
      const theirs = shardRange(whole, { rank, size: ranks.size });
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
