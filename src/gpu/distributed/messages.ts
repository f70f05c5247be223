// How a collective on tensors is split into messages. Each tensor has one shard for each rank. A message has one part
// for each rank, which holds that rank's shards end to end. For tensors a and b on two ranks: [a0 b0 | a1 b1].

import type { Device } from "../device.ts";
import { ALIGNMENT, ELEMENT_BYTES, type HostArray, type Region, type Storage, upload } from "../storage.ts";
import type { Collective, ExchangeKind } from "./collective.ts";

/** A region of GPU memory, and its offset in the message. */
type Piece = Region & { readonly at: number };

/** One call of the collective. Its message has `size` elements: a part of `partSize` for each rank. */
export interface Exchange extends ExchangeKind {
  readonly size: number;
  readonly partSize: number;
  /** The shard size of every tensor in the collective, including those that other messages carry. */
  readonly shardSizes: readonly number[];
  readonly reads: readonly Piece[];
  readonly writes: readonly Piece[];
}

/** An exchange in a running program, whose storages have buffers. */
export interface BoundExchange extends Exchange {
  readonly device: Device;
  bufferOf(storage: Storage): GPUBuffer;
}

/** How a message's numbers travel: unchanged (`exchange.ts`), or compressed (`bf16-messages.ts`). */
export interface MessageFormat {
  /** The ranges of the message, in words, that the staging buffer holds end to end. */
  staged(exchange: Exchange): readonly Pick<Piece, "at" | "size">[];
  /** The GPU memory that it needs besides the staging buffer, in words. `prepare` allocates it. */
  scratchSize(exchange: Exchange): number;
  prepare?(exchange: BoundExchange): Promise<void>;
  stage(exchange: BoundExchange, encoder: GPUCommandEncoder, staging: GPUBuffer): void;
  /** Calls the collective, and returns a function that writes the result to the GPU. */
  send(exchange: BoundExchange, collective: Collective, message: Uint32Array): Promise<() => void>;
}

/** Small messages pipeline well: one is copied from the GPU while the previous one is being sent. */
const MESSAGE_SIZE = 2 ** 22;

/** How many of `size` elements go in each rank's shard. The last ranks may get fewer, or none. */
export function shardSize(size: number, ranks: number): number {
  return Math.ceil(size / ranks / ALIGNMENT) * ALIGNMENT;
}

export const total = (counts: readonly number[]): number => counts.reduce((sum, count) => sum + count, 0);

/**
 * The messages that carry each source to its target. An all-gather's sources and a reduce-scatter's targets are this
 * rank's shards, with the empty ones left out. All other regions are whole tensors.
 */
export function exchangesOf(
  device: Device,
  kind: ExchangeKind,
  sources: readonly Region[],
  targets: readonly Region[],
): Exchange[] {
  const { rank, size: ranks } = device.ranks;
  const tensors = kind.call === "allGather" ? targets : sources;
  const shardSizes = tensors.map(({ size }) => shardSize(size, ranks));
  const starts = shardSizes.map((_, index) => total(shardSizes.slice(0, index)));
  const owned = [...tensors.keys()].filter((index) => rank * shardSizes[index] < tensors[index].size);
  const end = total(shardSizes);
  const maxPartSize = shardSize(end, Math.ceil((end * ranks) / (kind.messageSize ?? MESSAGE_SIZE)));
  const exchanges: Exchange[] = [];
  for (let start = 0; start < end; start += maxPartSize) {
    const partSize = Math.min(maxPartSize, end - start);
    /** What this message holds of rank `part`'s shard of tensor `index`. That shard starts at `from` in `region`. */
    function piece(index: number, region: Region, from: number, part: number): Piece[] {
      const first = Math.max(start, starts[index]);
      const size = Math.min(start + partSize, starts[index] + Math.min(shardSizes[index], region.size - from)) - first;
      const offset = region.offset + from + first - starts[index];
      return size > 0 ? [{ storage: region.storage, offset, size, at: part * partSize + first - start }] : [];
    }
    const allShards = (region: Region, index: number): Piece[] =>
      [...Array(ranks).keys()].flatMap((part) => piece(index, region, part * shardSizes[index], part));
    const localShard = (region: Region, index: number): Piece[] => piece(owned[index], region, 0, rank);
    const reads = sources.flatMap(kind.call === "allGather" ? localShard : allShards);
    const writes = targets.flatMap(kind.call === "reduceScatter" ? localShard : allShards);
    exchanges.push({ ...kind, partSize, size: partSize * ranks, shardSizes, reads, writes });
  }
  return exchanges;
}

/** Writes a result to the GPU. `values` holds the message from element `first` on. */
export function uploadResult({ device, writes, bufferOf }: BoundExchange, values: HostArray, first = 0): void {
  for (const { storage, offset, size, at } of writes) {
    upload(device, bufferOf(storage), offset, values.subarray(at - first, at - first + size));
  }
}

type Place = readonly [buffer: GPUBuffer, offset: number];

/** Offsets and the size are in words. */
export function copy(encoder: GPUCommandEncoder, [from, start]: Place, [to, at]: Place, size: number): void {
  encoder.copyBufferToBuffer(from, start * ELEMENT_BYTES, to, at * ELEMENT_BYTES, size * ELEMENT_BYTES);
}
