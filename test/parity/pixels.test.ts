// From an image file to a model's pixels, against Gemma 3's processor. The bytes must be the very same.
// SHADERGRAD_TEST_DATA names a folder with real pictures in images/emojitwo.tar.gz.

import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { bytesSource } from "../../src/io/store.ts";
import { decodeImage, probeImage } from "../../src/vision/images/image.ts";
import { loadPixels } from "../../src/vision/images/pixels.ts";
import { largestError } from "../support/audio.ts";
import { PNG_KINDS, png, pngChunk, speckle } from "../support/images.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { oracle } from "./oracle.ts";

const ask = oracle("pixels_oracle.py");
const FILTERS = ["nearest", "bilinear", "bicubic", "lanczos"] as const;

const open = (path: string) => bytesSource(path, readFileSync(path));

async function written(extension: string, mode: string, options = {}, width = 53, height = 37) {
  const path = join(temporaryFolder(), `image.${extension}`);
  await ask("write", path, mode, width, height, options);
  return path;
}

async function theirs(command: string, path: string, side = 0, resample = "") {
  const image = await ask<{ width: number; height: number; rgb: string }>(command, path, side, resample);
  return { ...image, rgb: Buffer.from(image.rgb, "base64") };
}

async function expectSameImage(path: string) {
  const [ours, { rgb, ...size }] = [await decodeImage(open(path)), await theirs("pixels", path)];
  expect(ours).toMatchObject(size);
  expect(await probeImage(open(path))).toMatchObject(size);
  expect(largestError(ours.rgb, rgb), path).toBe(0);
}

async function expectSamePixels(path: string, imageSize: number, resample: (typeof FILTERS)[number]) {
  const ours = await loadPixels(open(path), { imageSize, resample });
  expect(ours.length).toBe(3 * imageSize ** 2);
  expect(largestError(ours, (await theirs("pixels", path, imageSize, resample)).rgb), `${path}, ${resample}`).toBe(0);
}

test.each([
  ...["1", "L", "LA", "I;16", "P", "P with alpha", "RGB", "RGBA"].map((mode) => ["png", mode, {}] as const),
  ...["1", "L", "P", "RGB"].map((mode) => ["png", mode, { transparency: "first" }] as const),
  ...[0, 1, 2].flatMap((subsampling) =>
    [false, true].map((progressive) => ["jpg", "RGB", { subsampling, progressive }] as const),
  ),
  ...["RGB", "RGBA"].flatMap((mode) => [false, true].map((lossless) => ["webp", mode, { lossless }] as const)),
  ["webp", "RGBA", { quality: 5, alpha_quality: 30 }],
  ["webp", "RGB", { orientation: 6, endian: "<" }],
  ["webp", "RGBA", { orientation: 3, endian: ">", lossless: true }],
  ["webp", "RGB", { xmp: '<x tiff:Orientation="8"/>' }],
  ["jpg", "L", {}],
  ["jpg", "L", { progressive: true }],
  ["jpg", "RGB", { keep_rgb: true }],
  ["jpg", "RGB", { quality: 100, optimize: true, restart_marker_blocks: 2 }],
  ["jpg", "RGB", { quality: 1 }],
] as const)("a %s in mode %s, saved with %j", async (extension, mode, options) => {
  await expectSameImage(await written(extension, mode, options));
  await expectSameImage(await written(extension, mode, options, 1, 3));
});

// Pillow writes none of these. A frame's header is changed to another layout with as many blocks.
test.each([
  ["4:4:0", 1, 0x12],
  ["4:1:1", 2, 0x41],
  ["4:4:1", 2, 0x14],
])("a JPEG with %s subsampling", async (_, subsampling, factors) => {
  const path = await written("jpg", "RGB", { subsampling }, 61, 61);
  const bytes = readFileSync(path);
  bytes[bytes.indexOf("\xff\xc0", 0, "latin1") + 11] = factors;
  writeFileSync(path, bytes);
  await expectSameImage(path);
});

// Pillow turns plain grey of 16 bits white, which the next test shows.
test.each(PNG_KINDS.filter(({ colourType, depth }) => colourType !== 0 || depth !== 16))(
  "a PNG of colour type $colourType and $depth bits, plain and interlaced",
  async ({ channels, ...kind }) => {
    const path = join(temporaryFolder(), "image.png");
    const chunks = kind.colourType === 3 ? [pngChunk("PLTE", speckle(3 << kind.depth, 8)(0, 0))] : [];
    for (const interlaced of [false, true]) {
      writeFileSync(path, png(19, 13, speckle(channels, kind.depth), { ...kind, interlaced, chunks }));
      await expectSameImage(path);
    }
  },
);

test("grey of 16 bits keeps its picture, where the processor clips it", async () => {
  const path = join(temporaryFolder(), "ray.png");
  writeFileSync(
    path,
    png(2, 1, (x) => [x ? 0x8000 : 0x1234], { colourType: 0, depth: 16 }),
  );
  expect([...(await theirs("pixels", path)).rgb]).toEqual([255, 255, 255, 255, 255, 255]);
  expect([...(await decodeImage(open(path))).rgb]).toEqual([0x12, 0x12, 0x12, 0x80, 0x80, 0x80]);
});

test.each(["jpg", "png"])("a %s is turned upright by EXIF, or else by XMP", async (extension) => {
  for (let orientation = 0; orientation <= 9; orientation++) {
    for (const endian of "<>") await expectSameImage(await written(extension, "RGB", { orientation, endian }));
  }
  const xmp = '<rdf:Description tiff:Orientation="6"/>';
  await expectSameImage(await written(extension, "RGB", { xmp }));
  await expectSameImage(await written(extension, "RGB", { xmp, orientation: 1, endian: "<" }));
});

test.each([
  [53, 37, 224],
  [640, 427, 224],
  [640, 427, 7],
  [28, 28, 32],
  [64, 64, 32],
  [32, 90, 32],
  [90, 32, 32],
  [1, 1, 16],
  [40, 200, 56],
  [40, 48, 32],
  [40, 49, 32],
  [5, 900, 28],
  [900, 5, 28],
  [400, 1200, 896],
])("%i x %i is resized to a side of %i by each filter", async (width, height, side) => {
  const path = await written("png", "RGB", {}, width, height);
  for (const resample of FILTERS) await expectSamePixels(path, side, resample);
});

// Its weights have fewer bits.
test.each(["bilinear", "bicubic"] as const)("PyTorch's %s resizing is within one level", async (resample) => {
  const path = await written("png", "RGB", {}, 320, 213);
  for (const imageSize of [56, 448]) {
    const ours = await loadPixels(open(path), { imageSize, resample });
    const error = largestError(ours, (await theirs("torch_pixels", path, imageSize, resample)).rgb);
    expect(error).toBeLessThanOrEqual(1);
  }
});

test.each([
  ["gif", "P", "a GIF"],
  ["tiff", "RGB", "a TIFF"],
  ["bmp", "RGB", "a BMP"],
  ["avif", "RGB", "AVIF"],
  ["jp2", "RGB", "JPEG 2000"],
  ["jpg", "CMYK", "a CMYK JPEG"],
])("a %s in mode %s is refused by name", async (extension, mode, what) => {
  await expect(probeImage(open(await written(extension, mode)))).rejects.toThrow(`image.${extension} is ${what}`);
});

const emoji = join(process.env.SHADERGRAD_TEST_DATA ?? "", "images/emojitwo.tar.gz");

test.runIf(existsSync(emoji))("real emoji, with every kind of transparency", async () => {
  const folder = temporaryFolder();
  execFileSync("tar", ["-xzf", emoji, "-C", folder, "--strip-components=1"]);
  const names = readdirSync(folder).filter((name) => name.endsWith(".png"));
  expect(names.length).toBeGreaterThan(500);
  for (const name of names) await expectSamePixels(join(folder, name), 32, "bilinear");
});
