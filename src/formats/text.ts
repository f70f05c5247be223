// The one place where a file's bytes become text. Readers above it see no byte-order mark and only "\n" line ends,
// so a file means the same whichever system saved it. Bytes that are not text are refused, never replaced.

import { InputError } from "../errors.ts";
import { decoderFor, type Encoding, validStart, withEncoding } from "./encodings.ts";
import { readUnpacked } from "./gzip.ts";
import type { ByteSource } from "./store.ts";

/** The most that is ever held as one string: a whole config or tokenizer, or one row of data. */
export const MAX_TEXT_LENGTH = 128 * 2 ** 20;
const START_LENGTH = 1 << 16;

/** UTF-8, UTF-16 with a byte-order mark or Windows-1252, plain or gzip, in pieces that never end inside a character. */
export async function* decodeText(source: ByteSource, chunkBytes?: number): AsyncIterable<string> {
  let encoding: Encoding = "utf-8";
  let decoder = decoderFor(encoding);
  let line = 1;
  let afterReturn = false;

  function refuse(textBefore: string, problem: string): never {
    throw new InputError(`${source.name}, line ${line + countLineEnds(textBefore)}: ${problem}`);
  }
  function decode(bytes: Uint8Array, stream: boolean): string {
    try {
      return decoder.decode(bytes, { stream });
    } catch {
      return refuse(
        validStart(bytes, encoding),
        `the bytes are not valid ${encoding === "windows-1252" ? "UTF-8 or Windows-1252" : encoding.toUpperCase()}. ` +
          "Save the file as UTF-8 text; if it is compressed or cut short, unpack it or copy it again.",
      );
    }
  }

  for await (const [bytes, found] of withEncoding(readUnpacked(source, chunkBytes))) {
    if (found !== encoding) [encoding, decoder] = [found, decoderFor(found)];
    const raw = decode(bytes, true);
    if (!raw) continue;
    const text = (afterReturn && raw[0] === "\n" ? raw.slice(1) : raw).replace(/\r\n?/g, "\n");
    afterReturn = raw.endsWith("\r");
    const zero = text.indexOf("\0");
    if (zero >= 0) {
      refuse(text.slice(0, zero), "a zero byte, so this is binary data or an unknown encoding. Save it as UTF-8 text.");
    }
    line += countLineEnds(text);
    if (text) yield text;
  }
  decode(new Uint8Array(0), false); // Throws if the file ends inside a character.
}

export async function readText(source: ByteSource): Promise<string> {
  if (source.size > MAX_TEXT_LENGTH) {
    throw new InputError(`${source.name} has ${source.size} bytes; at most ${MAX_TEXT_LENGTH} are read as one text.`);
  }
  let text = "";
  for await (const piece of decodeText(source)) {
    text += piece;
    if (text.length > MAX_TEXT_LENGTH) {
      throw new InputError(`${source.name} unpacks to over ${MAX_TEXT_LENGTH} characters, too many for one text.`);
    }
  }
  return text;
}

/** Enough of a text to tell its format, without the blank space before it. Empty if the whole file is blank. */
export async function readStart(source: ByteSource): Promise<string> {
  let start = "";
  for await (const piece of decodeText(source, START_LENGTH)) {
    start += start ? piece : piece.trimStart();
    if (start.length >= START_LENGTH) break;
  }
  return start.slice(0, START_LENGTH);
}

export async function readJson(source: ByteSource): Promise<unknown> {
  return parseJson(source.name, await readText(source));
}

export function parseJson(where: string, text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (cause) {
    throw new InputError(`${where}: not valid JSON (${(cause as Error).message}).`, { cause });
  }
}

export function isJsonObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function countLineEnds(text: string): number {
  let count = 0;
  for (let at = text.indexOf("\n"); at >= 0; at = text.indexOf("\n", at + 1)) count++;
  return count;
}

/** JSON as our files hold it. */
export function jsonText(value: unknown): string {
  return `${JSON.stringify(value, null, 2)}\n`;
}
