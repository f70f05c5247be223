// Collectives on tensors. WebGPU has no path from one GPU to another, so a program yields to its host: a range is copied
// to a staging buffer, goes through the collective, and is written back. The GPU goes on with later dispatches
// meanwhile, and waits only where one needs the result.

import { GpuError } from "../../errors.ts";
import { type Device, perDevice } from "../device.ts";
import { ALIGNMENT, ELEMENT_BYTES, type HostArray, type Region, type Storage, upload } from "../storage.ts";
import { allReduceBf16, Converter, reduceScatterBf16 } from "./bf16-messages.ts";
import { bytesOf, type Collective, type ExchangeKind } from "./collective.ts";

/** A region, and where it lies in the message. */
type Piece = Region & { readonly at: number };

/** One call of the collective. The message has `size` elements, in a part of `length` for each rank. */
export interface Exchange extends ExchangeKind {
  readonly size: number;
  readonly length: number;
  /** The sizes of the shares that lie end to end in a part, of this message and of those cut from the same call. */
  readonly shares: readonly number[];
  readonly reads: readonly Piece[];
  readonly writes: readonly Piece[];
}

/** Small messages overlap well: one is copied while the one before it travels. */
const MESSAGE_SIZE = 2 ** 22;
/** Messages that may be on their way at once. Each has a staging buffer. */
const IN_FLIGHT = 3;

/** How much of `size` elements each rank is given. The last ranks may get less, or nothing. */
export function shareOf(size: number, ranks: number): number {
  return Math.ceil(size / ranks / ALIGNMENT) * ALIGNMENT;
}

/**
 * The messages that take each of the `sources` to its target. A rank's part of a message is its shares of them, end to end.
 * The side that holds one rank's shares leaves out those that are empty.
 */
export function exchangesOf(
  device: Device,
  kind: ExchangeKind,
  sources: readonly Region[],
  targets: readonly Region[],
): Exchange[] {
  const { rank, size: ranks } = device.ranks;
  const wholes = kind.call === "allGather" ? targets : sources;
  const shares = wholes.map(({ size }) => shareOf(size, ranks));
  const starts = shares.map((_, index) => total(shares.slice(0, index)));
  const owned = [...wholes.keys()].filter((index) => rank * shares[index] < wholes[index].size);
  const end = total(shares);
  const most = shareOf(end, Math.ceil((end * ranks) / (kind.messageSize ?? MESSAGE_SIZE)));
  const exchanges: Exchange[] = [];
  for (let start = 0; start < end; start += most) {
    const length = Math.min(most, end - start);
    /** What the message holds of the share at `index`, which lies in `region` from `from` on. */
    function piece(index: number, region: Region, from: number, part: number): Piece[] {
      const first = Math.max(start, starts[index]);
      const size = Math.min(start + length, starts[index] + Math.min(shares[index], region.size - from)) - first;
      const offset = region.offset + from + first - starts[index];
      return size > 0 ? [{ storage: region.storage, offset, size, at: part * length + first - start }] : [];
    }
    const all = (regions: readonly Region[]): Piece[] =>
      regions.flatMap((region, index) =>
        [...Array(ranks).keys()].flatMap((part) => piece(index, region, part * shares[index], part)),
      );
    const own = (regions: readonly Region[]): Piece[] =>
      regions.flatMap((region, at) => piece(owned[at], region, 0, rank));
    const reads = kind.call === "allGather" ? own(sources) : all(sources);
    const writes = kind.call === "reduceScatter" ? own(targets) : all(targets);
    exchanges.push({ ...kind, length, size: length * ranks, shares, reads, writes });
  }
  return exchanges;
}

const total = (counts: readonly number[]): number => counts.reduce((sum, count) => sum + count, 0);

/** Words in its staging buffer: the pieces end to end, or a whole message of bf16. */
function stagedSize({ reads, bf16, size }: Exchange): number {
  return bf16 ? size / 2 : Math.max(1, total(reads.map(({ size }) => size)));
}

/** The GPU memory that these exchanges need, in words. */
export function exchangeMemory(exchanges: readonly Exchange[]): number {
  const largest = (sizes: number[]): number => sizes.reduce((most, size) => Math.max(most, size), 0);
  const converted = exchanges.map(({ bf16, size }) => (bf16 ? 1.5 * size : 0));
  return IN_FLIGHT * largest(exchanges.map(stagedSize)) + largest(converted);
}

type BufferOf = (storage: Storage) => GPUBuffer;

class Exchanger {
  readonly #staging: { buffer?: GPUBuffer; busy?: Promise<void> }[] = Array.from({ length: IN_FLIGHT }, () => ({}));
  #started = 0;
  #message = new Uint32Array(0);
  #converter: Converter | undefined;

  constructor(private readonly device: Device) {}

  /** Ranks with different batches have different programs. Their exchanges must still be the same. */
  checkAgreement(exchanges: readonly Exchange[]): void {
    const code = exchanges
      .flatMap(({ call, length, shares }) => [call.charCodeAt(3), length, ...shares])
      .reduce((hash, value) => (Math.imul(hash, 31) + value) | 0, 0);
    this.device.ranks.inTurn(async (collective) => {
      const codes = new Int32Array(collective.size).fill(code);
      await collective.allGather(new Uint8Array(codes.buffer));
      if (codes.every((other) => other === code)) return;
      throw new GpuError(
        "The ranks' batches use the weights in different orders, so they cannot be exchanged. Lower `batchSize` or `zero`.",
      );
    });
  }

  /** Resolves once the copy is submitted. `done` resolves once the result is in the queue. */
  async start(exchange: Exchange, bufferOf: BufferOf): Promise<{ done: Promise<void> }> {
    const { device } = this;
    const slot = this.#staging[this.#started++ % IN_FLIGHT];
    const bytes = stagedSize(exchange) * ELEMENT_BYTES;
    await slot.busy;
    if (exchange.bf16) await this.#growConverter(exchange.size);
    const staging = await device.guard("while sending to the other ranks", (raw) => {
      if (!slot.buffer || slot.buffer.size < bytes) {
        if (slot.buffer) device.destroyBuffer(slot.buffer);
        slot.buffer = device.createBuffer("exchange", bytes, GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST);
      }
      const encoder = raw.createCommandEncoder();
      this.#stage(encoder, exchange, bufferOf, slot.buffer);
      raw.queue.submit([encoder.finish()]);
      return slot.buffer;
    });
    const mapped = device.wait(staging.mapAsync(GPUMapMode.READ, 0, bytes));
    mapped.catch(() => {});
    slot.busy = device.ranks.inTurn(async (collective) => {
      await mapped;
      const message = this.#fill(exchange, new Uint32Array(staging.getMappedRange(0, bytes)));
      staging.unmap();
      const receive = await this.#send(collective, exchange, message, bufferOf);
      await device.guard("while receiving from the other ranks", receive);
    });
    return { done: slot.busy };
  }

  async #growConverter(size: number): Promise<void> {
    if (size <= (this.#converter?.size ?? 0)) return;
    const pipelines = await Converter.compile(this.device);
    await this.device.guard("while sending to the other ranks", () => {
      this.#converter?.dispose();
      this.#converter = new Converter(this.device, pipelines, size);
    });
  }

  #stage(encoder: GPUCommandEncoder, exchange: Exchange, bufferOf: BufferOf, staging: GPUBuffer): void {
    const converter = exchange.bf16 ? this.#converter : undefined;
    let place = 0;
    for (const { storage, offset, size, at } of exchange.reads) {
      copy(encoder, bufferOf(storage), offset, converter?.floats ?? staging, converter ? at : place, size);
      place += size;
    }
    converter?.encode(encoder, "round", exchange.size);
    if (converter) copy(encoder, converter.halves, 0, staging, 0, stagedSize(exchange));
  }

  /** What lies between the pieces is left over from earlier messages. It travels along, and is never written back. */
  #fill({ size, reads, bf16 }: Exchange, staged: Uint32Array): Uint32Array {
    if (this.#message.length < size) this.#message = new Uint32Array(size);
    let place = 0;
    for (const { size, at } of bf16 ? [{ size: staged.length, at: 0 }] : reads) {
      this.#message.set(staged.subarray(place, place + size), at);
      place += size;
    }
    return this.#message.subarray(0, bf16 ? staged.length : size);
  }

  /** Makes the call, and gives what then puts its result on the GPU. */
  async #send(
    collective: Collective,
    { call, bf16, size, length, writes }: Exchange,
    message: Uint32Array,
    bufferOf: BufferOf,
  ): Promise<(raw: GPUDevice) => void> {
    const uploading = (values: HostArray, first: number) => (): void => {
      for (const { storage, offset, size, at } of writes)
        upload(this.device, bufferOf(storage), offset, values.subarray(at - first, at - first + size));
    };
    if (call === "allGather") await collective.allGather(bytesOf(message));
    else if (!bf16) await collective[call](new Float32Array(message.buffer, 0, size));
    else if (call === "allReduce") await allReduceBf16(collective, message);
    else return uploading(await reduceScatterBf16(collective, message), collective.rank * length);
    if (!bf16) return uploading(message, 0);
    return (raw) => {
      const [converter, encoder] = [this.#converter as Converter, raw.createCommandEncoder()];
      upload(this.device, converter.halves, 0, message);
      converter.encode(encoder, "widen", size);
      for (const piece of writes)
        copy(encoder, converter.floats, piece.at, bufferOf(piece.storage), piece.offset, piece.size);
      raw.queue.submit([encoder.finish()]);
    };
  }
}

export const exchangerOf = perDevice((device) => new Exchanger(device));

/** Places and sizes are in words. */
function copy(
  encoder: GPUCommandEncoder,
  from: GPUBuffer,
  start: number,
  to: GPUBuffer,
  at: number,
  size: number,
): void {
  encoder.copyBufferToBuffer(from, start * ELEMENT_BYTES, to, at * ELEMENT_BYTES, size * ELEMENT_BYTES);
}
