// The frames of an MP3 file. Each has a 4-byte header that gives its size and not its time, so a place in the recording
// is found by walking from one header to the next. That decodes nothing.

import { type AudioSource, id3Size, magicAt } from "./shared.ts";

/** In kbit/s. MPEG-2 and 2.5 add lower sample rates to MPEG-1's. */
const MPEG1_BITRATES = [0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320];
const MPEG2_BITRATES = [0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160];
const MPEG1_SAMPLE_RATES = [44100, 48000, 32000];
/** By the header's version: 2.5, reserved, 2 and 1. */
const RATE_DIVISORS = [4, 0, 2, 1];
const CHUNK_BYTES = 2 ** 18;
export const MAX_FRAME_BYTES = 1441;

export interface Mp3Header {
  readonly sampleRate: number;
  readonly channels: number;
  /** Per channel. */
  readonly samples: number;
  /** In bytes, with the header. */
  readonly size: number;
}

export interface Mp3Frame extends Mp3Header {
  readonly offset: number;
  readonly bytes: Uint8Array;
}

/** Undefined unless `bytes` start with the header of a Layer III frame. */
export function readMp3Header([sync, kind, rates, mode]: Uint8Array): Mp3Header | undefined {
  if (sync !== 0xff || (kind & 0xe6) !== 0xe2 || mode === undefined) return undefined;
  const divisor = RATE_DIVISORS[(kind >> 3) & 3];
  const [bitrates, samples] = divisor === 1 ? [MPEG1_BITRATES, 1152] : [MPEG2_BITRATES, 576];
  const [bitrate, sampleRate] = [bitrates[rates >> 4], MPEG1_SAMPLE_RATES[(rates >> 2) & 3] / divisor];
  if (!bitrate || !Number.isFinite(sampleRate)) return undefined;
  const size = Math.floor((125 * bitrate * samples) / sampleRate) + ((rates >> 1) & 1);
  return { sampleRate, channels: mode >> 6 === 3 ? 1 : 2, samples, size };
}

/** From a frame's start to the tags or the padding at the file's end. */
export async function* mp3Frames(source: AudioSource, offset: number, sampleRate: number): AsyncGenerator<Mp3Frame> {
  const { size } = source;
  let bytes: Uint8Array = new Uint8Array(0);
  while (offset < size) {
    if (bytes.length < Math.min(MAX_FRAME_BYTES, size - offset))
      bytes = await source.read(offset, Math.min(CHUNK_BYTES, size - offset));
    const header = readMp3Header(bytes);
    if (header?.sampleRate === sampleRate) {
      if (header.size > bytes.length) throw source.truncated("it ends inside a frame");
      yield { ...header, offset, bytes: bytes.subarray(0, header.size) };
      [offset, bytes] = [offset + header.size, bytes.subarray(header.size)];
      continue;
    }
    const text = magicAt(bytes);
    // Where files were joined, tags lie between frames.
    const tagSize = text.startsWith("ID3") ? id3Size(bytes) : text.startsWith("TAG") ? 128 : 0;
    if (tagSize > 0) [offset, bytes] = [offset + tagSize, bytes.subarray(tagSize)];
    else if (/^(APETAGEX|LYRICSBE)/.test(text) || (await isPadding(source, offset))) return;
    else
      throw source.damaged(header ? `its sample rate changes at byte ${offset}` : `it has no frame at byte ${offset}`);
  }
}

async function isPadding(source: AudioSource, offset: number): Promise<boolean> {
  const rest = source.size - offset;
  return rest <= CHUNK_BYTES && (await source.read(offset, rest)).every((byte) => byte === 0);
}
