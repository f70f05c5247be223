// Images embedded in a text file as data: URLs. Holding them all would fill the memory, so one pass over the file finds
// each one's byte range, and it is read again from there when a batch needs it.

import { InputError } from "../../errors.ts";
import { Checksum } from "../../io/checksum.ts";
import { latin1 } from "../../io/encodings.ts";
import type { Reread } from "../../io/records/shared.ts";
import { type ByteSource, readChunks } from "../../io/store.ts";

const BASE64_MARKER = ";base64,";
/** JSON may escape a slash, and a writer may break the lines. */
const ESCAPES_AND_SPACE = /\\[nr]|[\\\s]/g;

export function isDataUrl(text: string): boolean {
  return /^data:/i.test(text);
}

export function bytesOfDataUrl(url: string): Uint8Array {
  const marker = url.slice(0, 200).indexOf(BASE64_MARKER);
  if (marker < 0) throw new InputError("a data: URL must be in base64, as in data:image/png;base64,iVBOR...");
  return fromBase64(url.slice(marker + BASE64_MARKER.length));
}

function fromBase64(text: string): Uint8Array {
  let binary: string;
  try {
    binary = atob(text.replace(ESCAPES_AND_SPACE, ""));
  } catch (cause) {
    throw new InputError("the base64 of a data: URL is damaged.", { cause });
  }
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}

/** Indexes the file's data: URLs by a hash of their base64. It finds none in a compressed or UTF-16 file. */
export async function dataUrlFinder(source: ByteSource): Promise<(url: string) => Reread | undefined> {
  const readers = new Map<string, Reread>();
  // `text` begins at byte `start` of the file. Inside a URL, that is where its base64 begins.
  let [text, start, isInside] = ["", 0, false];
  const advance = (count: number): void => {
    [text, start] = [text.slice(count), start + count];
  };
  for await (const chunk of readChunks(source, 2 ** 22)) {
    text += latin1(chunk);
    for (;;) {
      const end = isInside ? text.search(/[^A-Za-z\d+/=\\]/) : text.indexOf(BASE64_MARKER);
      if (end < 0) break;
      if (isInside) readers.set(keyOf(text.slice(0, end)), rereader(source, start, end));
      advance(isInside ? end : end + BASE64_MARKER.length);
      isInside = !isInside;
    }
    if (!isInside) advance(Math.max(0, text.length - BASE64_MARKER.length));
  }
  if (isInside) readers.set(keyOf(text), rereader(source, start, text.length));
  return (url) => readers.get(keyOf(url.slice(url.indexOf(BASE64_MARKER) + BASE64_MARKER.length)));
}

function keyOf(base64: string): string {
  return new Checksum().update(base64.replace(ESCAPES_AND_SPACE, "")).hex();
}

function rereader(source: ByteSource, start: number, length: number): Reread {
  return async () => fromBase64(latin1(await source.read(start, length)));
}
