// Collectives on tensors. WebGPU has no path from one GPU to another, so a program yields to its host: a range is copied
// to a staging buffer, goes through the collective, and is written back. The GPU goes on with later dispatches
// meanwhile, and waits only where one needs the result.

import { GpuError } from "../errors.ts";
import { bf16ToF32, f32ToBf16 } from "../formats/floats.ts";
import type { Collective } from "./collective.ts";
import { type Device, perDevice } from "./device.ts";
import { ALIGNMENT, ELEMENT_BYTES, type Region, type Storage, upload } from "./storage.ts";

export interface ExchangeKind {
  readonly call: "allReduce" | "reduceScatter" | "allGather";
  /** The values travel as bf16, and are summed in f32. */
  readonly narrow?: boolean;
  /** Asked at each run. If it says no, the exchange is left out. */
  when?(): boolean;
}

/** A region, and where it lies in the message. */
type Piece = Region & { readonly at: number };

/** One call of the collective. The message has a part of `length` elements for each rank. */
export interface Exchange extends ExchangeKind {
  readonly length: number;
  readonly reads: readonly Piece[];
  readonly writes: readonly Piece[];
}

/** The most elements in a message. */
const MESSAGE_SIZE = 2 ** 22;
/** Messages that may be on their way at once. Each has a staging buffer. */
export const IN_FLIGHT = 3;

/** How much of `size` elements each rank is given. The last ranks may get less, or nothing. */
export function shareOf(size: number, ranks: number): number {
  return Math.ceil(size / ranks / ALIGNMENT) * ALIGNMENT;
}

/** The messages that take `source` to `target`. The side that is one rank's share is absent if that is empty. */
export function exchangesOf(device: Device, kind: ExchangeKind, source?: Region, target?: Region): Exchange[] {
  const { rank, size: ranks } = device.ranks;
  const whole = (kind.call === "allGather" ? target : source) as Region;
  const share = shareOf(whole.size, ranks);
  const most = Math.ceil(share / Math.ceil((share * ranks) / MESSAGE_SIZE));
  const exchanges: Exchange[] = [];
  for (let start = 0; start < share; start += most) {
    const length = Math.min(most, share - start);
    const piece = (region: Region, from: number, part: number): Piece[] => {
      const size = Math.min(length, region.size - from);
      return size > 0 ? [{ storage: region.storage, offset: region.offset + from, size, at: part * length }] : [];
    };
    const all = (region: Region): Piece[] =>
      [...Array(ranks).keys()].flatMap((r) => piece(region, r * share + start, r));
    const own = (region?: Region): Piece[] => (region ? piece(region, start, rank) : []);
    const reads = kind.call === "allGather" ? own(source) : all(whole);
    const writes = kind.call === "reduceScatter" ? own(target) : all(target as Region);
    exchanges.push({ ...kind, length, reads, writes });
  }
  return exchanges;
}

/** Elements in its staging buffer, where the pieces lie end to end. */
export function stagedSize({ reads }: Exchange): number {
  return Math.max(
    1,
    reads.reduce((sum, { size }) => sum + size, 0),
  );
}

class Exchanger {
  readonly #staging: { buffer?: GPUBuffer; busy?: Promise<void> }[] = Array.from({ length: IN_FLIGHT }, () => ({}));
  #started = 0;
  #message = new Float32Array(0);

  constructor(private readonly device: Device) {}

  /** Ranks with different batches have different programs. Their exchanges must still be the same. */
  checkAgreement(exchanges: readonly Exchange[]): void {
    const code = exchanges.reduce(
      (hash, { call, length }) => (Math.imul(hash, 31) + call.charCodeAt(3) + length) | 0,
      0,
    );
    this.device.ranks.inTurn(async (collective) => {
      const codes = new Int32Array(collective.size).fill(code);
      await collective.allGather(new Uint8Array(codes.buffer));
      if (codes.every((other) => other === code)) return;
      throw new GpuError(
        "The ranks' batches use the weights in different orders, so they cannot be exchanged. Lower --batch-size or --zero.",
      );
    });
  }

  /** Resolves once the copy is submitted. `done` resolves once the result is in the queue. */
  async start(exchange: Exchange, bufferOf: (storage: Storage) => GPUBuffer): Promise<{ done: Promise<void> }> {
    const { device } = this;
    const slot = this.#staging[this.#started++ % IN_FLIGHT];
    const bytes = stagedSize(exchange) * ELEMENT_BYTES;
    await slot.busy;
    const staging = await device.guard("while sending to the other ranks", (raw) => {
      if (!slot.buffer || slot.buffer.size < bytes) {
        if (slot.buffer) device.destroyBuffer(slot.buffer);
        slot.buffer = device.createBuffer("exchange", bytes, GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST);
      }
      const encoder = raw.createCommandEncoder();
      let place = 0;
      for (const { storage, offset, size } of exchange.reads) {
        encoder.copyBufferToBuffer(bufferOf(storage), offset * ELEMENT_BYTES, slot.buffer, place, size * ELEMENT_BYTES);
        place += size * ELEMENT_BYTES;
      }
      raw.queue.submit([encoder.finish()]);
      return slot.buffer;
    });
    const mapped = device.wait(staging.mapAsync(GPUMapMode.READ, 0, bytes));
    mapped.catch(() => {});
    slot.busy = device.ranks.inTurn(async (collective) => {
      await mapped;
      const message = this.#fill(exchange, new Float32Array(staging.getMappedRange(0, bytes)));
      staging.unmap();
      await send(collective, exchange, message);
      await device.guard("while receiving from the other ranks", () => {
        for (const { storage, offset, size, at } of exchange.writes)
          upload(device, bufferOf(storage), offset, message.subarray(at, at + size));
      });
    });
    return { done: slot.busy };
  }

  /** What lies between the pieces is left over from earlier messages. It travels along, and is never written back. */
  #fill({ length, reads }: Exchange, staged: Float32Array): Float32Array {
    const total = length * this.device.ranks.size;
    if (this.#message.length < total) this.#message = new Float32Array(total);
    let place = 0;
    for (const { size, at } of reads) {
      this.#message.set(staged.subarray(place, place + size), at);
      place += size;
    }
    return this.#message.subarray(0, total);
  }
}

export const exchangerOf = perDevice((device) => new Exchanger(device));

export function bytesOf({ buffer, byteOffset, byteLength }: ArrayBufferView): Uint8Array {
  return new Uint8Array(buffer, byteOffset, byteLength);
}

async function send(collective: Collective, { call, narrow, length }: Exchange, message: Float32Array): Promise<void> {
  if (call === "allGather") return collective.allGather(bytesOf(message));
  if (!narrow) return collective[call](message);
  // No transport can add bf16. So each rank collects its part from all, and adds them up in f32.
  const halves = f32ToBf16(message);
  await collective.allToAll(bytesOf(halves));
  const [parts, first] = [bf16ToF32(halves), collective.rank * length];
  const sums = message.subarray(first, first + length).fill(0);
  for (let part = 0; part < parts.length; part += length) for (let i = 0; i < length; i++) sums[i] += parts[part + i];
  if (call === "reduceScatter") return;
  halves.set(f32ToBf16(sums), first);
  await collective.allGather(bytesOf(halves));
  message.set(bf16ToF32(halves));
}
