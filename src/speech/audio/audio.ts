// Opens an audio file, whose first bytes tell its format. Opening reads only headers, and any segment can be decoded
// on its own, so an utterance may be a few seconds of a recording that lasts hours.

import { InputError } from "../../errors.ts";
import { latin1 } from "../../io/encodings.ts";
import { type ByteSource, checkRange } from "../../io/store.ts";
import { MAX_CLIP_SAMPLES } from "../../limits.ts";
import { openFlac } from "./flac.ts";
import { type AudioDecoder, damaged, truncated, unsupported } from "./format.ts";
import { openWav } from "./wav.ts";

export { writeWav } from "./wav.ts";

export interface Audio extends Omit<AudioDecoder, "decode"> {
  readonly name: string;
  /** The waveform, downmixed to mono, where full scale is 1. Default: the whole file. */
  read(start?: number, count?: number): Promise<Float32Array>;
}

/** Most headers fit in this, and so take one read. */
const HEAD_BYTES = 4096;
/** The highest that FLAC can state. A WAV header with more is damaged. */
const HIGHEST_SAMPLE_RATE = 2 ** 20;

/** Other formats by their first bytes, so that the error can name them. */
const OTHER_FORMATS: [RegExp, string][] = [
  [/^\xff[\xf0\xf1\xf8\xf9]/, "AAC"],
  [/^\xff[\xe2-\xff]/, "MP3"],
  [/^OggS/, "Ogg (Vorbis or Opus)"],
  [/^.{4}ftyp/s, "M4A or MP4"],
  [/^\cZE\xdf\xa3/, "WebM or Matroska"],
  [/^NIST_1A/, "NIST SPHERE"],
  [/^FORM.{4}AIF/s, "AIFF"],
  [/^RIFX/, "a big-endian WAV"],
  [/^riff/, "Wave64"],
  [/^caff/, "CAF"],
  [/^\.snd/, "Sun AU"],
  [/^#!AMR/, "AMR"],
  [/^0&\xb2u/, "WMA"],
];

export async function openAudio(source: ByteSource): Promise<Audio> {
  const { name } = source;
  const { decode, ...format } = await openDecoder(source);
  const { sampleRate, length } = format;
  if (sampleRate < 1 || sampleRate > HIGHEST_SAMPLE_RATE) throw damaged(name, `its sample rate is ${sampleRate}`);
  return {
    name,
    ...format,
    async read(start = 0, count = length - start) {
      checkRange(name, start, count, length);
      checkClipLength(name, count);
      const samples = new Float32Array(count);
      if (count > 0) await decode(samples, start);
      return samples;
    },
  };
}

export function checkClipLength(name: string, samples: number): void {
  if (samples > MAX_CLIP_SAMPLES)
    throw new InputError(`${name} is too long: a clip may have at most ${MAX_CLIP_SAMPLES} samples. Split it.`);
}

async function openDecoder(source: ByteSource): Promise<AudioDecoder> {
  const { name, size } = source;
  if (size === 0) throw new InputError(`${name} is empty.`);
  const head = await source.read(0, Math.min(HEAD_BYTES, size));
  const header = async (offset: number, length: number): Promise<Uint8Array> => {
    if (offset + length > size) throw truncated(name, "it ends inside its header");
    return offset + length <= head.length ? head.subarray(offset, offset + length) : source.read(offset, length);
  };
  if (/^(RIFF|RF64|BW64).{4}WAVE/s.test(latin1(head.subarray(0, 12)))) return openWav(source, header);

  // ID3 tags may come first. Each states its size in four bytes of seven bits.
  let start = 0;
  while (latin1(await header(start, 3)) === "ID3") {
    const tag = await header(start, 10);
    const footer = tag[5] & 0x10 ? 10 : 0;
    start += 10 + tag.subarray(6).reduce((sum, byte) => sum * 128 + (byte & 127), 0) + footer;
  }
  const magic = latin1(await header(start, Math.min(32, size - start)));
  if (magic.startsWith("fLaC")) return openFlac(source, header, start + 4);
  if (magic.startsWith("version https://git-lfs"))
    throw new InputError(`${name} is a Git LFS pointer, not the audio. Fetch that with: git lfs pull`);
  const format = OTHER_FORMATS.find(([pattern]) => pattern.test(magic))?.[1];
  throw unsupported(name, format ?? (start > 0 ? "MP3" : "not an audio file of a known kind"));
}
