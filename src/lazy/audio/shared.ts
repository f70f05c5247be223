// What the readers of compressed audio share. Each is a self-contained module, so it is handed its errors with its file.

/** An opened audio file of one format. */
export interface AudioDecoder {
  readonly sampleRate: number;
  readonly channels: number;
  /** Samples per channel. */
  readonly length: number;
  /** Fills `samples` with the mean of the channels, from sample `start` on. The caller has checked the range. */
  decode(samples: Float32Array, start: number): Promise<void>;
}

/** A file's bytes, and errors that name it. */
export interface AudioSource {
  readonly size: number;
  read(offset: number, length: number): Promise<Uint8Array>;
  damaged(why: string): Error;
  truncated(why: string): Error;
  unsupported(what: string): Error;
  /** Throws where WebAssembly is not allowed. */
  checkWebAssembly(): void;
}

/** Reads part of a header. A range past the end of the file is an InputError. */
export type HeaderReader = (offset: number, length: number) => Promise<Uint8Array>;

export function viewOf(bytes: Uint8Array): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** The 8 bytes from `at` on, as text. */
export function magicAt(bytes: Uint8Array, at = 0): string {
  return String.fromCharCode(...bytes.subarray(at, at + 8));
}

/** An ID3v2 tag states its size in four bytes of seven bits. */
export function id3Size(tag: Uint8Array): number {
  const footer = tag[5] & 0x10 ? 10 : 0;
  return 10 + tag.subarray(6, 10).reduce((sum, byte) => sum * 128 + (byte & 127), 0) + footer;
}

/** Copies what fits of a block that starts at `at`, which may be negative. */
export function place(samples: Float32Array, block: Float32Array | Float64Array, at: number): void {
  if (at < samples.length) samples.set(block.subarray(Math.max(0, -at), samples.length - at), Math.max(0, at));
}
