// A camera stores pixels as its sensor saw them, and notes which way was up. The note is a number from 1 to 8.

import { latin1 } from "../../io/encodings.ts";
import { viewOf } from "../../io/words.ts";
import type { RgbImage, Size } from "./shared.ts";

const ORIENTATION_TAG = 0x112;
const LONG = 4;
const ENTRY_BYTES = 12;
/** What one segment of a JPEG can hold. */
const XMP_BYTES = 2 ** 16;

/** By orientation: whether rows become columns, and whether the stored x and y are then read backwards. */
const TURNS: Record<number, [swap: boolean, backX: boolean, backY: boolean]> = {
  2: [false, true, false],
  3: [false, true, true],
  4: [false, false, true],
  5: [true, false, false],
  6: [true, false, true],
  7: [true, true, true],
  8: [true, true, false],
};

/** As in Pillow, XMP counts where EXIF is silent. Damaged metadata says nothing, and the picture is still read. */
export function orientationIn(exif: Uint8Array | undefined, xmp: Uint8Array | undefined): number {
  const inXmp = xmp && /tiff:Orientation(?:="|>)(\d)/.exec(latin1(xmp.subarray(0, XMP_BYTES)));
  return (exif && exifOrientation(exif)) ?? Number(inXmp?.[1] ?? 1);
}

/** EXIF is a small TIFF file: a byte order, then where its first list of tags is. */
function exifOrientation(exif: Uint8Array): number | undefined {
  const tiff = latin1(exif.subarray(0, 4)) === "Exif" ? exif.subarray(6) : exif;
  const order = latin1(tiff.subarray(0, 2));
  if (tiff.length < 8 || (order !== "II" && order !== "MM")) return undefined;
  const [view, little] = [viewOf(tiff), order === "II"];
  const list = view.getUint32(4, little) + 2;
  if (list > tiff.length) return undefined;
  const end = Math.min(tiff.length, list + ENTRY_BYTES * view.getUint16(list - 2, little));
  for (let at = list; at + ENTRY_BYTES <= end; at += ENTRY_BYTES) {
    if (view.getUint16(at, little) !== ORIENTATION_TAG) continue;
    return view.getUint16(at + 2, little) === LONG ? view.getUint32(at + 8, little) : view.getUint16(at + 8, little);
  }
  return undefined;
}

export function uprightSize({ width, height }: Size, orientation: number): Size {
  return TURNS[orientation]?.[0] ? { width: height, height: width } : { width, height };
}

export function turnUpright(stored: RgbImage, orientation: number): RgbImage {
  if (!TURNS[orientation]) return stored;
  const [swap, backX, backY] = TURNS[orientation];
  const { width, height } = uprightSize(stored, orientation);
  const [from, rowBytes] = [stored.rgb, 3 * stored.width];
  const corner = (backX ? rowBytes - 3 : 0) + (backY ? from.length - rowBytes : 0);
  const [alongX, alongY] = [backX ? -3 : 3, backY ? -rowBytes : rowBytes];
  const [right, down] = swap ? [alongY, alongX] : [alongX, alongY];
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
