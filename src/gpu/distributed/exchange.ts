// Runs collectives on tensors, which is NCCL's job in PyTorch. WebGPU has no path from one GPU to another, so an
// *exchange* goes through the host: copy to a staging buffer, call the collective, write the result back. Communication
// overlaps computation: the GPU continues with later dispatches until one needs the result.

import { GpuError } from "../../errors.ts";
import { type Device, perDevice } from "../device.ts";
import { ELEMENT_BYTES } from "../storage.ts";
import { BF16_MESSAGES } from "./bf16-messages.ts";
import { bytesOf } from "./collective.ts";
import { type BoundExchange, copy, type Exchange, type MessageFormat, total, uploadResult } from "./messages.ts";

/** How many messages may be in flight at once. Each has a staging buffer. */
const IN_FLIGHT = 3;

const PLAIN_MESSAGES: MessageFormat = {
  staged: ({ reads }) => reads,
  scratchSize: () => 0,
  stage({ reads, bufferOf }, encoder, staging) {
    let end = 0;
    for (const { storage, offset, size } of reads) {
      copy(encoder, [bufferOf(storage), offset], [staging, end], size);
      end += size;
    }
  },
  async send(exchange, collective, message) {
    if (exchange.call === "allGather") await collective.allGather(bytesOf(message));
    else await collective[exchange.call](new Float32Array(message.buffer, 0, message.length));
    return () => uploadResult(exchange, message);
  },
};

const formatOf = ({ bf16 }: Exchange): MessageFormat => (bf16 ? BF16_MESSAGES : PLAIN_MESSAGES);

function stagingSize(exchange: Exchange): number {
  const pieces = formatOf(exchange).staged(exchange);
  return Math.max(1, total(pieces.map(({ size }) => size)));
}

/** The GPU memory that these exchanges need, in words. */
export function exchangeMemory(exchanges: readonly Exchange[]): number {
  const largest = (sizeOf: (exchange: Exchange) => number): number => Math.max(0, ...exchanges.map(sizeOf));
  return IN_FLIGHT * largest(stagingSize) + largest((exchange) => formatOf(exchange).scratchSize(exchange));
}

/** Ranks with different batches have different programs. If their collectives differ too, all fail rather than hang. */
export function checkRanksAgree({ ranks }: Device, exchanges: readonly Exchange[]): void {
  // The fourth letter tells the three calls apart.
  const hash = exchanges
    .flatMap(({ call, partSize, shardSizes }) => [call.charCodeAt(3), partSize, ...shardSizes])
    .reduce((hash, value) => (Math.imul(hash, 31) + value) | 0, 0);
  ranks.inTurn(async (collective) => {
    const hashes = new Int32Array(collective.size).fill(hash);
    await collective.allGather(bytesOf(hashes));
    if (hashes.every((other) => other === hash)) return;
    throw new GpuError(
      "The ranks' batches use the weights in different orders, so they cannot be exchanged. Lower `batchSize` or `zero`.",
    );
  });
}

class Exchanger {
  readonly #staging: { buffer?: GPUBuffer; busy?: Promise<void> }[] = Array.from({ length: IN_FLIGHT }, () => ({}));
  #started = 0;
  #message = new Uint32Array(0);

  /** Resolves once the copy is submitted. `done` resolves once the write of the result is queued. */
  async start(exchange: BoundExchange): Promise<{ done: Promise<void> }> {
    const { device } = exchange;
    const format = formatOf(exchange);
    const slot = this.#staging[this.#started++ % IN_FLIGHT];
    const bytes = stagingSize(exchange) * ELEMENT_BYTES;
    await slot.busy;
    await format.prepare?.(exchange);
    const staging = await device.guard("while sending to the other ranks", () => {
      if (!slot.buffer || slot.buffer.size < bytes) {
        if (slot.buffer) device.destroyBuffer(slot.buffer);
        slot.buffer = device.createBuffer("exchange", bytes, GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST);
      }
      const { buffer } = slot;
      device.submit((encoder) => format.stage(exchange, encoder, buffer));
      return buffer;
    });
    const mapped = device.wait(staging.mapAsync(GPUMapMode.READ, 0, bytes));
    // A failure is reported below, when this exchange has its turn.
    mapped.catch(() => {});
    slot.busy = device.ranks.inTurn(async (collective) => {
      await mapped;
      const message = this.#unstage(exchange, new Uint32Array(staging.getMappedRange(0, bytes)));
      staging.unmap();
      await device.guard("while receiving from the other ranks", await format.send(exchange, collective, message));
    });
    return { done: slot.busy };
  }

  /** The gaps between pieces hold stale data from earlier messages. It is sent too, but never written to the GPU. */
  #unstage(exchange: Exchange, staged: Uint32Array): Uint32Array {
    if (this.#message.length < exchange.size) this.#message = new Uint32Array(exchange.size);
    let end = 0;
    for (const { size, at } of formatOf(exchange).staged(exchange)) {
      this.#message.set(staged.subarray(end, end + size), at);
      end += size;
    }
    return this.#message.subarray(0, exchange.size);
  }
}

export const exchangerOf = perDevice(() => new Exchanger());
