// From a sound file to its samples. The content tells the format. Opening reads only headers, and any stretch can be
// read by itself, so a clip may be a few seconds of a recording that lasts hours.

import { InputError } from "../../errors.ts";
import { latin1 } from "../../io/encodings.ts";
import { type ByteSource, checkRange } from "../../io/store.ts";
import { MAX_CLIP_SAMPLES, MAX_SAMPLE_RATE } from "../../limits.ts";
import { openFlac } from "./flac.ts";
import { type Audio, checkBlockCount, cutShort, damaged, type Sound, unsupported } from "./shared.ts";
import { openWav } from "./wav.ts";

export { writeWav } from "./wav.ts";
export type { Audio };

/** Most headers fit in this, and so take one read. */
const HEAD_BYTES = 4096;

/** Formats that ffmpeg converts, by their first bytes. */
const UNREAD: [RegExp, string][] = [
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
  const sound = await openSound(source);
  const { sampleRate, channels, length } = sound;
  if (sampleRate < 1 || sampleRate > MAX_SAMPLE_RATE)
    throw damaged(name, `its sample rate is ${sampleRate}, and must be from 1 to ${MAX_SAMPLE_RATE}`);
  return {
    name,
    sampleRate,
    channels,
    length,
    async read(start = 0, count = length - start) {
      checkRange(name, start, count, length);
      checkClipLength(name, count);
      const samples = new Float32Array(count);
      if (count > 0) await sound.fill(samples, start);
      return samples;
    },
  };
}

export function checkClipLength(name: string, samples: number): void {
  if (samples > MAX_CLIP_SAMPLES)
    throw new InputError(`${name} is too long: a clip may have at most ${MAX_CLIP_SAMPLES} samples. Cut it up.`);
}

async function openSound(source: ByteSource): Promise<Sound> {
  const { name, size } = source;
  if (size === 0) throw new InputError(`${name} is empty.`);
  const head = await source.read(0, Math.min(HEAD_BYTES, size));
  const header = async (offset: number, length: number): Promise<Uint8Array> => {
    if (offset + length > size) throw cutShort(name, "it ends inside its header");
    return offset + length <= head.length ? head.subarray(offset, offset + length) : source.read(offset, length);
  };
  if (/^(RIFF|RF64|BW64).{4}WAVE/s.test(latin1(head.subarray(0, 12)))) return openWav(source, header);

  let start = 0;
  for (let tags = 1; latin1(await header(start, 3)) === "ID3"; tags++) {
    checkBlockCount(name, tags);
    const tag = await header(start, 10);
    const footer = tag[5] & 0x10 ? 10 : 0;
    start += 10 + tag.subarray(6).reduce((sum, byte) => sum * 128 + (byte & 127), 0) + footer;
  }
  const magic = latin1(await header(start, Math.min(32, size - start)));
  if (magic.startsWith("fLaC")) return openFlac(source, header, start + 4);
  if (magic.startsWith("version https://git-lfs"))
    throw new InputError(`${name} is a Git LFS pointer, not the sound. Fetch that with: git lfs pull`);
  const format = UNREAD.find(([pattern]) => pattern.test(magic))?.[1];
  throw unsupported(name, format ?? (start > 0 ? "MP3" : "not a sound file of a known kind"));
}
