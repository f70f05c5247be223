// FLAC (RFC 9639): metadata blocks, then frames that each decode on their own and state their first sample. So the
// last frame tells whether the file is complete, and a segment is found by binary search.
//
// The library for it, @wasm-audio-decoders/flac, cannot seek, ends silently at a damaged frame, and bundles a parser
// under the LGPL.

import { decodeFrame, type Frame, type FrameHeader, readFrameHeader, type Stream } from "./flac-frame.ts";
import { type AudioDecoder, type AudioSource, type HeaderReader, place, viewOf } from "./shared.ts";

/** A frame does not state its size, so it is read through a growing window. The largest holds any frame. */
const WIDEST_WINDOW = 2 ** 22;
const NARROWEST_WINDOW = 2 ** 14;
const CHUNK_BYTES = 2 ** 18;

interface FlacFile extends Stream {
  readonly source: AudioSource;
  /** Of the first frame. */
  readonly offset: number;
}

/** `start` is just after the "fLaC" marker. */
export async function openFlac(source: AudioSource, header: HeaderReader, start: number): Promise<AudioDecoder> {
  const info = viewOf(await header(start, 38));
  if ((info.getUint32(0) & 0x7fffffff) !== 34) throw source.damaged("it does not start with a STREAMINFO block");
  let offset = start;
  for (let isLast = false; !isLast; ) {
    const word = viewOf(await header(offset, 4)).getUint32(0);
    isLast = word >>> 31 === 1;
    offset += 4 + (word & 0xffffff);
  }
  if (offset > source.size) throw source.truncated("it ends inside its header");

  const packed = info.getUint32(14);
  const file: FlacFile = {
    source,
    offset,
    blockSize: info.getUint16(6),
    sampleRate: packed >>> 12,
    channels: ((packed >> 9) & 7) + 1,
    bits: ((packed >> 4) & 31) + 1,
  };
  const stated = (packed & 15) * 2 ** 32 + info.getUint32(18);
  const last = await findFrame(file, "last");
  const length = last ? last.first + last.count : 0;
  // An encoder that writes to a pipe states no length. Truncation then shows as a sync byte after the last whole frame.
  const end = last?.end ?? offset;
  if (stated === 0 && end < source.size && (await source.read(end, 1))[0] === 0xff)
    throw source.truncated("it ends inside a frame");
  if (length < stated) throw source.truncated(`it should hold ${stated} samples, and has ${length}`);
  if (stated > 0 && length > stated) throw source.damaged(`it should hold ${stated} samples, and has ${length}`);
  const { sampleRate, channels } = file;
  return { sampleRate, channels, length, decode: (samples, start) => decode(file, samples, start) };
}

type FrameLocation = Pick<FrameHeader, "first" | "count"> & { readonly offset: number; readonly end: number };

/** The first valid frame at or after a byte offset, or the file's last frame, which tags may follow. */
async function findFrame(file: FlacFile, from: number | "last"): Promise<FrameLocation | undefined> {
  const { source } = file;
  const room = source.size - (from === "last" ? file.offset : from);
  for (let window = NARROWEST_WINDOW; window <= WIDEST_WINDOW; window *= 4) {
    const size = Math.min(window, room);
    const base = from === "last" ? source.size - size : from;
    const bytes = await source.read(base, size);
    for (let i = 0; i < size; i++) {
      const at = from === "last" ? size - 1 - i : i;
      const header = bytes[at] === 0xff && readFrameHeader(bytes, at, file);
      if (!header) continue;
      const frame = decodeFrame(bytes, header, file);
      if (frame) return { first: header.first, count: header.count, offset: base + at, end: base + frame.end };
    }
    if (size === room) break;
  }
  return undefined;
}

/** A frame that starts at the sample, or not far before it. */
async function seek(file: FlacFile, sample: number): Promise<{ offset: number; first: number }> {
  let low = { offset: file.offset, first: 0 };
  for (let high = file.source.size; low.first < sample && high - low.offset > 2 * NARROWEST_WINDOW; ) {
    const middle = Math.floor((low.offset + high) / 2);
    const found = await findFrame(file, middle);
    if (found && found.first <= sample) low = found;
    else high = middle;
  }
  return low;
}

async function decode(file: FlacFile, samples: Float32Array, start: number): Promise<void> {
  const { source } = file;
  let { offset, first } = await seek(file, start);
  let bytes: Uint8Array = new Uint8Array(0);
  const next = (): Frame | undefined => {
    const header = readFrameHeader(bytes, 0, file);
    return header?.first === first ? decodeFrame(bytes, header, file) : undefined;
  };
  while (first < start + samples.length) {
    let frame = next();
    // A frame that fails to decode may just extend past the bytes read so far.
    for (let window = CHUNK_BYTES; !frame && window <= WIDEST_WINDOW; window *= 4) {
      bytes = await source.read(offset, Math.min(window, source.size - offset));
      frame = next();
    }
    if (!frame) throw source.damaged(`the frame at sample ${first} (byte ${offset}) does not decode`);
    place(samples, frame.mean, first - start);
    first += frame.mean.length;
    offset += frame.end;
    bytes = bytes.subarray(frame.end);
  }
}
