// From a PNG's inflated scanlines to RGB. Each scanline starts with a filter type, and stores each byte as its
// difference from that filter's prediction. An Adam7-interlaced image is seven sub-images, or passes, on ever finer
// grids.

import { damagedImage, overWhite, type Size } from "./shared.ts";

export interface PngLayout extends Size {
  /** Bits per sample. */
  readonly depth: number;
  /** Samples per pixel. With 2 or 4, the last is alpha. */
  readonly channels: number;
  readonly interlaced: boolean;
  readonly palette: Uint8Array | undefined;
  /** The tRNS chunk: an alpha for each palette entry, or else the 16-bit samples of the one transparent colour. */
  readonly transparency: Uint8Array | undefined;
}

/** Writes one row's pixels into `rgb`, from the index `to` on, and `step` bytes apart. */
type RowWriter = (samples: Uint16Array, rgb: Uint8Array, to: number, step: number) => void;

/** Each pass's left, top, and steps across and down. */
const WHOLE = [[0, 0, 1, 1]];
const ADAM7 = [
  [0, 0, 8, 8],
  [4, 0, 8, 8],
  [0, 4, 4, 8],
  [2, 0, 4, 4],
  [0, 2, 2, 4],
  [1, 0, 2, 2],
  [0, 1, 1, 2],
];

function passesOf(layout: PngLayout) {
  return (layout.interlaced ? ADAM7 : WHOLE)
    .map(([left, top, stepX, stepY]) => {
      const [width, height] = [Math.ceil((layout.width - left) / stepX), Math.ceil((layout.height - top) / stepY)];
      const rowBytes = Math.ceil((width * layout.channels * layout.depth) / 8);
      return { left, top, stepX, stepY, width, height, rowBytes };
    })
    .filter(({ width, height }) => width > 0 && height > 0);
}

/** Unfilters `bytes` in place. */
export function scanlinesToRgb(name: string, bytes: Uint8Array, layout: PngLayout): Uint8Array {
  const { width, height, depth, channels } = layout;
  const length = passesOf(layout).reduce((sum, pass) => sum + pass.height * (1 + pass.rowBytes), 0);
  if (bytes.length !== length) throw damagedImage(name, "its pixels do not match its header");
  let at = 0;
  const passes = passesOf(layout).map((pass) => {
    let above: Uint8Array = new Uint8Array(pass.rowBytes);
    const rows = Array.from({ length: pass.height }, () => {
      const [filter, row] = [bytes[at], bytes.subarray(at + 1, at + 1 + pass.rowBytes)];
      if (filter > 4) throw damagedImage(name, "a row has an unknown filter");
      unfilter(filter, row, above, Math.ceil((channels * depth) / 8));
      at += 1 + pass.rowBytes;
      above = row;
      return row;
    });
    return { ...pass, rows };
  });

  // A 16-bit sample keeps its high byte. Pillow instead clips 16-bit grey to 255, and we follow it if nothing would
  // clip.
  const hasNoHighBytes = (row: Uint8Array): boolean => row.every((byte, i) => i % 2 === 1 || byte === 0);
  const fitsInByte = depth === 16 && channels === 1 && passes.every(({ rows }) => rows.every(hasNoHighBytes));
  const write = layout.palette ? fromPalette(layout.palette, layout) : fromSamples(layout, fitsInByte ? 8 : depth);
  const rgb = new Uint8Array(3 * width * height);
  for (const pass of passes) {
    const samples = new Uint16Array(pass.width * channels);
    for (const [y, row] of pass.rows.entries()) {
      readSamples(row, depth, samples);
      write(samples, rgb, 3 * ((pass.top + y * pass.stepY) * width + pass.left), 3 * pass.stepX);
    }
  }
  return rgb;
}

/** Filters 0 to 4 predict zero, the byte to the left, the byte above, their mean, or `paeth`. Sums wrap modulo 256. */
function unfilter(filter: number, row: Uint8Array, above: Uint8Array, pixelBytes: number): void {
  if (filter === 0) return;
  for (let i = 0; i < row.length; i++) {
    const left = i < pixelBytes ? 0 : row[i - pixelBytes];
    if (filter === 1) row[i] += left;
    else if (filter === 2) row[i] += above[i];
    else if (filter === 3) row[i] += (left + above[i]) >> 1;
    else row[i] += paeth(left, above[i], i < pixelBytes ? 0 : above[i - pixelBytes]);
  }
}

/** The Paeth predictor: whichever neighbour is nearest to left + up - corner. */
function paeth(left: number, up: number, corner: number): number {
  const toLeft = Math.abs(up - corner);
  const toUp = Math.abs(left - corner);
  const toCorner = Math.abs(left + up - 2 * corner);
  if (toLeft <= toUp && toLeft <= toCorner) return left;
  return toUp <= toCorner ? up : corner;
}

function readSamples(row: Uint8Array, depth: number, samples: Uint16Array): void {
  if (depth === 8) samples.set(row);
  else if (depth === 16) for (let i = 0; i < samples.length; i++) samples[i] = (row[2 * i] << 8) | row[2 * i + 1];
  else {
    for (let i = 0, bit = 0; i < samples.length; i++, bit += depth)
      samples[i] = (row[bit >> 3] >> (8 - depth - (bit & 7))) & ((1 << depth) - 1);
  }
}

/** An index past the palette's end is black. */
function fromPalette(palette: Uint8Array, { transparency }: PngLayout): RowWriter {
  const colours = new Uint8Array(3 * 256).map((_, i) =>
    overWhite(palette[i] ?? 0, transparency?.[Math.floor(i / 3)] ?? 255),
  );
  return (samples, rgb, start, step) => {
    for (let i = 0, to = start; i < samples.length; i++, to += step) {
      for (let c = 0; c < 3; c++) rgb[to + c] = colours[3 * samples[i] + c];
    }
  };
}

function fromSamples({ channels, transparency }: PngLayout, bits: number): RowWriter {
  const [shift, scale] = bits === 16 ? [8, 1] : [0, 255 / (2 ** bits - 1)];
  const [green, blue] = channels < 3 ? [0, 0] : [1, 2];
  const hasAlpha = channels % 2 === 0;
  const key = transparency?.length === 2 * channels ? transparency : undefined;
  const [keyR, keyG, keyB] = [0, green, blue].map((c) => (key ? (key[2 * c] << 8) | key[2 * c + 1] : -1));
  return (samples, rgb, start, step) => {
    for (let i = 0, to = start; i < samples.length; i += channels, to += step) {
      const r = samples[i];
      const g = samples[i + green];
      const b = samples[i + blue];
      const isTransparent = r === keyR && g === keyG && b === keyB;
      const alpha = hasAlpha ? samples[i + channels - 1] >> shift : isTransparent ? 0 : 255;
      rgb[to] = overWhite((r >> shift) * scale, alpha);
      rgb[to + 1] = overWhite((g >> shift) * scale, alpha);
      rgb[to + 2] = overWhite((b >> shift) * scale, alpha);
    }
  };
}
