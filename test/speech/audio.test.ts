import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { InputError } from "../../src/errors.ts";
import { bytesSource } from "../../src/io/store.ts";
import { openAudio, writeWav } from "../../src/speech/audio/audio.ts";
import { loadSamples } from "../../src/speech/audio/resample.ts";
import { largestError, noise } from "../support/audio.ts";
import { chunk, flac, flacFrame, flacStart, format, little, riff } from "./audio-fixtures.ts";

const open = (bytes: Uint8Array, name = "clip") => openAudio(bytesSource(name, bytes));
const read = async (bytes: Uint8Array) => (await open(bytes)).read();
const bytesOf = (array: Int16Array | Float32Array | Float64Array) => Buffer.from(array.buffer);

const PCM = bytesOf(Int16Array.of(0, 16384, -32768));
const SAMPLES = Float32Array.of(0, 0.5, -1);

function stereo(bits: number, length: number, options = {}) {
  const [left, right] = [1, 2].map((seed) =>
    [...noise(length, seed, 0.999)].map((x) => Math.floor(x * 2 ** (bits - 1)) | (seed - 1)),
  );
  const mean = Float32Array.from(left, (value, i) => (value + right[i]) / 2 ** bits);
  return { bytes: flac(left, right, bits, options), mean };
}

function countingReads(bytes: Uint8Array) {
  const source = bytesSource("clip", bytes);
  const counted = {
    ...source,
    bytesRead: 0,
    read(offset: number, length: number) {
      counted.bytesRead += length;
      return source.read(offset, length);
    },
  };
  return counted;
}

describe("WAV", () => {
  test("what is written is read back, clipped at full scale", async () => {
    const audio = await open(writeWav(Float32Array.of(0.25, -2, 2, 2 ** -15), 44100));
    expect(audio).toMatchObject({ name: "clip", sampleRate: 44100, channels: 1, length: 4 });
    expect([...(await audio.read())]).toEqual([0.25, -1, 1 - 2 ** -15, 2 ** -15]);
    expect([...(await audio.read(1, 1))]).toEqual([-1]);
    await expect(audio.read(3, 2)).rejects.toThrow(RangeError);
  });

  test.each([
    ["an odd chunk before the samples", riff([chunk("LIST", Buffer.alloc(5001)), format(), chunk("data", PCM)])],
    ["a chunk after it", riff([format(), chunk("data", PCM), chunk("LIST", Buffer.alloc(10, 1))])],
    ["the format last", riff([chunk("data", PCM), format()])],
    ["12 bits in 16", riff([format({ bits: 12 }), chunk("data", PCM)])],
    ...[0, 0xffffffff, 0x7fffffff, 0x7ffff000, 0x80000000].map(
      (size) => [`a size left at ${size}`, riff([format(), chunk("data", PCM, size)], size)] as const,
    ),
  ] as const)("with %s", async (_, bytes) => {
    expect(await read(bytes)).toEqual(SAMPLES);
  });

  test("the tags after an empty recording are not read as samples", async () => {
    const bytes = riff([format(), chunk("data", Buffer.alloc(0)), chunk("LIST", Buffer.alloc(10, 1))]);
    expect(await read(bytes)).toHaveLength(0);
  });

  test.each([
    [riff([format(), chunk("data", PCM, 8)]), "clip is cut short: it should hold 8 bytes of audio, and has 6."],
    [riff([format()]), 'it has no "data" chunk'],
    [riff([format({ channels: 0 }), chunk("data", PCM)]), "it claims 0 channels"],
    [riff([format({ rate: 0 }), chunk("data", PCM)]), "its sample rate is 0"],
    [riff([format({ rate: 2 ** 31 }), chunk("data", PCM)]), "its sample rate is 2147483648"],
    [riff([format({ code: 17 }), chunk("data", PCM)]), "a compressed WAV (format 17)"],
    [riff([format({ code: 3, bits: 32 }), chunk("data", bytesOf(Float32Array.of(0, Number.NaN)))]), "sample 1 is NaN"],
    [riff([format({ code: 3, bits: 64 }), chunk("data", bytesOf(Float64Array.of(1e300)))]), "sample 0 is Infinity"],
  ])("error %# says what is wrong", async (bytes, message) => {
    await expect(read(bytes)).rejects.toThrow(message);
  });
});

describe("FLAC", () => {
  test.each([4, 12, 16, 20, 24, 32])("of %i bits, in every layout of two channels", async (bits) => {
    const { bytes, mean } = stereo(bits, 2500);
    expect(await read(bytes)).toEqual(mean);
  });

  test.each([true, false])("between tags (length stated: %s)", async (statesLength) => {
    const { bytes, mean } = stereo(16, 1000, { statesLength });
    const id3 = Buffer.concat([Buffer.from("ID3\x04\0\0\0\0\x40\x01"), Buffer.alloc(64 * 128 + 1, 0xff)]);
    expect(await read(Buffer.concat([id3, bytes, Buffer.from("TAG".padEnd(40_000))]))).toEqual(mean);
  });

  test.each([true, false])("truncation is found on opening (length stated: %s)", async (statesLength) => {
    const { bytes } = stereo(16, 1000, { statesLength });
    for (const end of [20, 43, 200, 2000, -1])
      await expect(open(bytes.subarray(0, end))).rejects.toThrow("clip is cut short");
  });

  test("a changed bit is found on reading", async () => {
    const { bytes } = stereo(16, 1000);
    bytes[1000] ^= 4;
    await expect(read(bytes)).rejects.toThrow(/^clip is damaged: the frame at sample 100 /);
  });

  test("any segment is found without reading the rest", async () => {
    const { bytes, mean } = stereo(32, 120_000);
    const source = countingReads(bytes);
    const audio = await openAudio(source);
    expect(await audio.read(100_000, 50)).toEqual(mean.subarray(100_000, 100_050));
    expect(source.bytesRead).toBeLessThan(bytes.length / 2);
    await fc.assert(
      fc.asyncProperty(fc.nat(mean.length), fc.nat(40_000), async (start, count) => {
        const expected = mean.subarray(start, start + count);
        expect(largestError(await audio.read(start, expected.length), expected)).toBe(0);
      }),
      { numRuns: 30 },
    );
  });
});

async function expectSamplesOrError(bytes: Uint8Array) {
  const result = await read(bytes).catch((error) => error);
  if (result instanceof Float32Array) expect(result.every(Number.isFinite)).toBe(true);
  else expect(result).toBeInstanceOf(InputError);
}

test.each([
  ["ID3\x03\0\0\0\0\0\0\xff\xf1\x90", "AAC"],
  ["\xff\xfd\x90\x64", "MP2, or an MP3 with a free-format or damaged header"],
  ["\0\0\0\x20ftypM4A ", "M4A or MP4"],
  ["NIST_1A\n   1024\n", "NIST SPHERE"],
  ["\x1aE\xdf\xa3", "WebM or Matroska"],
  ["<!doctype html>", "not an audio file of a known kind"],
])("%j is refused as %s, whatever its name", async (start, kind) => {
  const bytes = Buffer.from(start, "latin1");
  await expect(open(bytes, "a/b.wav")).rejects.toThrow(
    `a/b.wav is ${kind}. Only WAV, FLAC, MP3, Vorbis and Opus are read. Convert it with: ffmpeg -i a/b.wav converted.flac`,
  );
  await expect(open(bytes, "a; b.wav")).rejects.toThrow("ffmpeg -i FILE converted.flac");
});

test("a damaged file gives finite samples or an InputError", async () => {
  const files = [
    writeWav(noise(20), 8000),
    riff([
      chunk("ds64", Buffer.concat([little(0, 8), little(16, 8)])),
      format({ code: 3, bits: 32 }),
      chunk("data", bytesOf(noise(4)), -1),
    ]),
    stereo(8, 120).bytes,
    stereo(8, 120, { statesLength: false }).bytes,
  ];
  const edits = fc.array(fc.tuple(fc.nat(90), fc.oneof(fc.constantFrom(0, 255), fc.nat(255))), { maxLength: 4 });
  await fc.assert(
    fc.asyncProperty(
      fc.constantFrom(...files),
      edits,
      fc.option(fc.nat(300), { freq: 2 }),
      async (file, changes, end) => {
        const bytes = Uint8Array.from(file);
        for (const [at, value] of changes) bytes[at] = value;
        await expectSamplesOrError(bytes.subarray(0, end ?? undefined));
      },
    ),
    { numRuns: 2000 },
  );
});

test("a recording that is too long for memory is refused before it is decoded", async () => {
  const flacOfDays = Buffer.concat([flacStart(1, 8, 0), flacFrame(2 ** 35, 100, 0, Buffer.alloc(2))]);
  for (const bytes of [flacOfDays, writeWav(new Float32Array(1e6), 1)])
    await expect(loadSamples(await open(bytes), 16000)).rejects.toThrow("clip is too long");
});
