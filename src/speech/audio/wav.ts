// WAV: a list of chunks. "fmt " gives the sample format, and "data" holds the samples with their channels interleaved.
// The libraries for it need the whole file in memory, and mistake a truncated file for a short one.

import { latin1 } from "../../io/encodings.ts";
import type { ByteSource } from "../../io/store.ts";
import { viewOf } from "../../io/words.ts";
import type { AudioDecoder, HeaderReader } from "../../lazy/audio/shared.ts";
import { damaged, truncated, unsupported } from "./format.ts";

const [PCM, FLOAT, A_LAW, MU_LAW, EXTENSIBLE] = [1, 3, 6, 7, 0xfffe];
/** A program that writes to a pipe cannot go back to fill in the size. ffmpeg, sox and arecord leave these. */
const UNKNOWN_SIZES = [0xffffffff, 0x7fffffff, 0x80000000];
const SOX_SIZE = 0x7ffff000;
/** Float samples may exceed full scale, and some files store integers as floats. A larger value means damage. */
const LOUDEST = 2 ** 31;
const CHUNK_BYTES = 2 ** 20;

type SampleReader = (view: DataView, at: number) => number;

/** By format code, then by bytes per sample. A sample of 12 or 20 bits is left-aligned in its bytes. */
const SAMPLE_READERS: Record<number, Record<number, SampleReader | undefined> | undefined> = {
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

// A-law and mu-law, the telephone codecs of G.711, are 8-bit floats: a sign, three bits of exponent and four of fraction.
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
  /** Bytes per frame, which is one sample of every channel. WAV calls it the block align. */
  readonly stride: number;
  readonly readSample: SampleReader;
}

export async function openWav(source: ByteSource, header: HeaderReader): Promise<AudioDecoder> {
  const { name, size } = source;
  const isFinished = viewOf(await header(4, 4)).getUint32(0, true) + 8 === size;
  let format: Format | undefined;
  let data: { offset: number; bytes: number } | undefined;
  /** RF64 keeps the size of its data in a chunk of its own, in 64 bits. */
  let longSize = 0;
  for (let at = 12; !format || !data; ) {
    if (at >= size) throw truncated(name, `it has no "${format ? "data" : "fmt"}" chunk`);
    const chunk = await header(at, 8);
    const [id, offset] = [latin1(chunk.subarray(0, 4)), at + 8];
    let bytes = viewOf(chunk).getUint32(4, true);
    if (id === "ds64") longSize = Number(viewOf(await header(offset + 8, 8)).getBigUint64(0, true));
    else if (id === "fmt ") format = readFormat(name, await header(offset, Math.min(bytes, 40)));
    else if (id === "data") {
      const rest = size - offset;
      const isSox = bytes <= SOX_SIZE && bytes > SOX_SIZE - (format?.stride ?? 1);
      if (bytes === 0xffffffff && longSize > 0) bytes = longSize;
      else if (bytes === 0) bytes = isFinished && (await startsChunk(header, offset, rest)) ? 0 : rest;
      else if (bytes === 0xffffffff || (bytes > rest && (isSox || UNKNOWN_SIZES.includes(bytes)))) bytes = rest;
      if (bytes > rest) throw truncated(name, `it should hold ${bytes} bytes of audio, and has ${rest}`);
      data = { offset, bytes };
    }
    at = offset + bytes + (bytes % 2);
  }
  return decoderOf(source, format, data.offset, Math.floor(data.bytes / format.stride));
}

/** Tells an empty recording with tags after it from one whose size was never filled in. */
async function startsChunk(header: HeaderReader, offset: number, rest: number): Promise<boolean> {
  if (rest < 8) return false;
  const chunk = await header(offset, 8);
  return /^[\w ]{4}/.test(latin1(chunk)) && viewOf(chunk).getUint32(4, true) <= rest - 8;
}

function readFormat(name: string, chunk: Uint8Array): Format {
  const view = viewOf(chunk);
  const isExtensible = chunk.length >= 2 && view.getUint16(0, true) === EXTENSIBLE;
  if (chunk.length < (isExtensible ? 26 : 16)) throw damaged(name, 'its "fmt" chunk is too short');
  const [code, channels, stride, bits] = [isExtensible ? 24 : 0, 2, 12, 14].map((at) => view.getUint16(at, true));
  if (!SAMPLE_READERS[code]) throw unsupported(name, `a compressed WAV (format ${code})`);
  const readSample = SAMPLE_READERS[code][stride / channels];
  if (!readSample || Math.ceil(bits / 8) !== stride / channels)
    throw damaged(name, `it claims ${channels} channels of ${bits} bits in ${stride} bytes`);
  return { sampleRate: view.getUint32(4, true), channels, stride, readSample };
}

function decoderOf(source: ByteSource, format: Format, offset: number, length: number): AudioDecoder {
  const { sampleRate, channels, stride, readSample } = format;
  const [width, step] = [stride / channels, Math.ceil(CHUNK_BYTES / stride)];
  async function decode(samples: Float32Array, start: number): Promise<void> {
    for (let done = 0; done < samples.length; done += step) {
      const end = Math.min(done + step, samples.length);
      const view = viewOf(await source.read(offset + (start + done) * stride, (end - done) * stride));
      for (let i = done, at = 0; i < end; i++) {
        let sum = 0;
        for (let channel = 0; channel < channels; channel++, at += width) sum += readSample(view, at);
        samples[i] = sum / channels;
        if (!(Math.abs(samples[i]) <= LOUDEST)) throw damaged(source.name, `sample ${start + i} is ${samples[i]}`);
      }
    }
  }
  return { sampleRate, channels, length, decode };
}

/** Mono 16-bit PCM. Samples beyond full scale are clipped. */
export function writeWav(samples: Float32Array, sampleRate: number): Uint8Array {
  const bytes = new Uint8Array(44 + 2 * samples.length);
  const view = viewOf(bytes);
  bytes.set(new TextEncoder().encode("RIFF....WAVEfmt ....................data"));
  view.setUint32(4, bytes.length - 8, true);
  view.setUint32(16, 16, true); // Size of the "fmt " chunk
  view.setUint16(20, PCM, true);
  view.setUint16(22, 1, true); // Channels
  view.setUint32(24, sampleRate, true);
  view.setUint32(28, 2 * sampleRate, true); // Bytes per second
  view.setUint16(32, 2, true); // Bytes per frame
  view.setUint16(34, 16, true); // Bits per sample
  view.setUint32(40, 2 * samples.length, true);
  for (let i = 0; i < samples.length; i++)
    view.setInt16(44 + 2 * i, Math.max(-32768, Math.min(32767, Math.round(samples[i] * 32768))), true);
  return bytes;
}
