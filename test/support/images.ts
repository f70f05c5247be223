// Made-up pictures, and PNG files of any kind.

import { crc32, deflateSync } from "node:zlib";

export type Colour = readonly number[];

export function pngChunk(type: string, data: ArrayLike<number> = []): Uint8Array {
  const chunk = Buffer.alloc(12 + data.length);
  chunk.writeUInt32BE(data.length);
  chunk.write(type, 4, "latin1");
  chunk.set(data, 8);
  chunk.writeUInt32BE(crc32(chunk.subarray(4, -4)), chunk.length - 4);
  return chunk;
}

export interface PngOptions {
  /** 0 grey, 2 RGB (the default), 3 palette, 4 grey with alpha, 6 RGB with alpha. */
  colourType?: number;
  depth?: number;
  interlaced?: boolean;
  /** These go between the header and the pixels. */
  chunks?: Uint8Array[];
}

/** A PNG around pixels that are already packed, whatever they hold. */
export function pngAround(width: number, height: number, packed: Uint8Array, options: PngOptions = {}): Uint8Array {
  const { colourType = 2, depth = 8, interlaced = false, chunks = [] } = options;
  const header = Buffer.from([0, 0, 0, 0, 0, 0, 0, 0, depth, colourType, 0, 0, Number(interlaced)]);
  header.writeUInt32BE(width);
  header.writeUInt32BE(height, 4);
  const [signature, half] = [Buffer.from("\x89PNG\r\n\x1a\n", "latin1"), packed.length >> 1];
  const pixels = [pngChunk("IDAT", packed.subarray(0, half)), pngChunk("IDAT", packed.subarray(half))];
  return new Uint8Array(Buffer.concat([signature, pngChunk("IHDR", header), ...chunks, ...pixels, pngChunk("IEND")]));
}

/** The pass that each pixel of a block of 8 x 8 is in. */
const ADAM7 = ["16462646", "77777777", "56565656", "77777777", "36463646", "77777777", "56565656", "77777777"];

/** `pixel` gives the samples at a place. The rows take the five filters in turn. */
export function png(
  width: number,
  height: number,
  pixel: (x: number, y: number) => Colour,
  options: PngOptions = {},
): Uint8Array {
  const { depth = 8, interlaced = false } = options;
  const pixelBytes = Math.ceil((pixel(0, 0).length * depth) / 8);
  const rows: Uint8Array[] = [];
  for (const pass of interlaced ? "1234567" : "1") {
    let above: number[] = [];
    for (let y = 0; y < height; y++) {
      const columns = [...Array(width).keys()].filter((x) => !interlaced || ADAM7[y % 8][x % 8] === pass);
      if (columns.length === 0) continue;
      const row = toBytes(
        columns.flatMap((x) => pixel(x, y)),
        depth,
      );
      rows.push(filtered(rows.length % 5, row, above, pixelBytes));
      above = row;
    }
  }
  return pngAround(width, height, deflateSync(Buffer.concat(rows)), options);
}

function toBytes(samples: number[], depth: number): number[] {
  if (depth === 8) return samples;
  const bits = samples.map((sample) => sample.toString(2).padStart(depth, "0")).join("");
  return (bits.match(/.{1,8}/g) ?? []).map((byte) => Number.parseInt(byte.padEnd(8, "0"), 2));
}

function filtered(filter: number, row: number[], above: number[], pixelBytes: number): Uint8Array {
  const differences = row.map((byte, i) => {
    const [left, up, corner] = [row[i - pixelBytes] ?? 0, above[i] ?? 0, above[i - pixelBytes] ?? 0];
    const distance = (value: number): number => Math.abs(left + up - corner - value);
    const paeth = [left, up, corner].reduce((best, value) => (distance(value) < distance(best) ? value : best));
    return byte - [0, left, up, (left + up) >> 1, paeth][filter];
  });
  return Uint8Array.from([filter, ...differences]);
}

const COLOURS = Object.entries({
  red: [230, 30, 30],
  green: [30, 180, 60],
  blue: [40, 70, 230],
  yellow: [240, 220, 40],
  white: [250, 250, 250],
  purple: [160, 50, 200],
  cyan: [40, 220, 220],
});

/** Whether a place is inside, where both run from -1 to 1. */
const SHAPES = Object.entries<(x: number, y: number) => boolean>({
  disc: (x, y) => Math.hypot(x, y) < 0.8,
  cross: (x, y) => Math.min(Math.abs(x), Math.abs(y)) < 0.25,
  stripes: (_, y) => Math.floor(2 * y + 2) % 2 === 0,
  frame: (x, y) => Math.max(Math.abs(x), Math.abs(y)) > 0.6,
  wedge: (x, y) => x < y,
});

/** A coloured shape on a dark ground. The first 35 differ in caption, and later ones in their ground. */
export function captionedImage(index: number, width = 40, height = 32): { bytes: Uint8Array; caption: string } {
  const [[colourName, colour], [shape, isInside]] = [COLOURS[index % COLOURS.length], SHAPES[index % SHAPES.length]];
  const ground = Array(3).fill((16 * Math.floor(index / (COLOURS.length * SHAPES.length))) % 256);
  const pixel = (x: number, y: number): Colour =>
    isInside((2 * x + 1) / width - 1, (2 * y + 1) / height - 1) ? colour : ground;
  return { bytes: png(width, height, pixel), caption: `${colourName} ${shape}` };
}

/** A folder's files by name: metadata.jsonl, and 0.png, 1.png and so on. */
export function captionedFiles(count: number): Map<string, Uint8Array> {
  const images = Array.from({ length: count }, (_, i) => ({ name: `${i}.png`, ...captionedImage(i) }));
  const lines = images.map(({ name, caption }) => `${JSON.stringify({ file_name: name, text: caption })}\n`);
  const files = new Map<string, Uint8Array>([["metadata.jsonl", new TextEncoder().encode(lines.join(""))]]);
  for (const { name, bytes } of images) files.set(name, bytes);
  return files;
}

/** Every kind that the format allows. */
export const PNG_KINDS = [
  ...[1, 2, 4, 8, 16].map((depth) => ({ colourType: 0, channels: 1, depth })),
  ...[1, 2, 4, 8].map((depth) => ({ colourType: 3, channels: 1, depth })),
  ...[8, 16].flatMap((depth) => [
    { colourType: 2, channels: 3, depth },
    { colourType: 4, channels: 2, depth },
    { colourType: 6, channels: 4, depth },
  ]),
];

/** Samples that look random, and are the same whenever a place is asked for. */
export function speckle(channels: number, depth: number): (x: number, y: number) => number[] {
  return (x, y) =>
    Array.from({ length: channels }, (_, c) => Math.imul(crc32(`${x} ${y} ${c}`), 0x9e3779b1) >>> (32 - depth));
}
