// Images that are written into a text file as data: URLs. They are not kept. One pass over the file's bytes finds where
// each lies, and it is read from there when it is needed.

import { InputError } from "../../errors.ts";
import { Checksum } from "../../io/checksum.ts";
import { latin1 } from "../../io/encodings.ts";
import type { Reread } from "../../io/records/shared.ts";
import { type ByteSource, readChunks } from "../../io/store.ts";
import { MAX_TEXT_LENGTH } from "../../limits.ts";

const OPENING = ";base64,";
/** JSON may escape a slash, and a writer may break the lines. */
const NO_DIGITS = /\\[nr]|[\\\s]/g;

export function isDataUrl(text: string): boolean {
  return /^data:/i.test(text);
}

export function bytesOfDataUrl(url: string): Uint8Array {
  const opening = url.slice(0, 200).indexOf(OPENING);
  if (opening < 0) throw new InputError("a data: URL must be in base64, as in data:image/png;base64,iVBOR...");
  return fromBase64(url.slice(opening + OPENING.length));
}

function fromBase64(text: string): Uint8Array {
  let binary: string;
  try {
    binary = atob(text.replace(NO_DIGITS, ""));
  } catch (cause) {
    throw new InputError("the base64 of a data: URL is damaged.", { cause });
  }
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}

/** Finds a data: URL in the file. It cannot in one that is compressed, or in UTF-16. */
export async function dataUrlFinder(source: ByteSource): Promise<(url: string) => Reread | undefined> {
  const places = new Map<string, Reread>();
  // `text` begins at `start` in the file. Within a URL, that is its first digit.
  let [text, start, isInside] = ["", 0, false];
  const advance = (count: number): void => {
    [text, start] = [text.slice(count), start + count];
  };
  for await (const chunk of readChunks(source, 2 ** 22)) {
    text += latin1(chunk);
    for (;;) {
      const end = isInside ? text.search(/[^A-Za-z\d+/=\\]/) : text.indexOf(OPENING);
      if (end < 0) break;
      if (isInside) places.set(keyOf(text.slice(0, end)), rereader(source, start, end));
      advance(isInside ? end : end + OPENING.length);
      isInside = !isInside;
    }
    if (text.length > MAX_TEXT_LENGTH) isInside = false;
    if (!isInside) advance(Math.max(0, text.length - OPENING.length));
  }
  if (isInside) places.set(keyOf(text), rereader(source, start, text.length));
  return (url) => places.get(keyOf(url.slice(url.indexOf(OPENING) + OPENING.length)));
}

function keyOf(digits: string): string {
  return new Checksum().update(digits.replace(NO_DIGITS, "")).hex();
}

function rereader(source: ByteSource, start: number, length: number): Reread {
  return async () => fromBase64(latin1(await source.read(start, length)));
}
