// WebP (RFC 9649): a RIFF file, whose first chunk gives the size. libwebp decodes the pixels, as it does in Pillow.

import { latin1 } from "../../io/encodings.ts";
import { checkWebAssembly } from "../../io/web-assembly.ts";
import { viewOf } from "../../io/words.ts";
import { loadWebpDecoder } from "../../lazy/index.ts";
import { readOrientation } from "./exif.ts";
import { damagedImage, overWhite, type ParsedImage, type Size, truncatedImage, unsupportedImage } from "./shared.ts";

/** Flags of the extended format. */
const [ANIMATED, HAS_XMP, HAS_EXIF] = [2, 4, 8];
/** Enough for the size in each of the three formats. */
const HEADER_BYTES = 30;
/** An instance's heap never shrinks, so one that has decoded more than this is not reused. */
const KEPT_PIXELS = 2 ** 24;

/** An instance of the library that can be reused. */
let idle: import("*/decoders/libwebp.js").Libwebp | undefined;

/** Undefined if `bytes` end before the header does, or before metadata, which follows the pixels. */
export function parseWebp(name: string, bytes: Uint8Array): ParsedImage | undefined {
  if (bytes.length < HEADER_BYTES) return undefined;
  const view = viewOf(bytes);
  const [format, end] = [latin1(bytes.subarray(12, 16)), 8 + view.getUint32(4, true)];
  const flags = format === "VP8X" ? bytes[20] : 0;
  if (flags & ANIMATED) throw unsupportedImage(name, "an animated WebP");
  if (flags & (HAS_EXIF | HAS_XMP) && bytes.length < end) return undefined;

  const chunks = new Map<string, Uint8Array>();
  for (let at = 12; at + 8 <= Math.min(end, bytes.length); ) {
    const size = view.getUint32(at + 4, true);
    chunks.set(latin1(bytes.subarray(at, at + 4)), bytes.subarray(at + 8, at + 8 + size));
    at += 8 + size + (size % 2);
  }
  const metadata = (flag: number, type: string) => (flags & flag ? chunks.get(type) : undefined);
  const { width, height } = readSize(name, format, view);
  return {
    width,
    height,
    orientation: readOrientation(metadata(HAS_EXIF, "EXIF"), metadata(HAS_XMP, "XMP ")),
    async decode() {
      if (bytes.length < end) throw truncatedImage(name);
      return decodeWebp(name, bytes, width * height);
    },
  };
}

/** The formats are lossy, lossless and extended, which adds alpha or metadata to either. */
function readSize(name: string, format: string, view: DataView): Size {
  const bits = (at: number, shift: number, count: number): number => (view.getUint32(at, true) >>> shift) % 2 ** count;
  if (format === "VP8 ") return { width: bits(26, 0, 14), height: bits(26, 16, 14) };
  if (format === "VP8L") return { width: bits(21, 0, 14) + 1, height: bits(21, 14, 14) + 1 };
  if (format === "VP8X") return { width: bits(24, 0, 24) + 1, height: bits(26, 8, 24) + 1 };
  throw damagedImage(name, "it has no header");
}

/** [height, width, 3] */
async function decodeWebp(name: string, file: Uint8Array, pixels: number): Promise<Uint8Array> {
  checkWebAssembly(name);
  const library = idle ?? (await (await loadWebpDecoder()).startLibwebp());
  idle = pixels <= KEPT_PIXELS ? library : undefined;
  const rgba = library.decode(file)?.data;
  if (rgba?.length !== 4 * pixels) throw damagedImage(name, "its pixels cannot be decoded");
  const rgb = new Uint8Array(3 * pixels);
  for (let i = 0; i < pixels; i++) {
    for (let colour = 0; colour < 3; colour++) rgb[3 * i + colour] = overWhite(rgba[4 * i + colour], rgba[4 * i + 3]);
  }
  return rgb;
}
