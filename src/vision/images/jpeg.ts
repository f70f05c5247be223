// JPEG: a list of segments, each behind a marker. The decoder has no limits of its own, so they are walked here first,
// and it is given only those that make the picture.

import { concatBytes } from "@noble/hashes/utils.js";
import { latin1 } from "../../io/encodings.ts";
import { viewOf } from "../../io/words.ts";
import { MAX_IMAGE_BLOCKS, MAX_JPEG_SCANS } from "../../limits.ts";
import { orientationIn } from "./exif.ts";
import { decodeJpeg } from "./libjpeg.ts";
import { cutImage, damagedImage, type ParsedImage, unreadImage } from "./shared.ts";

const MARKER = { progressive: 0xc2, start: 0xd8, end: 0xd9, scan: 0xda, jfif: 0xe0, metadata: 0xe1, adobe: 0xee };
/** The headers of a baseline, an extended and a progressive frame, then those of the kinds that are not read. */
const FRAMES = [0xc0, 0xc1, MARKER.progressive];
const RARE_FRAMES = [0xc3, 0xc5, 0xc6, 0xc7, 0xc9, 0xca, 0xcb, 0xcd, 0xce, 0xcf, 0xf7];
/** Huffman codes, quantisers, the restart interval, and the colour space. */
const TABLES = [0xc4, 0xdb, 0xdd, MARKER.adobe];
const JFIF_VERSION_AT = 9;

interface Segment {
  readonly marker: number;
  /** With its marker and length. */
  readonly bytes: Uint8Array;
  readonly data: Uint8Array;
  /** The pixels that follow a scan's header. */
  readonly coded: Uint8Array;
}

export function parseJpeg(name: string, bytes: Uint8Array): ParsedImage | undefined {
  const segments = segmentsOf(name, bytes);
  const isWhole = segments.at(-1)?.marker === MARKER.end;
  const scans = segments.filter(({ marker }) => marker === MARKER.scan);
  if (scans.length === 0 && !isWhole) return undefined;
  if (segments.some(({ marker }) => RARE_FRAMES.includes(marker)))
    throw unreadImage(name, "a lossless, hierarchical or arithmetic-coded JPEG");
  const frames = segments.filter(({ marker }) => FRAMES.includes(marker));
  if (scans.length === 0 || frames.length !== 1 || frames[0].data.length < 6)
    throw damagedImage(name, "it does not have one header and then pixels");
  if (scans.length > MAX_JPEG_SCANS) throw damagedImage(name, `it has over ${MAX_JPEG_SCANS} scans`);

  const frame = viewOf(frames[0].data);
  const [bits, channels] = [frame.getUint8(0), frame.getUint8(5)];
  const size = { width: frame.getUint16(3), height: frame.getUint16(1) };
  if (bits !== 8) throw unreadImage(name, `a JPEG of ${bits} bits`);
  if (channels !== 1 && channels !== 3)
    throw unreadImage(name, channels === 4 ? "a CMYK JPEG" : `a JPEG of ${channels} channels`);
  const metadata = (start: string): Uint8Array | undefined =>
    segments.find(({ marker, data }) => marker === MARKER.metadata && latin1(data.subarray(0, start.length)) === start)
      ?.data;
  return {
    ...size,
    orientation: orientationIn(metadata("Exif\0"), metadata("http://ns.adobe.com/xap/")),
    async decode() {
      if (!isWhole) throw cutImage(name);
      // Each block of 8 x 8 takes a bit at least.
      if (size.width * size.height > 8 * 64 * scans.reduce((sum, { coded }) => sum + coded.length, 0))
        throw damagedImage(name, "it has fewer pixels than its header says");
      return decodeJpeg(name, essentials(segments, frames[0].marker === MARKER.progressive), size);
    },
  };
}

/** Up to the end marker, or as many as are whole. What follows the end, such as a phone's video, is left. */
function segmentsOf(name: string, bytes: Uint8Array): Segment[] {
  const segments: Segment[] = [];
  for (let at = nextMarker(bytes, 2); at < bytes.length; ) {
    if (segments.length === MAX_IMAGE_BLOCKS) throw damagedImage(name, `it has over ${MAX_IMAGE_BLOCKS} segments`);
    const marker = bytes[at + 1];
    const end = at + 2 + (marker === MARKER.end ? 0 : (bytes[at + 2] << 8) | bytes[at + 3]);
    if (end > bytes.length) break;
    const next = marker === MARKER.end ? bytes.length : nextMarker(bytes, end);
    const coded = bytes.subarray(end, marker === MARKER.scan ? next : end);
    segments.push({ marker, bytes: bytes.subarray(at, end), data: bytes.subarray(at + 4, end), coded });
    at = next;
  }
  return segments;
}

/** After 0xff, a 0 makes it a plain byte, another 0xff is padding, and 0xd0 to 0xd7 restart a scan from within. */
function nextMarker(bytes: Uint8Array, from: number): number {
  for (let at = from; at + 1 < bytes.length; at++) {
    if (bytes[at] !== 0xff) continue;
    const code = bytes[at + 1];
    if (code !== 0 && code !== 0xff && (code & 0xf8) !== 0xd0) return at;
  }
  return bytes.length;
}

/** The library fails on any warning, even of things that do the picture no harm. Those are left out or put right. */
function essentials(segments: readonly Segment[], isProgressive: boolean): Uint8Array {
  const parts = segments.flatMap(({ marker, bytes, coded }) => {
    if (marker === MARKER.jfif) return [bytes.map((byte, i) => (i === JFIF_VERSION_AT ? 1 : byte))];
    if (marker !== MARKER.scan) return [MARKER.end, ...FRAMES, ...TABLES].includes(marker) ? [bytes] : [];
    // Only a progressive scan uses the last three bytes of its header, and some phones leave them at zero.
    return isProgressive ? [bytes, coded] : [bytes.subarray(0, -3), Uint8Array.of(0, 63, 0), coded];
  });
  return concatBytes(Uint8Array.of(0xff, MARKER.start), ...parts);
}
