// Reads a JPEG's header: the segments before its first scan, each a marker, a length and data. They give the size and
// the orientation without decoding, and name the kinds of JPEG that libjpeg.ts cannot decode.

import { concatBytes } from "@noble/hashes/utils.js";
import { latin1 } from "../../io/encodings.ts";
import { viewOf } from "../../io/words.ts";
import { readOrientation } from "./exif.ts";
import { decodeJpeg } from "./libjpeg.ts";
import { damagedImage, type ParsedImage, unsupportedImage } from "./shared.ts";

/** Markers, by their names in the standard: start of image, start of scan, and the segments of JFIF and of EXIF. */
const [SOI, SOS, APP0, APP1] = [0xd8, 0xda, 0xe0, 0xe1];
/** Start of frame: baseline, extended and progressive. */
const [SOF0, SOF1, SOF2] = [0xc0, 0xc1, 0xc2];
const UNSUPPORTED_FRAMES = [0xc3, 0xc5, 0xc6, 0xc7, 0xc9, 0xca, 0xcb, 0xcd, 0xce, 0xcf, 0xf7];
/** What the decoder is given. The last four are Huffman tables, quantization tables, restarts and the colour space. */
const DECODED = [APP0, SOF0, SOF1, SOF2, SOS, 0xc4, 0xdb, 0xdd, 0xee];
const JFIF_VERSION_AT = 9;

interface Segment {
  readonly marker: number;
  /** The whole segment. Its data starts at byte 4. */
  readonly bytes: Uint8Array;
}

/** Undefined if `bytes` end within the header. */
export function parseJpeg(name: string, bytes: Uint8Array): ParsedImage | undefined {
  const segments: Segment[] = [];
  let at = 2;
  while (segments.at(-1)?.marker !== SOS) {
    // Padding and stray bytes may precede a marker.
    while (at < bytes.length && (bytes[at] !== 0xff || bytes[at + 1] === 0xff || bytes[at + 1] === 0)) at++;
    const end = at + 2 + ((bytes[at + 2] << 8) | bytes[at + 3]);
    if (end > bytes.length) return undefined;
    segments.push({ marker: bytes[at + 1], bytes: bytes.subarray(at, end) });
    at = end;
  }
  if (segments.some(({ marker }) => UNSUPPORTED_FRAMES.includes(marker)))
    throw unsupportedImage(name, "a lossless, hierarchical or arithmetic-coded JPEG");
  const frame = segments.find(({ marker }) => [SOF0, SOF1, SOF2].includes(marker));
  if (!frame || frame.bytes.length < 10) throw damagedImage(name, "it has no frame header");

  const view = viewOf(frame.bytes);
  const [bits, height, width, channels] = [view.getUint8(4), view.getUint16(5), view.getUint16(7), view.getUint8(9)];
  if (bits !== 8) throw unsupportedImage(name, `a JPEG of ${bits} bits`);
  if (channels !== 1 && channels !== 3)
    throw unsupportedImage(name, channels === 4 ? "a CMYK JPEG" : `a JPEG of ${channels} channels`);
  const app1 = segments.filter(({ marker }) => marker === APP1).map(({ bytes }) => bytes.subarray(4));
  const metadata = (prefix: string) => app1.find((data) => latin1(data.subarray(0, prefix.length)) === prefix);
  const header = (): Uint8Array[] => segments.map((segment) => repaired(segment, frame.marker === SOF2));
  return {
    width,
    height,
    orientation: readOrientation(metadata("Exif\0"), metadata("http://ns.adobe.com/xap/")),
    decode: () =>
      decodeJpeg(name, concatBytes(Uint8Array.of(0xff, SOI), ...header(), bytes.subarray(at)), width * height),
  };
}

/**
 * Our build of libjpeg-turbo fails where Pillow's only warns: on stray bytes, a bad colour profile, an unknown JFIF
 * version, and the zeros that some phones leave in the last three bytes of a baseline scan's header.
 */
function repaired({ marker, bytes }: Segment, isProgressive: boolean): Uint8Array {
  if (!DECODED.includes(marker)) return new Uint8Array();
  if (marker === APP0) return bytes.map((byte, i) => (i === JFIF_VERSION_AT ? 1 : byte));
  return marker === SOS && !isProgressive ? concatBytes(bytes.subarray(0, -3), Uint8Array.of(0, 63, 0)) : bytes;
}
