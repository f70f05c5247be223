// Decodes an image file to upright RGB pixels. The format is recognised by its magic bytes, not by the file's name. A
// canvas would be simpler, but it gives different bytes in each browser, and Node has none.

import { InputError } from "../../errors.ts";
import { latin1 } from "../../io/encodings.ts";
import type { ByteSource } from "../../io/store.ts";
import { MAX_IMAGE_PIXELS } from "../../limits.ts";
import { applyOrientation, orientedSize } from "./exif.ts";
import { parseJpeg } from "./jpeg.ts";
import { parsePng } from "./png.ts";
import {
  damagedImage,
  type ParsedImage,
  type RgbImage,
  type Size,
  truncatedImage,
  unsupportedImage,
} from "./shared.ts";
import { parseWebp } from "./webp.ts";

export interface ImageInfo extends Size {
  readonly type: "image/png" | "image/jpeg" | "image/webp";
}

/** Most headers fit in this, and so take one read. */
const HEAD_BYTES = 2 ** 16;

const PARSERS = { "image/png": parsePng, "image/jpeg": parseJpeg, "image/webp": parseWebp };

/** Formats that an error can name. DICOM comes first, since its preamble may be a TIFF header. */
const UNSUPPORTED: [RegExp, string][] = [
  [/^.{128}DICM/s, "DICOM"],
  [/^GIF8[79]a/, "a GIF"],
  [/^(II[*+]\0|MM\0[*+])/, "a TIFF, or a camera's raw file"],
  [/^.{4}ftyp(.{4}){0,8}avi[fs]/s, "AVIF"],
  [/^.{4}ftyp(he[iv][cxms]|m[is]f1)/s, "HEIC"],
  [/^BM.{4}\0{4}/s, "a BMP"],
  [/^(.{4}jP {2}|\xff\x4f\xff\x51)/s, "JPEG 2000"],
  [/^(.{4}JXL |\xff\n)/s, "JPEG XL"],
  [/^%PDF/, "a PDF"],
  [/^(\xef\xbb\xbf)?\s*</, "SVG or a web page"],
];

/** The size and type, from the header alone. Damage further on is not seen. */
export async function probeImage(source: ByteSource): Promise<ImageInfo> {
  const { image, type } = await parse(source, HEAD_BYTES);
  return { ...orientedSize(image, image.orientation), type };
}

/** Transparency is composited over white. Colour profiles and gamma are ignored, as transformers ignores them. */
export async function decodeImage(source: ByteSource): Promise<RgbImage> {
  const { image } = await parse(source, source.size);
  return applyOrientation({ width: image.width, height: image.height, rgb: await image.decode() }, image.orientation);
}

/** Reads `length` bytes, and more if the header is longer. */
async function parse(source: ByteSource, length: number): Promise<{ image: ParsedImage; type: ImageInfo["type"] }> {
  const { name, size } = source;
  if (size === 0) throw new InputError(`${name} is empty.`);
  const bytes = await source.read(0, Math.min(length, size));
  const type = typeOf(name, latin1(bytes.subarray(0, 132)));
  const image = PARSERS[type](name, bytes);
  if (!image && length >= size) throw truncatedImage(name);
  if (!image) return parse(source, 8 * length);

  const { width, height } = image;
  if (width === 0 || height === 0) throw damagedImage(name, `its size is ${width} x ${height}`);
  if (width * height > MAX_IMAGE_PIXELS)
    throw new InputError(`${name} is too large, at ${width} x ${height}: the limit is ${MAX_IMAGE_PIXELS} pixels.`);
  return { image, type };
}

function typeOf(name: string, magic: string): ImageInfo["type"] {
  if (magic.startsWith("\x89PNG\r\n\x1a\n")) return "image/png";
  if (magic.startsWith("\xff\xd8\xff")) return "image/jpeg";
  if (/^RIFF.{4}WEBP/s.test(magic)) return "image/webp";
  if (magic.startsWith("version https://git-lfs"))
    throw new InputError(`${name} is a Git LFS pointer, not the image. Fetch that with: git lfs pull`);
  throw unsupportedImage(
    name,
    UNSUPPORTED.find(([pattern]) => pattern.test(magic))?.[1] ?? "not an image of a known kind",
  );
}
