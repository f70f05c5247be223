// The three places where a tensor's numbers can be:
//   persistent   a GPU buffer that lives until it is disposed (weights, optimizer state, a KV cache);
//   upload     an array on the host, copied to the GPU each time a program runs (a batch, a learning rate);
//   transient  a result that exists only while a program needs it, in a buffer that the memory plan assigns.

import { InputError } from "../errors.ts";
import type { Device } from "./device.ts";

export type HostArray = Float32Array | Uint32Array;

/** Storage is counted in 32-bit words: an f32, a u32, or several smaller numbers packed together. */
export const ELEMENT_BYTES = 4;
/** WebGPU can only bind a range that starts at a multiple of this many elements (256 bytes). */
export const ALIGNMENT = 64;

export interface Upload {
  readonly kind: "upload";
  data: HostArray;
}

export interface Transient {
  readonly kind: "transient";
  readonly size: number;
}

export type Storage = Persistent | Upload | Transient;

/** A range of a storage, in elements. */
export interface Region {
  readonly storage: Storage;
  readonly offset: number;
  readonly size: number;
}

/** All of a new transient storage. */
export function transient(size: number): Region {
  return { storage: { kind: "transient", size }, offset: 0, size };
}

export function overlap(a: Region, b: Region): boolean {
  return a.storage === b.storage && a.offset < b.offset + b.size && b.offset < a.offset + a.size;
}

/** The range `whole` is sharded across ranks. This rank owns the sub-range `own`, and stores it in `part`. */
export interface Shard {
  readonly whole: Region;
  readonly own: Region;
  readonly part: Persistent;
}

let ticks = 0;

/** A logical clock, which orders traced operations and writes to persistent storage. */
export function tick(): number {
  return ++ticks;
}

export function createStorageBuffer(device: Device, label: string, size: number): GPUBuffer {
  const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
  return device.createBuffer(label, size * ELEMENT_BYTES, usage);
}

/** The buffer is allocated on first use, filled with zeros. So a model can be traced and planned without any memory. */
export class Persistent {
  readonly kind = "persistent";
  /** Lazy initial values, by offset. Loading a weight deletes its initializer, which then never runs. */
  readonly initializers = new Map<number, () => HostArray>();
  readonly shards: Shard[] = [];
  changedAt = 0;
  #buffer: GPUBuffer | undefined;
  #disposed = false;
  readonly #disposedParts: Region[] = [];

  constructor(
    readonly device: Device,
    readonly label: string,
    public size: number,
    /** For a shard: the full storage, which has the initializers. */
    private readonly whole?: Persistent,
  ) {}

  /** A storage may grow until its buffer is allocated. */
  get canGrow(): boolean {
    return !this.#buffer && !this.#disposed;
  }

  /** Call inside `device.guard`. */
  get buffer(): GPUBuffer {
    this.checkLive(0, 0);
    this.#buffer ??= createStorageBuffer(this.device, this.label, this.size);
    return this.#buffer;
  }

  /** Fails if any of these elements were disposed. */
  checkLive(offset: number, size: number): void {
    const overlaps = (part: Region): boolean => part.offset < offset + size && offset < part.offset + part.size;
    if (!this.#disposed && !this.#disposedParts.some(overlaps)) return;
    throw new InputError(`A tensor (${this.label}) was used after it was disposed.`);
  }

  /** Runs the pending initializers. Call inside `device.guard`, before anything reads the buffer. */
  initialize(): void {
    while (this.initializeNext());
  }

  /** Runs one initializer. Returns false if none was pending. */
  initializeNext(): boolean {
    if (this.whole) return this.whole.initializeNext();
    for (const [offset, values] of this.initializers) {
      this.upload(offset, values());
      return this.initializers.delete(offset);
    }
    return false;
  }

  /** Whether `initialize` would block the host for long. */
  get isSlowToInitialize(): boolean {
    return this.whole?.isSlowToInitialize ?? (this.initializers.size > 0 && this.size > 2 ** 22);
  }

  shardAt(offset: number): Shard | undefined {
    return this.shards.find(({ whole }) => whole.offset <= offset && offset < whole.offset + whole.size);
  }

  /** In a sharded range, only the elements that this rank owns are written. Call inside `device.guard`. */
  upload(offset: number, data: HostArray): void {
    const { own, part } = this.shardAt(offset) ?? { own: { offset: 0, size: this.size }, part: this };
    const [start, end] = [Math.max(offset, own.offset), Math.min(offset + data.length, own.offset + own.size)];
    if (start < end) upload(this.device, part.buffer, start - own.offset, data.subarray(start - offset, end - offset));
  }

  /** Disposes of one of the tensors that share this buffer. */
  disposePart(part: Region): void {
    this.#disposedParts.push(part);
    this.initializers.delete(part.offset);
  }

  dispose(): void {
    if (this.#buffer) this.device.destroyBuffer(this.#buffer);
    for (const { part } of this.shards) part.dispose();
    this.#buffer = undefined;
    this.#disposed = true;
  }
}

/** Queues a copy of `data` into `buffer`. The array may be changed as soon as this returns. */
export function upload(device: Device, buffer: GPUBuffer, offset: number, data: HostArray): void {
  // Dawn crashes on a view of a SharedArrayBuffer.
  const isShared = Object.prototype.toString.call(data.buffer) === "[object SharedArrayBuffer]";
  const { buffer: bytes, byteOffset, byteLength } = isShared ? data.slice() : data;
  device.raw.queue.writeBuffer(buffer, offset * ELEMENT_BYTES, bytes as ArrayBuffer, byteOffset, byteLength);
}
