// MP3, Vorbis and Opus against libsndfile, with which NeMo and librosa read them: the same length, and the same samples.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { bytesSource } from "../../src/io/store.ts";
import { readMp3Header } from "../../src/lazy/audio/mp3-frames.ts";
import { openAudio } from "../../src/speech/audio/audio.ts";
import { largestError } from "../support/audio.ts";
import { editOggPages } from "../support/ogg.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { oracle } from "./oracle.ts";

const ask = oracle("lossy_oracle.py");
const MP3 = "MPEG_LAYER_III";
/** minimp3 rounds to 16 bits. Builds of libopus differ in their arithmetic. */
const TOLERANCES: Record<string, number> = { [MP3]: 2 ** -14, VORBIS: 1e-6, OPUS: 2e-4 };

async function written(subtype: string, rate: number, channels: number, seconds: number, options = {}) {
  const path = join(temporaryFolder(), "sound");
  await ask("write", path, subtype, rate, channels, seconds, options);
  return path;
}

async function expectSame(path: string, subtype: string) {
  const { sampleRate, samples } = await ask<{ sampleRate: number; samples: string }>("read", path);
  const theirs = new Float32Array(new Uint8Array(Buffer.from(samples, "base64")).buffer);
  const audio = await openAudio(bytesSource(path, readFileSync(path)));
  expect(audio).toMatchObject({ sampleRate, length: theirs.length });
  expect(largestError(await audio.read(), theirs)).toBeLessThan(TOLERANCES[subtype]);
  for (const share of [0.99, 0.7, 0.45, 0.001]) {
    const start = Math.floor(share * theirs.length);
    const segment = theirs.subarray(start, start + 3000);
    expect(largestError(await audio.read(start, segment.length), segment)).toBeLessThan(TOLERANCES[subtype]);
  }
}

test.each([
  [MP3, 48000, 1, 6, {}],
  [MP3, 32000, 1, 6, { bitrate_mode: "CONSTANT", compression_level: 0.9 }],
  [MP3, 44100, 2, 4, { bitrate_mode: "CONSTANT", compression_level: 0.5 }],
  [MP3, 22050, 2, 6, { bitrate_mode: "AVERAGE", compression_level: 0.8 }],
  [MP3, 8000, 1, 20, {}],
  [MP3, 16000, 1, 0.01, {}],
  ["VORBIS", 16000, 1, 8, {}],
  ["VORBIS", 44100, 2, 4, {}],
  ["VORBIS", 22050, 6, 1, {}],
  ["VORBIS", 16000, 1, 0.01, {}],
  ["OPUS", 48000, 2, 4, {}],
  ["OPUS", 16000, 1, 8, {}],
  ["OPUS", 16000, 1, 8, { compression_level: 0.97 }],
  ["OPUS", 24000, 6, 1, {}],
  ["OPUS", 8000, 1, 0.01, {}],
])("%s at %i Hz with %i channels, for %f s, with %j", async (...format) => {
  await expectSame(await written(...format), format[0]);
});

test("an MP3 without a Xing header is not trimmed, and one without LAME's extension only by the decoder's delay", async () => {
  const path = await written(MP3, 48000, 1, 2, { bitrate_mode: "CONSTANT", compression_level: 0.9 });
  const bytes = readFileSync(path);
  const size = readMp3Header(bytes)?.size;
  writeFileSync(path, bytes.subarray(size));
  await expectSame(path, MP3);
  writeFileSync(path, bytes.fill(0, bytes.indexOf("LAME"), size));
  await expectSame(path, MP3);
});

test.each(["VORBIS", "OPUS"])("%s that was cut from a longer stream starts at its first sample", async (subtype) => {
  const path = await written(subtype, 16000, 1, 5);
  const later = editOggPages(readFileSync(path), (page) => {
    const granule = page.readBigInt64LE(6);
    if (granule > 0) page.writeBigInt64LE(granule + 480_000n, 6);
  });
  writeFileSync(path, later);
  await expectSame(path, subtype);
});

test("Opus's output gain is applied", async () => {
  const path = await written("OPUS", 16000, 1, 1);
  const quieter = editOggPages(readFileSync(path), (page) => {
    if (page.includes("OpusHead")) page.writeInt16LE(-6 * 256, page.indexOf("OpusHead") + 16);
  });
  writeFileSync(path, quieter);
  await expectSame(path, "OPUS");
});
