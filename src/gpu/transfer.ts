// Copies between the host and persistent storage. The host cannot map a storage buffer, so reads go through small
// staging buffers. Reusing those is several times faster than creating them, and saving a model then needs no more GPU
// memory than logging a loss.

import { type Device, type Parallelism, perDevice } from "./device.ts";
import type { Ranks } from "./distributed/ranks.ts";
import { readShard, serveShards } from "./distributed/shards.ts";
import { ELEMENT_BYTES, type HostArray, type Persistent, tick } from "./storage.ts";

const SMALL_STAGING = 1024;
/** The most elements that one copy moves. Callers that stream use pieces of this size. */
export const TRANSFER_SIZE = 2 ** 19;

/** The GPU memory that reading needs: one staging buffer of each size. */
export const STAGING_BYTES = (SMALL_STAGING + TRANSFER_SIZE) * ELEMENT_BYTES;

const idleStaging = perDevice((): GPUBuffer[] => []);

function takeStaging(device: Device, size: number): GPUBuffer {
  const bytes = (size <= SMALL_STAGING ? SMALL_STAGING : TRANSFER_SIZE) * ELEMENT_BYTES;
  const idle = idleStaging(device);
  const index = idle.findIndex((buffer) => buffer.size >= bytes);
  if (index >= 0) return idle.splice(index, 1)[0];
  return device.createBuffer("staging", bytes, GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST);
}

/** Fills `into` with the storage's elements from `offset` on. */
export async function readPersistent(persistent: Persistent, offset: number, into: HostArray): Promise<void> {
  const { device } = persistent;
  persistent.checkLive(offset, into.length);
  const shard = persistent.shardAt(offset);
  if (shard) return readShard(shard, offset, into);
  const target = new Uint8Array(into.buffer, into.byteOffset, into.byteLength);
  for (let done = 0; done < into.length; done += TRANSFER_SIZE) {
    const size = Math.min(TRANSFER_SIZE, into.length - done);
    const bytes = size * ELEMENT_BYTES;
    const staging = await device.guard("while reading a result", () => {
      persistent.initialize();
      const buffer = takeStaging(device, size);
      const start = (offset + done) * ELEMENT_BYTES;
      device.submit((encoder) => encoder.copyBufferToBuffer(persistent.buffer, start, buffer, 0, bytes));
      return buffer;
    });
    await device.wait(staging.mapAsync(GPUMapMode.READ, 0, bytes));
    target.set(new Uint8Array(staging.getMappedRange(0, bytes)), done * ELEMENT_BYTES);
    staging.unmap();
    idleStaging(device).push(staging);
  }
}

/** Overwrites the storage's elements from `offset` on. */
export async function writePersistent(persistent: Persistent, offset: number, data: HostArray): Promise<void> {
  persistent.checkLive(offset, data.length);
  await persistent.device.guard(`while writing ${persistent.label}`, (raw) => {
    persistent.upload(offset, data);
    // Without a submit, the driver would hold a copy of every write until the first step.
    raw.queue.submit([]);
    persistent.changedAt = tick();
  });
}

/** Makes the device one rank of a data-parallel run. Call it before any weight is created. */
export function attachRanks(device: Device, ranks: Ranks, parallelism: Parallelism): void {
  device.ranks = ranks;
  device.parallelism = ranks.size > 1 ? parallelism : { zero: 0, bf16: false };
  serveShards(device, readPersistent);
}
