// PNG: a list of chunks, of which the IDATs are one zlib stream of rows. The platform unpacks it and checks its sum.
// The rest is read here, since the libraries unpack without a bound, or misread interlaced images of few bits.

import { concatBytes } from "@noble/hashes/utils.js";
import { latin1 } from "../../io/encodings.ts";
import { decompress } from "../../io/gzip.ts";
import { bytesSource } from "../../io/store.ts";
import { viewOf } from "../../io/words.ts";
import { MAX_IMAGE_BLOCKS } from "../../limits.ts";
import { orientationIn } from "./exif.ts";
import { type PngLayout, passesOf, rowsToRgb } from "./png-rows.ts";
import { cutImage, damagedImage, type ParsedImage } from "./shared.ts";

/** By colour type: grey, RGB, palette, grey with alpha, RGB with alpha. */
const COLOURS: Record<number, { channels: number; depths: number[] }> = {
  0: { channels: 1, depths: [1, 2, 4, 8, 16] },
  2: { channels: 3, depths: [8, 16] },
  3: { channels: 1, depths: [1, 2, 4, 8] },
  4: { channels: 2, depths: [8, 16] },
  6: { channels: 4, depths: [8, 16] },
};
const PALETTE = 3;
const XMP_KEYWORD = "XML:com.adobe.xmp";
/** The most that deflate can shrink anything. */
const BEST_RATIO = 1032;

export function parsePng(name: string, bytes: Uint8Array): ParsedImage | undefined {
  const view = viewOf(bytes);
  const chunks = new Map<string, Uint8Array>();
  const packed: Uint8Array[] = [];
  let cut = false;
  // A chunk is its length, its type, its data and a checksum.
  for (let at = 8, count = 1; at + 8 <= bytes.length && !chunks.has("IEND"); count++) {
    if (count > MAX_IMAGE_BLOCKS) throw damagedImage(name, `it has over ${MAX_IMAGE_BLOCKS} chunks`);
    const [type, end] = [latin1(bytes.subarray(at + 4, at + 8)), at + 8 + view.getUint32(at)];
    const data = bytes.subarray(at + 8, end);
    if (type === "CgBI") throw damagedImage(name, "Xcode has rewritten it in a form that only Apple reads");
    if (type === "IDAT") packed.push(data);
    cut = type === "IDAT" && end > bytes.length;
    if (end + 4 > bytes.length) break;
    if (["IHDR", "PLTE", "tRNS"].includes(type) && crc32(bytes.subarray(at + 4, end)) !== view.getUint32(end))
      throw damagedImage(name, `the checksum of its ${type} chunk is wrong`);
    const isXmp = type === "iTXt" && latin1(data.subarray(0, XMP_KEYWORD.length)) === XMP_KEYWORD;
    chunks.set(isXmp ? XMP_KEYWORD : type, data);
    at = end + 4;
  }
  if (packed.length === 0 && chunks.has("IEND")) throw damagedImage(name, "it has no pixels");
  if (packed.length === 0) return undefined;

  const layout = layoutOf(name, chunks);
  return {
    width: layout.width,
    height: layout.height,
    orientation: orientationIn(chunks.get("eXIf"), chunks.get(XMP_KEYWORD)),
    async decode() {
      if (cut) throw cutImage(name);
      const length = passesOf(layout).reduce((sum, pass) => sum + pass.height * (1 + pass.rowBytes), 0);
      return rowsToRgb(name, await unpack(name, concatBytes(...packed), length), layout);
    },
  };
}

function layoutOf(name: string, chunks: ReadonlyMap<string, Uint8Array>): PngLayout {
  const header = chunks.get("IHDR");
  if (header?.length !== 13) throw damagedImage(name, "it has no header");
  const [depth, colour, compression, filtering, interlacing] = header.subarray(8);
  if (!COLOURS[colour]?.depths.includes(depth) || compression !== 0 || filtering !== 0 || interlacing > 1)
    throw damagedImage(name, "its header describes no kind of PNG");
  const palette = colour === PALETTE ? chunks.get("PLTE") : undefined;
  if (colour === PALETTE && !palette) throw damagedImage(name, "it has no palette");
  return {
    ...{ width: viewOf(header).getUint32(0), height: viewOf(header).getUint32(4) },
    ...{ depth, channels: COLOURS[colour].channels, interlaced: interlacing === 1 },
    ...{ palette, transparency: chunks.get("tRNS") },
  };
}

/** The header says how long the rows are, so a stream that grows past that is stopped there. */
async function unpack(name: string, packed: Uint8Array, length: number): Promise<Uint8Array> {
  const wrongLength = (which: string): Error => damagedImage(name, `it has ${which} pixels than its header says`);
  if (length > BEST_RATIO * packed.length) throw wrongLength("fewer");

  const rows = new Uint8Array(length);
  let filled = 0;
  const broken = (): Error => damagedImage(name, "its pixels cannot be unpacked");
  for await (const bytes of decompress(bytesSource(name, packed), "deflate", broken)) {
    if (filled + bytes.length > length) throw wrongLength("more");
    rows.set(bytes, filled);
    filled += bytes.length;
  }
  if (filled < length) throw wrongLength("fewer");
  return rows;
}

/** A bit at a time, since it only sees small chunks. */
function crc32(bytes: Uint8Array): number {
  let crc = -1;
  for (let i = 0; i < bytes.length; i++) {
    crc ^= bytes[i];
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (-(crc & 1) & 0xedb88320);
  }
  return ~crc >>> 0;
}
