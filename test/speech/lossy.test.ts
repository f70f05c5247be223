// MP3 and Ogg files as they are found, whole and damaged. test/parity/lossy.test.ts compares their samples.

import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { InputError } from "../../src/errors.ts";
import { bytesSource } from "../../src/io/store.ts";
import { readMp3Header } from "../../src/lazy/audio/mp3-frames.ts";
import { openAudio } from "../../src/speech/audio/audio.ts";
import { largestError } from "../support/audio.ts";
import { SOUNDS, TONE } from "../support/compressed-media.ts";
import { editOggPages } from "../support/ogg.ts";

const join = (...parts: (Uint8Array | string)[]) =>
  Buffer.concat(parts.map((part) => (typeof part === "string" ? Buffer.from(part, "latin1") : part)));
const open = (bytes: Uint8Array) => openAudio(bytesSource("clip", bytes));
const read = async (bytes: Uint8Array) => (await open(bytes)).read();

const { mp3, vorbis, opus } = SOUNDS;
const ID3V1 = "TAG".padEnd(128);
const ID3V2 = "ID3\x03\0\0\0\0\0\x02..";
const XING_BYTES = readMp3Header(mp3)?.size ?? 0;
const PLAIN_MP3 = mp3.subarray(XING_BYTES);

test.each(Object.entries(SOUNDS))("%s gives the encoder's input, with no delay or padding", async (_, bytes) => {
  const audio = await open(bytes);
  expect(audio).toMatchObject({ sampleRate: 8000, channels: 1, length: TONE.length });
  // A shift by one sample would give 0.17.
  expect(largestError(await audio.read(800, 1000), TONE.subarray(800, 1800))).toBeLessThan(0.1);
});

test("a duration needs no decoder, and a policy against WebAssembly is named", async () => {
  vi.stubGlobal("WebAssembly", {});
  onTestFinished(() => void vi.unstubAllGlobals());
  for (const bytes of [mp3, PLAIN_MP3, vorbis, opus]) {
    const audio = await open(bytes);
    await expect(audio.read()).rejects.toThrow(/^clip is decoded with WebAssembly.*'wasm-unsafe-eval'/);
  }
});

test("tags and padding change nothing", async () => {
  for (const bytes of [mp3, PLAIN_MP3]) {
    const plain = await read(bytes);
    for (const tail of [ID3V1, "APETAGEX...", "\0\0\0"])
      expect(await read(join(ID3V2, "\0\0", bytes, tail))).toEqual(plain);
  }
  expect(await read(join(vorbis, ID3V1))).toEqual(await read(vorbis));
});

test("joined MP3 files are read to the end", async () => {
  const samples = await read(join(mp3, ID3V1, ID3V2, mp3));
  expect(samples.length).toBeGreaterThan(2 * TONE.length);
  expect(Math.max(...samples.subarray(-2000))).toBeGreaterThan(0.4);
});

test("an Ogg file whose last page is not marked is read, and chained files are refused", async () => {
  const unmarked = editOggPages(opus, (page) => page.writeUInt8(page[5] & ~4, 5));
  expect(await read(unmarked)).toEqual(await read(opus));
  await expect(open(join(opus, vorbis))).rejects.toThrow("clip is an Ogg file of several streams.");
  await expect(read(join(opus, opus))).rejects.toThrow("clip is an Ogg file of several streams.");
  const speex = editOggPages(opus, (page) => page.includes("OpusHead") && page.write("Speex   ", 28));
  await expect(open(speex)).rejects.toThrow("clip is an Ogg file that holds neither Vorbis nor Opus.");
});

test("a truncated file is named when it is opened", async () => {
  for (const bytes of [mp3, PLAIN_MP3, vorbis, opus]) {
    for (const end of [5, 40, -20, -1]) await expect(open(bytes.subarray(0, end))).rejects.toThrow("clip is cut short");
  }
  await expect(open(mp3.subarray(0, XING_BYTES))).rejects.toThrow(/clip is cut short: it should hold \d+ frames/);
});

test("damage is named", async () => {
  const second = XING_BYTES + (readMp3Header(PLAIN_MP3)?.size ?? 0);
  await expect(read(mp3.with(second, 0))).rejects.toThrow(`clip is damaged: it has no frame at byte ${second}`);
  await expect(read(mp3.slice().fill(255, second + 5, second + 13))).rejects.toThrow(
    `clip is damaged: the frame at byte ${second} does not decode`,
  );
  await expect(read(vorbis.with(200, ~vorbis[200]))).rejects.toThrow("clip is damaged: the page at byte 58 fails");
});

test("any damage gives finite samples or an InputError, even behind a right checksum", async () => {
  const logged = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => logged.mockRestore());
  const damage = fc.tuple(fc.constantFrom(mp3, vorbis, opus), fc.nat(), fc.nat(255));
  const property = fc.asyncProperty(damage, async ([bytes, at, byte]) => {
    const inBody = (page: Buffer) => page.subarray(27 + page[26]);
    const damaged =
      bytes === mp3
        ? bytes.with(at % bytes.length, byte)
        : editOggPages(
            bytes,
            (page) => (at + page[18]) % 3 === 0 && inBody(page).writeUInt8(byte, at % inBody(page).length),
          );
    const result = await read(damaged).catch((error) => error);
    if (result instanceof Float32Array) expect(result.every(Number.isFinite)).toBe(true);
    else expect(result).toBeInstanceOf(InputError);
  });
  await fc.assert(property, { numRuns: 100 });
});
