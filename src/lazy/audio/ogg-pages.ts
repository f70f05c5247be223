// Ogg's pages (RFC 3533), which carry a codec's packets. Each has a checksum, and a granule position: the count of
// samples up to the last packet that ends in it. The library for this, codec-parser, is under the LGPL and cannot seek.

import { concatBytes } from "@noble/hashes/utils.js";
import { type AudioSource, viewOf } from "./shared.ts";

const CAPTURE_PATTERN = 0x4f676753; // "OggS"
const HEADER_BYTES = 27;
const MAX_PAGE_BYTES = HEADER_BYTES + 255 + 255 * 255;
/** Only a comment that holds cover art is longer, and it is not read. */
const MAX_SEGMENTS = 1024;
const CHECKSUM_AT = 22;
const [CONTINUES, END_OF_STREAM] = [1, 4];

const CRC_TABLE = Int32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte << 24;
  for (let bit = 0; bit < 8; bit++) crc = (crc << 1) ^ ((crc >> 31) & 0x04c11db7);
  return crc;
});

export interface Page {
  readonly offset: number;
  readonly end: number;
  readonly serial: number;
  readonly sequence: number;
  /** -1 if no packet ends in the page. */
  readonly granule: number;
  /** Whether its first packet began in the page before. */
  readonly continues: boolean;
  readonly isLast: boolean;
  /** The sizes of its segments. One under 255 ends a packet. */
  readonly lacing: Uint8Array;
  readonly body: Uint8Array;
}

/** Undefined unless `bytes` start with a whole page whose checksum is right. */
function readPage(bytes: Uint8Array, offset: number): Page | undefined {
  const view = viewOf(bytes);
  if (bytes.length < HEADER_BYTES || view.getUint32(0) !== CAPTURE_PATTERN) return undefined;
  const bodyAt = HEADER_BYTES + bytes[HEADER_BYTES - 1];
  const lacing = bytes.subarray(HEADER_BYTES, bodyAt);
  const size = lacing.reduce((sum, segment) => sum + segment, bodyAt);
  if (size > bytes.length) return undefined;
  let crc = 0;
  for (let i = 0; i < size; i++)
    crc = (crc << 8) ^ CRC_TABLE[(crc >>> 24) ^ (i >= CHECKSUM_AT && i < CHECKSUM_AT + 4 ? 0 : bytes[i])];
  if (crc !== view.getInt32(CHECKSUM_AT, true)) return undefined;
  return {
    offset,
    end: offset + size,
    serial: view.getUint32(14, true),
    sequence: view.getUint32(18, true),
    granule: Number(view.getBigInt64(6, true)),
    continues: (bytes[5] & CONTINUES) !== 0,
    isLast: (bytes[5] & END_OF_STREAM) !== 0,
    lacing,
    body: bytes.subarray(bodyAt, size),
  };
}

/** The first page with a granule position at or after a byte offset, or the file's last. */
export async function findPage(source: AudioSource, from: number | "last"): Promise<Page | undefined> {
  const base = from === "last" ? Math.max(0, source.size - 2 * MAX_PAGE_BYTES) : from;
  const bytes = await source.read(base, Math.min(2 * MAX_PAGE_BYTES, source.size - base));
  for (let i = 0; i < bytes.length; i++) {
    const at = from === "last" ? bytes.length - 1 - i : i;
    const page = bytes[at] === CAPTURE_PATTERN >>> 24 && readPage(bytes.subarray(at), base + at);
    if (page && page.granule >= 0) return page;
  }
  return undefined;
}

/** The pages between two offsets, each with the packets that end in it. A packet that began earlier is left out. */
export async function* oggPages(
  source: AudioSource,
  offset: number,
  end: number,
): AsyncGenerator<Page & { packets: Uint8Array[] }> {
  let bytes: Uint8Array = new Uint8Array(0);
  let previous: Page | undefined;
  /** The segments so far of the next packet. Undefined while in a packet that began earlier. */
  let segments: Uint8Array[] | undefined;
  while (offset < end) {
    if (bytes.length < Math.min(MAX_PAGE_BYTES, end - offset))
      bytes = await source.read(offset, Math.min(2 * MAX_PAGE_BYTES, end - offset));
    const page = readPage(bytes, offset);
    if (!page) throw source.damaged(`the page at byte ${offset} fails its checksum`);
    if (previous && page.sequence !== previous.sequence + 1)
      throw source.damaged(`a page is missing before byte ${offset}`);
    if (!page.continues) segments = [];
    const packets: Uint8Array[] = [];
    let at = 0;
    for (const size of page.lacing) {
      segments?.push(page.body.subarray(at, at + size));
      at += size;
      if (size === 255) continue;
      if (segments) packets.push(concatBytes(...segments.slice(0, MAX_SEGMENTS)));
      segments = [];
    }
    yield { ...page, packets };
    [previous, offset, bytes] = [page, page.end, bytes.subarray(page.end - offset)];
  }
}
