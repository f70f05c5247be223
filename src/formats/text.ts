// The one place where a file's bytes become text. Readers above it see no byte-order mark and only "\n" line ends,
// so a file means the same whichever system saved it. Bytes that are not text are refused, never replaced.

import { InputError } from "../errors.ts";
import { MAX_JSON_VALUES, MAX_NESTING, MAX_TEXT_LENGTH } from "../limits.ts";
import { decoderFor, type Encoding, validStart, withEncoding } from "./encodings.ts";
import { readUnpacked } from "./gzip.ts";
import type { ByteSource } from "./store.ts";

const START_LENGTH = 1 << 16;

/** What people and other languages put in JSON, which the parser's own message does not name. */
const JSON_SLIPS: [RegExp, string][] = [
  [/^[ \t]*(\/[/*]|#)/m, "JSON allows no comments."],
  [/,\s*[}\]]/, "JSON allows no comma before a closing bracket."],
  [/: *(NaN|-?Infinity|None)\s*[,}]/, "JSON has no NaN, Infinity or None: write null."],
  [/^\s*\{\s*['“]/, "JSON needs straight double quotes."],
];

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

export async function readText(source: ByteSource, limit = MAX_TEXT_LENGTH): Promise<string> {
  const tooLong = (): InputError => new InputError(`${source.name} is too long: it may have at most ${limit} bytes.`);
  if (source.size > limit) throw tooLong();
  let text = "";
  for await (const piece of decodeText(source)) {
    text += piece;
    if (text.length > limit) throw tooLong();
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
  checkJsonSize(where, text);
  try {
    return JSON.parse(text);
  } catch (cause) {
    const slip = JSON_SLIPS.find(([pattern]) => pattern.test(text))?.[1] ?? "";
    throw new InputError(`${where}: not valid JSON (${(cause as Error).message}). ${slip}`.trimEnd(), { cause });
  }
}

/** JSON.parse has no limits of its own. */
function checkJsonSize(where: string, text: string): void {
  let [depth, values, inString] = [0, 0, false];
  for (let at = 0; at < text.length; at++) {
    const char = text[at];
    if (char === '"') inString = !inString;
    else if (inString) at += char === "\\" ? 1 : 0;
    else if (char === "}" || char === "]") depth--;
    else if (char === "{" || char === "[" || char === ",") {
      if (char !== "," && ++depth > MAX_NESTING) {
        throw new InputError(`${where}: JSON may nest at most ${MAX_NESTING} levels deep.`);
      }
      if (++values > MAX_JSON_VALUES) {
        throw new InputError(
          `${where}: one JSON text may hold at most ${MAX_JSON_VALUES} values. Write one row a line.`,
        );
      }
    }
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
