// Opens an audio file, whose first bytes tell its format. Opening reads only headers, and any segment can be decoded
// on its own, so an utterance may be a few seconds of a recording that lasts hours.

import { InputError } from "../../errors.ts";
import { latin1 } from "../../io/encodings.ts";
import { type ByteSource, checkRange } from "../../io/store.ts";
import { type AudioDecoder, id3Size } from "../../lazy/audio/shared.ts";
import { loadFlacReader, loadMp3Reader, loadOggReader, loadOpusDecoder, loadVorbisDecoder } from "../../lazy/index.ts";
import { MAX_CLIP_SAMPLES } from "../../limits.ts";
import { audioSource, damaged, truncated, unsupported } from "./format.ts";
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

  // ID3 tags may come first, and some are followed by zeros.
  let start = 0;
  while (latin1(await header(start, 3)) === "ID3") {
    start += id3Size(await header(start, 10));
    const next = await header(start, Math.max(1, Math.min(HEAD_BYTES, size - start)));
    start += Math.max(0, next.findIndex(Boolean));
  }
  const magic = latin1(await header(start, Math.min(32, size - start)));
  if (magic.startsWith("fLaC")) return (await loadFlacReader()).openFlac(audioSource(source), header, start + 4);
  if (magic.startsWith("OggS") && start === 0)
    return (await loadOggReader()).openOgg(audioSource(source), { loadOpusDecoder, loadVorbisDecoder });
  if (magic.startsWith("version https://git-lfs"))
    throw new InputError(`${name} is a Git LFS pointer, not the audio. Fetch that with: git lfs pull`);
  const format = OTHER_FORMATS.find(([pattern]) => pattern.test(magic))?.[1];
  if (!format && /^\xff[\xe2-\xff]/.test(magic))
    return (await loadMp3Reader()).openMp3(audioSource(source), header, start);
  throw unsupported(name, format ?? "not an audio file of a known kind");
}
