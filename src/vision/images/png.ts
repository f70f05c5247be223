// Reads a PNG's chunks, each a length, a type, data and a CRC. The IDAT chunks together are one zlib stream of
// scanlines, which DecompressionStream inflates and png-scanlines.ts turns into RGB. No library is used: fast-png 8
// cannot read interlaced images of 1, 2 or 4 bits, and gives no EXIF.

import { latin1 } from "../../io/encodings.ts";
import { viewOf } from "../../io/words.ts";
import { readOrientation } from "./exif.ts";
import { type PngLayout, scanlinesToRgb } from "./png-scanlines.ts";
import { damagedImage, type ParsedImage, truncatedImage } from "./shared.ts";

/** By colour type: grey, RGB, palette, grey with alpha, RGB with alpha. */
const CHANNELS: Record<number, number> = { 0: 1, 2: 3, 3: 1, 4: 2, 6: 4 };
const PALETTE = 3;
const XMP_KEYWORD = "XML:com.adobe.xmp";

/** Undefined if `bytes` end before the first IDAT chunk. */
export function parsePng(name: string, bytes: Uint8Array): ParsedImage | undefined {
  const view = viewOf(bytes);
  const chunks = new Map<string, Uint8Array>();
  const compressed: Uint8Array[] = [];
  let isTruncated = false;
  for (let at = 8; at + 8 <= bytes.length && !chunks.has("IEND"); ) {
    const [type, end] = [latin1(bytes.subarray(at + 4, at + 8)), at + 8 + view.getUint32(at)];
    const data = bytes.subarray(at + 8, end);
    if (type === "CgBI") throw damagedImage(name, "Xcode has rewritten it in a form that only Apple reads");
    if (type === "IDAT") compressed.push(data);
    isTruncated = type === "IDAT" && end > bytes.length;
    if (end + 4 > bytes.length) break;
    // zlib's own checksum covers the IDAT chunks.
    if (["IHDR", "PLTE", "tRNS"].includes(type) && crc32(bytes.subarray(at + 4, end)) !== view.getUint32(end))
      throw damagedImage(name, `the checksum of its ${type} chunk is wrong`);
    const isXmp = type === "iTXt" && latin1(data.subarray(0, XMP_KEYWORD.length)) === XMP_KEYWORD;
    chunks.set(isXmp ? XMP_KEYWORD : type, data);
    at = end + 4;
  }
  if (compressed.length === 0) return undefined;

  const layout = readLayout(name, chunks);
  return {
    width: layout.width,
    height: layout.height,
    orientation: readOrientation(chunks.get("eXIf"), chunks.get(XMP_KEYWORD)),
    async decode() {
      if (isTruncated) throw truncatedImage(name);
      const inflated = new Blob(compressed as BlobPart[]).stream().pipeThrough(new DecompressionStream("deflate"));
      const scanlines = await new Response(inflated).arrayBuffer().catch(() => {
        throw damagedImage(name, "its pixels cannot be decompressed");
      });
      return scanlinesToRgb(name, new Uint8Array(scanlines), layout);
    },
  };
}

function readLayout(name: string, chunks: ReadonlyMap<string, Uint8Array>): PngLayout {
  const header = chunks.get("IHDR");
  if (header?.length !== 13) throw damagedImage(name, "it has no header");
  const [depth, colourType, , , interlacing] = header.subarray(8);
  const palette = colourType === PALETTE ? chunks.get("PLTE") : undefined;
  if (colourType === PALETTE && !palette) throw damagedImage(name, "it has no palette");
  return {
    width: viewOf(header).getUint32(0),
    height: viewOf(header).getUint32(4),
    depth,
    channels: CHANNELS[colourType],
    interlaced: interlacing === 1,
    palette,
    transparency: chunks.get("tRNS"),
  };
}

/** Bit by bit, with no table, since it only sees small chunks. */
function crc32(bytes: Uint8Array): number {
  let crc = -1;
  for (const byte of bytes) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (-(crc & 1) & 0xedb88320);
  }
  return ~crc >>> 0;
}
