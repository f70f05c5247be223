// WAV: a list of chunks, of which "fmt " says how a sample is spelt and "data" holds the samples, channel by channel
// for each instant. The libraries for it want the whole file in memory, and take a truncated one for a short one.

import { latin1 } from "../../io/encodings.ts";
import type { ByteSource } from "../../io/store.ts";
import { viewOf } from "../../io/words.ts";
import { checkBlockCount, cutShort, damaged, type HeaderReader, type Sound, unsupported } from "./shared.ts";

const [PCM, FLOAT, A_LAW, MU_LAW, EXTENSIBLE] = [1, 3, 6, 7, 0xfffe];
/** A program that writes to a pipe cannot go back to fill in the size. ffmpeg, sox and arecord leave these. */
const UNKNOWN_SIZES = [0xffffffff, 0x7fffffff, 0x80000000];
const SOX_SIZE = 0x7ffff000;
/** Floats may pass full scale, and some files hold integers as floats. Beyond that, they are no sound. */
const LOUDEST = 2 ** 31;
const CHUNK_BYTES = 2 ** 20;

type Decode = (view: DataView, at: number) => number;

/** By format, then by the bytes in a sample. A sample with fewer bits lies in the high ones. */
const DECODERS: Record<number, Record<number, Decode | undefined> | undefined> = {
  [PCM]: {
    1: (view, at) => (view.getUint8(at) - 128) / 2 ** 7,
    2: (view, at) => view.getInt16(at, true) / 2 ** 15,
    3: (view, at) => (view.getInt16(at + 1, true) * 256 + view.getUint8(at)) / 2 ** 23,
    4: (view, at) => view.getInt32(at, true) / 2 ** 31,
  },
  [FLOAT]: { 4: (view, at) => view.getFloat32(at, true), 8: (view, at) => view.getFloat64(at, true) },
  [A_LAW]: { 1: (view, at) => aLaw(view.getUint8(at) ^ 0x55) / 2 ** 15 },
  [MU_LAW]: { 1: (view, at) => muLaw(view.getUint8(at) ^ 0xff) / 2 ** 15 },
};

// The telephone's two codes (G.711) are tiny floats: a sign, three bits of exponent and four of fraction.
function aLaw(code: number): number {
  const [exponent, fraction] = [(code >> 4) & 7, ((code & 15) << 4) + 8];
  return (code & 128 ? 1 : -1) * (exponent === 0 ? fraction : (fraction + 256) << (exponent - 1));
}

function muLaw(code: number): number {
  return (code & 128 ? -1 : 1) * (((((code & 15) << 3) + 132) << ((code >> 4) & 7)) - 132);
}

interface Format {
  readonly sampleRate: number;
  readonly channels: number;
  /** Bytes for one instant of all channels. */
  readonly stride: number;
  readonly decode: Decode;
}

export async function openWav(source: ByteSource, header: HeaderReader): Promise<Sound> {
  const { name, size } = source;
  const isFinished = viewOf(await header(4, 4)).getUint32(0, true) + 8 === size;
  let format: Format | undefined;
  let data: { offset: number; bytes: number } | undefined;
  /** RF64 keeps the size of its data in a chunk of its own, in 64 bits. */
  let longSize = 0;
  for (let at = 12, chunks = 1; !format || !data; chunks++) {
    checkBlockCount(name, chunks);
    if (at >= size) throw cutShort(name, `it has no "${format ? "data" : "fmt"}" chunk`);
    const chunk = await header(at, 8);
    const [id, offset] = [latin1(chunk.subarray(0, 4)), at + 8];
    let bytes = viewOf(chunk).getUint32(4, true);
    if (id === "ds64") longSize = Number(viewOf(await header(offset + 8, 8)).getBigUint64(0, true));
    else if (id === "fmt ") format = readFormat(name, await header(offset, Math.min(bytes, 40)));
    else if (id === "data") {
      const rest = size - offset;
      const isSox = bytes <= SOX_SIZE && bytes > SOX_SIZE - (format?.stride ?? 1);
      if (bytes === 0xffffffff && longSize > 0) bytes = longSize;
      else if (bytes === 0) bytes = isFinished && (await opensChunk(header, offset, rest)) ? 0 : rest;
      else if (bytes === 0xffffffff || (bytes > rest && (isSox || UNKNOWN_SIZES.includes(bytes)))) bytes = rest;
      if (bytes > rest) throw cutShort(name, `it should hold ${bytes} bytes of sound, and has ${rest}`);
      data = { offset, bytes };
    }
    at = offset + bytes + (bytes % 2);
  }
  return soundOf(source, format, data.offset, Math.floor(data.bytes / format.stride));
}

/** Tells an empty recording with tags after it from one whose size was never filled in. */
async function opensChunk(header: HeaderReader, offset: number, rest: number): Promise<boolean> {
  if (rest < 8) return false;
  const chunk = await header(offset, 8);
  return /^[\w ]{4}/.test(latin1(chunk)) && viewOf(chunk).getUint32(4, true) <= rest - 8;
}

function readFormat(name: string, chunk: Uint8Array): Format {
  const view = viewOf(chunk);
  const isExtensible = chunk.length >= 2 && view.getUint16(0, true) === EXTENSIBLE;
  if (chunk.length < (isExtensible ? 26 : 16)) throw damaged(name, 'its "fmt" chunk is too short');
  const [code, channels, stride, bits] = [isExtensible ? 24 : 0, 2, 12, 14].map((at) => view.getUint16(at, true));
  if (!DECODERS[code]) throw unsupported(name, `a compressed WAV (format ${code})`);
  const decode = DECODERS[code][stride / channels];
  if (!decode || Math.ceil(bits / 8) !== stride / channels)
    throw damaged(name, `it claims ${channels} channels of ${bits} bits in ${stride} bytes`);
  return { sampleRate: view.getUint32(4, true), channels, stride, decode };
}

function soundOf(source: ByteSource, format: Format, offset: number, length: number): Sound {
  const { sampleRate, channels, stride } = format;
  async function fill(samples: Float32Array, start: number): Promise<void> {
    const step = Math.ceil(CHUNK_BYTES / stride);
    for (let done = 0; done < samples.length; done += step) {
      const part = samples.subarray(done, done + step);
      mix(viewOf(await source.read(offset + (start + done) * stride, part.length * stride)), format, part);
      for (let i = 0; i < part.length; i++)
        if (!(Math.abs(part[i]) <= LOUDEST)) throw damaged(source.name, `sample ${start + done + i} is ${part[i]}`);
    }
  }
  return { sampleRate, channels, length, fill };
}

function mix(view: DataView, { channels, stride, decode }: Format, samples: Float32Array): void {
  const width = stride / channels;
  for (let i = 0, at = 0; i < samples.length; i++) {
    let sum = 0;
    for (let channel = 0; channel < channels; channel++, at += width) sum += decode(view, at);
    samples[i] = sum / channels;
  }
}

/** One channel of 16 bits. What passes full scale is clipped. */
export function writeWav(samples: Float32Array, sampleRate: number): Uint8Array {
  const bytes = new Uint8Array(44 + 2 * samples.length);
  const view = viewOf(bytes);
  bytes.set(new TextEncoder().encode("RIFF....WAVEfmt ....................data"));
  view.setUint32(4, bytes.length - 8, true);
  view.setUint32(16, 16, true); // The format's size
  view.setUint16(20, PCM, true);
  view.setUint16(22, 1, true); // Channels
  view.setUint32(24, sampleRate, true);
  view.setUint32(28, 2 * sampleRate, true); // Bytes a second
  view.setUint16(32, 2, true); // Bytes an instant
  view.setUint16(34, 16, true); // Bits a sample
  view.setUint32(40, 2 * samples.length, true);
  for (let i = 0; i < samples.length; i++)
    view.setInt16(44 + 2 * i, Math.max(-32768, Math.min(32767, Math.round(samples[i] * 32768))), true);
  return bytes;
}
