// Reading PNG and JPEG. test/parity/pixels.test.ts compares the pixels with transformers'.

import { createHash } from "node:crypto";
import { deflateSync } from "node:zlib";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { InputError } from "../../src/errors.ts";
import { bytesSource } from "../../src/io/store.ts";
import { decodeImage, probeImage } from "../../src/vision/images/image.ts";
import { WEBP } from "../support/compressed-media.ts";
import { PNG_KINDS, png, pngAround, pngChunk, speckle } from "../support/images.ts";
import { exif, JPEGS, jpegSegment, patchedJpeg, withSegments } from "./image-fixtures.ts";

const decode = (bytes: Uint8Array) => decodeImage(bytesSource("cat", bytes));
const probe = (bytes: Uint8Array) => probeImage(bytesSource("cat", bytes));
const rgbOf = async (bytes: Uint8Array) => [...(await decode(bytes)).rgb];
const digestOf = async (bytes: Uint8Array) =>
  createHash("sha256")
    .update((await decode(bytes)).rgb)
    .digest("hex")
    .slice(0, 16);
const text = (letters: string) => Buffer.from(letters, "latin1");
const { baseline, progressive } = JPEGS;
const PNG = png(9, 7, speckle(3, 8));

async function refusalOf(bytes: Uint8Array): Promise<string> {
  const error = await decode(bytes).catch((error) => error);
  expect(error).toBeInstanceOf(InputError);
  return error.message;
}

describe("PNG", () => {
  test("any kind and size gives its samples, composited over white", async () => {
    const side = fc.integer({ min: 1, max: 18 });
    await fc.assert(
      fc.asyncProperty(fc.constantFrom(...PNG_KINDS), side, side, fc.boolean(), async (kind, w, h, interlaced) => {
        const { colourType, channels, depth } = kind;
        const [pixel, palette] = [speckle(channels, depth), speckle(768, 8)(0, 0)];
        const chunks = colourType === 3 ? [pngChunk("PLTE", palette.slice(0, 3 << depth))] : [];
        const expected = Array.from({ length: w * h }, (_, i) => {
          const samples = pixel(i % w, Math.floor(i / w));
          if (colourType === 3) return palette.slice(3 * samples[0], 3 * samples[0] + 3);
          const levels = samples.map((value) => (depth === 16 ? value >> 8 : (255 * value) / (2 ** depth - 1)));
          const alpha = channels % 2 ? 1 : levels[channels - 1] / 255;
          return [0, 1, 2].map((c) => Math.round(alpha * levels[channels < 3 ? 0 : c] + (1 - alpha) * 255));
        });
        expect(await rgbOf(png(w, h, pixel, { ...kind, interlaced, chunks }))).toEqual(expected.flat());
      }),
      { numRuns: 200 },
    );
  });

  test.each([
    ["grey of 2 bits", 0, 2, [0, 1], [[1], [2]], [255, 255, 255, 170, 170, 170]],
    ["grey of 16 bits", 0, 16, [7, 1], [[0x701], [0x702]], [255, 255, 255, 7, 7, 7]],
    [
      "RGB of 16 bits",
      2,
      16,
      [1, 0, 2, 0, 3, 0],
      [
        [256, 512, 768],
        [256, 512, 769],
      ],
      [255, 255, 255, 1, 2, 3],
    ],
  ])("in %s, only the very colour that is named is transparent", async (_, colourType, depth, key, pixels, rgb) => {
    const chunks = [pngChunk("tRNS", key)];
    expect(await rgbOf(png(2, 1, (x) => pixels[x], { colourType, depth, chunks }))).toEqual(rgb);
  });

  test("grey of 16 bits that fits a byte is not made black", async () => {
    expect(await rgbOf(png(1, 1, () => [200], { colourType: 0, depth: 16 }))).toEqual([200, 200, 200]);
  });

  test("a missing end, or bytes after the end, lose nothing", async () => {
    expect(await decode(PNG.subarray(0, -12))).toEqual(await decode(PNG));
    expect(await decode(Buffer.concat([PNG, pngChunk("IDAT", [1, 2, 3])]))).toEqual(await decode(PNG));
  });

  const row = deflateSync(Uint8Array.of(0, 1, 2, 3));
  test.each([
    ["its pixels do not match its header", pngAround(1, 2, row)],
    ["its pixels do not match its header", pngAround(1, 1, row, { colourType: 0 })],
    ["its pixels cannot be decompressed", pngAround(1, 1, Buffer.concat([row.subarray(0, -1), text("x")]))],
    ["a row has an unknown filter", pngAround(1, 1, deflateSync(Uint8Array.of(5, 1, 2, 3)))],
    ["it has no palette", pngAround(3, 1, row, { colourType: 3 })],
    ["its pixels do not match its header", pngAround(1, 1, row, { depth: 4 })],
    ["its size is 0 x 1", pngAround(0, 1, row)],
    ["the checksum of its IHDR", PNG.with(19, 8)],
  ])("is damaged if %s", async (why, bytes) => {
    expect(await refusalOf(bytes)).toContain(`cat is damaged: ${why}`);
  });
});

describe("JPEG", () => {
  test.each(Object.entries(JPEGS))("%s gives Pillow's bytes", async (_, { bytes, digest }) => {
    expect(await probe(bytes)).toEqual({ width: 19, height: 11, type: "image/jpeg" });
    expect(await digestOf(bytes)).toBe(digest);
  });

  test.each([
    ["a video after its end", Buffer.concat([baseline.bytes, text("\0\0\0\x18ftypmp42\xff\xda\xff\xc0")])],
    ["stray bytes between segments", withSegments(baseline.bytes, jpegSegment(0xfe, text("hi")), text("\0\0\xff"))],
    ["a bad colour profile", withSegments(baseline.bytes, jpegSegment(0xe2, text("ICC_PROFILE\0\x05\x01abc")))],
    ["a thumbnail", withSegments(baseline.bytes, jpegSegment(0xe1, JPEGS.grey.bytes))],
    ["zeros in its scan's header", patchedJpeg(baseline.bytes, 0xda, 7, [0, 0, 0])],
    ["an unknown version of JFIF", patchedJpeg(baseline.bytes, 0xe0, 5, [2])],
  ])("one with %s is read", async (_, bytes) => {
    expect(await digestOf(bytes)).toBe(baseline.digest);
  });

  test.each([
    ["a JPEG of 12 bits", patchedJpeg(baseline.bytes, 0xc0, 0, [12])],
    ["a lossless, hierarchical or arithmetic-coded JPEG", patchedJpeg(baseline.bytes, 0xc0, -3, [0xc3])],
    ["damaged: its pixels cannot be decoded", Buffer.concat([baseline.bytes.subarray(0, -40), text("\xff\xd9")])],
    ["damaged: it has no frame header", patchedJpeg(baseline.bytes, 0xc0, -3, [0xfe])],
  ])("one is refused as %s", async (what, bytes) => {
    expect(await refusalOf(bytes)).toContain(`cat is ${what}`);
  });

  test("broken files among good ones, all at once, spoil none", async () => {
    const broken = patchedJpeg(baseline.bytes, 0xc4, 1, [255, 255]);
    const files = Array.from({ length: 30 }, (_, i) => (i % 3 ? progressive.bytes : broken));
    const results = await Promise.all(files.map((bytes) => digestOf(bytes).catch((error) => error.name)));
    expect(results).toEqual(files.map((bytes) => (bytes === broken ? "InputError" : progressive.digest)));
  });
});

test.each([
  [1, "123 456"],
  [2, "321 654"],
  [3, "654 321"],
  [4, "456 123"],
  [5, "14 25 36"],
  [6, "41 52 63"],
  [7, "63 52 41"],
  [8, "36 25 14"],
  [9, "123 456"],
])("orientation %i shows the rows as %s", async (orientation, rows) => {
  const bytes = png(3, 2, (x, y) => [3 * y + x + 1], { colourType: 0, chunks: [pngChunk("eXIf", exif(orientation))] });
  const size = { width: rows.indexOf(" "), height: rows.split(" ").length };
  const rgb = Uint8Array.from(
    [...rows.replaceAll(" ", "")].flatMap((digit) => [digit, digit, digit]),
    Number,
  );
  expect(await decode(bytes)).toEqual({ ...size, rgb });
  expect(await probe(bytes)).toEqual({ ...size, type: "image/png" });
});

test("damaged EXIF never costs the picture", async () => {
  await fc.assert(
    fc.asyncProperty(fc.nat(25), fc.nat(255), fc.nat(26), async (at, value, end) => {
      const chunks = [pngChunk("eXIf", exif(6).with(at, value).subarray(0, end))];
      expect(await rgbOf(png(1, 1, () => [1, 2, 3], { chunks }))).toEqual([1, 2, 3]);
    }),
    { numRuns: 300 },
  );
});

test("a probe reads past a long header, and not the whole file", async () => {
  const profile = jpegSegment(0xe2, Buffer.alloc(65_000));
  const turned = withSegments(
    baseline.bytes,
    profile,
    profile,
    jpegSegment(0xe1, Buffer.concat([text("Exif\0\0"), exif(6)])),
  );
  const source = bytesSource("cat", Buffer.concat([turned, Buffer.alloc(2 ** 22)]));
  let total = 0;
  const read = (offset: number, length: number) => {
    total += length;
    return source.read(offset, length);
  };
  expect(await probeImage({ ...source, read })).toEqual({ width: 11, height: 19, type: "image/jpeg" });
  expect(total).toBeLessThan(2 ** 20);
});

test.each([
  ["", "empty"],
  ["RIFF\0\0\0\0WEBPVP8X\n\0\0\0\x02\0\0\0\0\0\0\0\0\0", "an animated WebP. Save it as"],
  ["GIF89a", "a GIF"],
  ["MM\0*", "a TIFF"],
  ["\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"],
  ["\0\0\0\x1cftypmif1\0\0\0\0mif1avif", "AVIF"],
  [`${"II*".padEnd(128, "\0")}DICM`, "DICOM"],
  ["BM6\0\0\0\0\0\0\0", "a BMP"],
  ["<!doctype html>", "SVG or a web page"],
  ["version https://git-lfs.github.com/spec/v1", "a Git LFS pointer"],
  ["BMW is a make of car", "not an image of a known kind"],
])("%j is %s", async (start, what) => {
  await expect(probe(text(start))).rejects.toThrow(`cat is ${what}`);
});

test("a file that is truncated anywhere in its picture is refused", async () => {
  for (const bytes of [PNG.subarray(0, -16), baseline.bytes, progressive.bytes]) {
    for (let end = 8; end < bytes.length; end++)
      expect(await refusalOf(bytes.subarray(0, end))).toMatch(/^cat is (truncated|damaged)/);
  }
});

test("a file with any bytes changed is an image or a refusal, and the next file is read as ever", async () => {
  const palette = [pngChunk("PLTE", speckle(12, 8)(0, 0)), pngChunk("tRNS", [0, 128])];
  const interlaced = png(9, 7, speckle(1, 2), { colourType: 3, depth: 2, interlaced: true, chunks: palette });
  const files = fc.constantFrom(PNG, interlaced, ...Object.values(JPEGS).map(({ bytes }) => bytes));
  const edits = fc.array(fc.tuple(fc.noBias(fc.nat(9999)), fc.nat(255)), { minLength: 1, maxLength: 3 });
  await fc.assert(
    fc.asyncProperty(files, edits, async (file, changes) => {
      const bytes = changes.reduce((changed, [at, value]) => changed.with(at % file.length, value), file);
      const result = await decode(bytes).catch((error) => error);
      if (result instanceof Error) expect(result).toBeInstanceOf(InputError);
      else expect(result.rgb.length).toBe(3 * result.width * result.height);
      expect(await digestOf(baseline.bytes)).toBe(baseline.digest);
    }),
    { numRuns: 400 },
  );
});

test("an image with too many pixels is refused from its header", async () => {
  await expect(probe(pngAround(30_000, 30_000, text("xx")))).rejects.toThrow("cat is too large, at 30000 x 30000");
  const jpeg = patchedJpeg(progressive.bytes, 0xc2, 1, [127, 0, 127, 0]);
  expect(await refusalOf(jpeg)).toContain("cat is too large, at 32512 x 32512");
});

test("a WebP is turned upright and laid on white, and its damage is named", async () => {
  expect(await probeImage(bytesSource("cat", WEBP))).toEqual({ width: 1, height: 2, type: "image/webp" });
  for (const end of [20, 50, -1]) await expect(decode(WEBP.subarray(0, end))).rejects.toThrow("cat is truncated");
  await expect(decode(WEBP.slice().fill(255, 43, 50))).rejects.toThrow("cat is damaged: its pixels cannot be decoded");
  expect([...(await decode(WEBP)).rgb]).toEqual([204, 204, 255, 255, 0, 0]);
});
