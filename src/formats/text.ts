// The one place where a file's bytes become text. Readers above it see no byte-order mark and only "\n" line ends,
// so a file means the same whichever system saved it. Bytes that are not text are refused, never replaced.

import { InputError } from "../errors.ts";
import { type ByteSource, readChunks } from "./store.ts";

/** The most that is ever held as one string: a whole config or tokenizer, or one row of data. */
export const MAX_TEXT_LENGTH = 128 * 2 ** 20;

/** UTF-8, or UTF-16 with a byte-order mark, in pieces that never end inside a character. */
export async function* decodeText(source: ByteSource, chunkBytes?: number): AsyncIterable<string> {
  const encoding = encodingOf(await source.read(0, Math.min(2, source.size)));
  const decoder = new TextDecoder(encoding, { fatal: true });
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
        `the bytes are not valid ${encoding.toUpperCase()}. ` +
          "Save the file as UTF-8 text; if it is compressed or cut short, unpack it or copy it again.",
      );
    }
  }

  for await (const bytes of readChunks(source, chunkBytes)) {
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
  for await (const piece of decodeText(source)) text += piece;
  return text;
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

function encodingOf([first, second]: Uint8Array): string {
  if (first === 0xff && second === 0xfe) return "utf-16le";
  if (first === 0xfe && second === 0xff) return "utf-16be";
  return "utf-8";
}

function countLineEnds(text: string): number {
  let count = 0;
  for (let at = text.indexOf("\n"); at >= 0; at = text.indexOf("\n", at + 1)) count++;
  return count;
}

/** The text of a chunk up to its first fault. A decoder does not say where it failed, so this bisects. */
function validStart(chunk: Uint8Array, encoding: string): string {
  let start = 0; // Skip the tail of a character that the previous chunk began.
  while (encoding === "utf-8" && start < 3 && chunk[start] >> 6 === 2) start++;
  let text = "";
  for (let good = start, bad = chunk.length + 1; bad - good > 1; ) {
    const middle = (good + bad) >> 1;
    try {
      text = new TextDecoder(encoding, { fatal: true }).decode(chunk.subarray(start, middle), { stream: true });
      good = middle;
    } catch {
      bad = middle;
    }
    if (good === chunk.length) return ""; // The fault lies across the chunk's first bytes.
  }
  return text;
}

/** JSON as our files hold it. */
export function jsonText(value: unknown): string {
  return `${JSON.stringify(value, null, 2)}\n`;
}
