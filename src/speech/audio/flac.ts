// FLAC (RFC 9639): blocks of metadata, then frames that each decode by themselves and say which sample they start at.
// So the last frame tells whether the file is whole, and a stretch is found by bisection. The libraries for it decode
// only from the start, and the well-kept one brings a parser under the LGPL.

import type { ByteSource } from "../../io/store.ts";
import { viewOf } from "../../io/words.ts";
import { decodeFrame, type Frame, type FrameHeader, readFrameHeader, type Stream } from "./flac-frame.ts";
import { checkBlockCount, cutShort, damaged, type HeaderReader, type Sound } from "./shared.ts";

/** Above the largest frame: 65,535 samples of 32 bits in each of 8 channels. */
const WIDEST_WINDOW = 2 ** 22;
const NARROWEST_WINDOW = 2 ** 14;
const CHUNK_BYTES = 2 ** 18;
/** By chance, a header with the right checksum appears about once in a hundred megabytes. */
const FALSE_HEADERS = 4;

interface FlacFile extends Stream {
  readonly source: ByteSource;
  /** Of the first frame. */
  readonly offset: number;
}

/** `start` is just after the four letters that open the file. */
export async function openFlac(source: ByteSource, header: HeaderReader, start: number): Promise<Sound> {
  const { name } = source;
  const info = viewOf(await header(start, 38));
  if ((info.getUint32(0) & 0x7fffffff) !== 34) throw damaged(name, "it does not open with its stream's description");
  let offset = start;
  for (let blocks = 1, isLast = false; !isLast; blocks++) {
    checkBlockCount(name, blocks);
    const word = viewOf(await header(offset, 4)).getUint32(0);
    isLast = word >>> 31 === 1;
    offset += 4 + (word & 0xffffff);
  }
  if (offset > source.size) throw cutShort(name, "it ends inside its header");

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
  // An encoder that writes to a pipe states no length. Then only a frame's remains show that the file was cut.
  if (stated === 0 && (await hasRemains(source, last?.end ?? offset))) throw cutShort(name, "it ends inside a frame");
  if (length < stated) throw cutShort(name, `it should hold ${stated} samples, and has ${length}`);
  if (stated > 0 && length > stated) throw damaged(name, `it should hold ${stated} samples, and has ${length}`);
  return soundOf(file, length);
}

/** A frame starts with a byte of ones, and a tag with a letter. */
async function hasRemains(source: ByteSource, end: number): Promise<boolean> {
  return end < source.size && (await source.read(end, 1))[0] === 0xff;
}

function soundOf(file: FlacFile, length: number): Sound {
  const { sampleRate, channels } = file;
  return { sampleRate, channels, length, fill: (samples, start) => fill(file, samples, start) };
}

type Place = Pick<FrameHeader, "first" | "count"> & { readonly offset: number; readonly end: number };

/** The first whole frame from an offset on, or the file's last. Tags may follow that. */
async function findFrame(file: FlacFile, from: number | "last"): Promise<Place | undefined> {
  const { source } = file;
  const room = source.size - (from === "last" ? file.offset : from);
  for (let window = NARROWEST_WINDOW; window <= WIDEST_WINDOW; window *= 4) {
    const size = Math.min(window, room);
    const base = from === "last" ? source.size - size : from;
    const bytes = await source.read(base, size);
    for (let i = 0, failures = 0; i < size && failures < FALSE_HEADERS; i++) {
      const at = from === "last" ? size - 1 - i : i;
      const header = bytes[at] === 0xff && readFrameHeader(bytes, at, file);
      if (!header) continue;
      const frame = decodeFrame(bytes, header, file);
      if (frame) return { first: header.first, count: header.count, offset: base + at, end: base + frame.end };
      failures++;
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

async function fill(file: FlacFile, samples: Float32Array, start: number): Promise<void> {
  const { source } = file;
  let { offset, first } = await seek(file, start);
  let bytes: Uint8Array = new Uint8Array(0);
  const next = (): Frame | undefined => {
    const header = readFrameHeader(bytes, 0, file);
    return header?.first === first ? decodeFrame(bytes, header, file) : undefined;
  };
  while (first < start + samples.length) {
    let frame = next();
    // A frame that fails may only reach past what has been read.
    for (let window = CHUNK_BYTES; !frame && window <= WIDEST_WINDOW; window *= 4) {
      bytes = await source.read(offset, Math.min(window, source.size - offset));
      frame = next();
    }
    if (!frame) throw damaged(source.name, `the frame at sample ${first} (byte ${offset}) does not decode`);
    const wanted = frame.mean.subarray(Math.max(0, start - first), start + samples.length - first);
    samples.set(wanted, Math.max(0, first - start));
    first += frame.mean.length;
    offset += frame.end;
    bytes = bytes.subarray(frame.end);
  }
}
