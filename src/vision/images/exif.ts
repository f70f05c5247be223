// EXIF orientation. A camera stores pixels as its sensor saw them, with a number from 1 to 8 that says how to rotate or
// flip them upright. This file does what Pillow's ImageOps.exif_transpose does.

import { latin1 } from "../../io/encodings.ts";
import { viewOf } from "../../io/words.ts";
import type { RgbImage, Size } from "./shared.ts";

const ORIENTATION_TAG = 0x112;
const LONG = 4;
const ENTRY_BYTES = 12;

/** By orientation: whether to transpose, and whether the stored x and y axes are then read backwards. */
const TRANSFORMS: Record<number, [transpose: boolean, flipX: boolean, flipY: boolean]> = {
  2: [false, true, false],
  3: [false, true, true],
  4: [false, false, true],
  5: [true, false, false],
  6: [true, false, true],
  7: [true, true, true],
  8: [true, true, false],
};

/** As in Pillow, XMP is the fallback for EXIF. Damaged metadata is ignored, so the picture is still read. */
export function readOrientation(exif: Uint8Array | undefined, xmp: Uint8Array | undefined): number {
  const inXmp = xmp && /tiff:Orientation(?:="|>)(\d)/.exec(latin1(xmp));
  return (exif && exifOrientation(exif)) ?? Number(inXmp?.[1] ?? 1);
}

/** EXIF is a small TIFF file: a byte order, then the offset of a directory of 12-byte tags. */
function exifOrientation(exif: Uint8Array): number | undefined {
  const tiff = latin1(exif.subarray(0, 4)) === "Exif" ? exif.subarray(6) : exif;
  const order = latin1(tiff.subarray(0, 2));
  if (tiff.length < 8 || (order !== "II" && order !== "MM")) return undefined;
  const [view, little] = [viewOf(tiff), order === "II"];
  const directory = view.getUint32(4, little) + 2;
  if (directory > tiff.length) return undefined;
  const end = Math.min(tiff.length, directory + ENTRY_BYTES * view.getUint16(directory - 2, little));
  for (let at = directory; at + ENTRY_BYTES <= end; at += ENTRY_BYTES) {
    if (view.getUint16(at, little) !== ORIENTATION_TAG) continue;
    return view.getUint16(at + 2, little) === LONG ? view.getUint32(at + 8, little) : view.getUint16(at + 8, little);
  }
  return undefined;
}

export function orientedSize({ width, height }: Size, orientation: number): Size {
  return TRANSFORMS[orientation]?.[0] ? { width: height, height: width } : { width, height };
}

export function applyOrientation(stored: RgbImage, orientation: number): RgbImage {
  if (!TRANSFORMS[orientation]) return stored;
  const [transpose, flipX, flipY] = TRANSFORMS[orientation];
  const { width, height } = orientedSize(stored, orientation);
  const [from, rowBytes] = [stored.rgb, 3 * stored.width];
  const corner = (flipX ? rowBytes - 3 : 0) + (flipY ? from.length - rowBytes : 0);
  const [alongX, alongY] = [flipX ? -3 : 3, flipY ? -rowBytes : rowBytes];
  const [right, down] = transpose ? [alongY, alongX] : [alongX, alongY];
  const rgb = new Uint8Array(from.length);
  for (let y = 0, to = 0; y < height; y++) {
    for (let x = 0, at = corner + y * down; x < width; x++, at += right) {
      rgb[to++] = from[at];
      rgb[to++] = from[at + 1];
      rgb[to++] = from[at + 2];
    }
  }
  return { width, height, rgb };
}
