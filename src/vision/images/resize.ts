// Pillow's Image.resize, byte for byte, since that is what the models were trained on. It is a separable convolution: a
// horizontal and a vertical pass, each rounded to bytes. Downscaling widens the filter, so that every input pixel
// counts (antialiasing). The sums are in fixed point, and so are the same on every machine.

import type { VisionConfig } from "../../models/vision.ts";
import type { RgbImage } from "./shared.ts";

type Resample = VisionConfig["resample"];

/** The filter taps of one output pixel: weights for the input pixels from `first` on. */
interface Taps {
  readonly first: number;
  readonly weights: Int32Array;
}

/** A weight's fractional bits. Of 32, the rest are for a byte and the filter's overshoot. */
const PRECISION_BITS = 22;
const HALF = 1 << (PRECISION_BITS - 1);

const sinc = (x: number): number => (x === 0 ? 1 : Math.sin(Math.PI * x) / (Math.PI * x));

/** Each filter's kernel, for distances below its radius. */
const FILTERS: Record<Exclude<Resample, "nearest">, { radius: number; weight: (x: number) => number }> = {
  bilinear: { radius: 1, weight: (x) => 1 - x },
  bicubic: { radius: 2, weight: (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4)) },
  lanczos: { radius: 3, weight: (x) => sinc(x) * sinc(x / 3) },
};

/** Stretches an image to [side, side, 3]. */
export function resize({ width, height, rgb }: RgbImage, side: number, resample: Resample): Uint8Array {
  const across = (bytes: Uint8Array): Uint8Array =>
    width === side ? bytes : horizontalPass(bytes, width, tapsOf(width, side, resample));
  const down = (bytes: Uint8Array): Uint8Array =>
    height === side ? bytes : verticalPass(bytes, bytes.length / height, tapsOf(height, side, resample));
  // Pillow runs the vertical pass first if the height shrinks much more. The order matters, since each pass clips.
  return height - side > 2 * Math.max(0, width - side) ? across(down(rgb)) : down(across(rgb));
}

function tapsOf(from: number, to: number, resample: Resample): Taps[] {
  const scale = from / to;
  if (resample === "nearest") {
    // Pillow accumulates the step, and the rounding error decides when a centre falls between two pixels.
    let centre = -scale / 2;
    return Array.from({ length: to }, () => {
      centre += scale;
      return { first: Math.floor(centre), weights: Int32Array.of(1 << PRECISION_BITS) };
    });
  }
  const { radius, weight } = FILTERS[resample];
  const filterScale = Math.max(scale, 1);
  return Array.from({ length: to }, (_, i) => {
    const centre = (i + 0.5) * scale;
    const first = Math.max(0, Math.round(centre - radius * filterScale));
    const end = Math.min(from, Math.round(centre + radius * filterScale));
    const weights = Array.from({ length: end - first }, (_, k) => {
      const distance = Math.abs(first + k + 0.5 - centre) / filterScale;
      return distance < radius ? weight(distance) : 0;
    });
    const total = weights.reduce((sum, value) => sum + value);
    return { first, weights: Int32Array.from(weights, (value) => Math.round((value / total) * 2 ** PRECISION_BITS)) };
  });
}

function toByte(sum: number): number {
  return Math.max(0, Math.min(255, sum >> PRECISION_BITS));
}

function horizontalPass(rgb: Uint8Array, width: number, taps: readonly Taps[]): Uint8Array {
  const result = new Uint8Array((rgb.length / width) * taps.length);
  for (let row = 0, to = 0; row < rgb.length; row += 3 * width) {
    for (const { first, weights } of taps) {
      let red = HALF;
      let green = HALF;
      let blue = HALF;
      for (let k = 0, at = row + 3 * first; k < weights.length; k++, at += 3) {
        red += rgb[at] * weights[k];
        green += rgb[at + 1] * weights[k];
        blue += rgb[at + 2] * weights[k];
      }
      result[to++] = toByte(red);
      result[to++] = toByte(green);
      result[to++] = toByte(blue);
    }
  }
  return result;
}

function verticalPass(rgb: Uint8Array, rowBytes: number, taps: readonly Taps[]): Uint8Array {
  const result = new Uint8Array(rowBytes * taps.length);
  let to = 0;
  for (const { first, weights } of taps) {
    for (let column = 0; column < rowBytes; column++) {
      let sum = HALF;
      for (let k = 0, at = first * rowBytes + column; k < weights.length; k++, at += rowBytes)
        sum += rgb[at] * weights[k];
      result[to++] = toByte(sum);
    }
  }
  return result;
}
