// A file's encoding is the one that its byte-order mark names, or else the one that was declared, or else UTF-8. Nothing
// is guessed: the code pages of different languages are all valid text in one another.

import { getBOMEncoding, normalizeEncoding, TextDecoder } from "@exodus/bytes/encoding-browser.js";
import { readUnpacked } from "./gzip.ts";
import type { ByteSource } from "./store.ts";

// Node 20's own decoder takes Windows-1252 for Latin-1. In a browser this is the platform's.
export { TextDecoder };

/** Release 0.1 read a file that was not UTF-8 as Windows-1252. Its runs resume with this in place of an encoding. */
export const AS_IN_RELEASE_1 = "utf-8-or-windows-1252";

/** WHATWG's name for a label such as "cp1250" or "latin1". Python's spellings, such as "latin-1", count too. */
export function encodingNamed(label: string): string | undefined {
  if (label === AS_IN_RELEASE_1) return label;
  const spellings = [label, label.replaceAll("_", "-").replace(/-sig$/i, ""), label.replace(/[-_]/g, "")];
  return spellings.map(normalizeEncoding).find((name) => name && name !== "replacement") ?? undefined;
}

/** The same file, with a declared encoding. */
export function inEncoding(source: ByteSource, encoding: string | undefined): ByteSource {
  return { name: source.name, size: source.size, read: (offset, length) => source.read(offset, length), encoding };
}

export async function encodingOf(source: ByteSource): Promise<string> {
  let start: Uint8Array = new Uint8Array(0);
  for await (start of readUnpacked(source, 3)) break;
  const declared = getBOMEncoding(start) ?? source.encoding ?? "utf-8";
  if (declared !== AS_IN_RELEASE_1) return declared;
  const decoder = new TextDecoder("utf-8", { fatal: true });
  try {
    for await (const bytes of readUnpacked(source)) decoder.decode(bytes, { stream: true });
    decoder.decode();
    return "utf-8";
  } catch {
    return "windows-1252";
  }
}

/** Each byte as the character of the same number. */
export function latin1(bytes: Uint8Array): string {
  return new globalThis.TextDecoder("utf-16le").decode(new Uint16Array(bytes));
}
