// The one place where a file's bytes become text. Readers above it see no byte-order mark and only "\n" line ends,
// so a file means the same whichever system saved it. Bytes that are not text are refused, never replaced.

import { InputError } from "../errors.ts";
import { MAX_TEXT_LENGTH } from "../limits.ts";
import { encodingOf, TextDecoder } from "./encodings.ts";
import { readUnpacked } from "./gzip.ts";
import type { ByteSource } from "./store.ts";

const START_LENGTH = 1 << 16;

/** Common mistakes in JSON, which JSON.parse's own message does not name. */
const JSON_MISTAKES: [RegExp, string][] = [
  [/^[ \t]*(\/[/*]|#)/m, "JSON allows no comments."],
  [/,\s*[}\]]/, "JSON allows no comma before a closing bracket."],
  [/: *(NaN|-?Infinity|None)\s*[,}]/, "JSON has no NaN, Infinity or None: write null."],
  [/^\s*\{\s*['“]/, "JSON needs straight double quotes."],
];

/** Plain or gzip, in chunks that never end inside a character. */
export async function* decodeText(source: ByteSource, chunkBytes?: number): AsyncIterable<string> {
  const encoding = await encodingOf(source);
  const decoder = new TextDecoder(encoding, { fatal: true });
  let [line, offset] = [1, 0];
  let afterReturn = false;

  function refuse(textBefore: string, problem: string): never {
    throw new InputError(`${source.name}, line ${line + countLineEnds(textBefore)}: ${problem}`);
  }
  async function decode(bytes: Uint8Array, stream: boolean): Promise<string> {
    try {
      return decoder.decode(bytes, { stream });
    } catch {
      const advice = source.encoding
        ? "Name the file's encoding with `encoding`, such as windows-1252 for Western Europe or windows-1250 for Central."
        : "Save the file as UTF-8.";
      const before = await validText(source, encoding, offset, chunkBytes);
      return refuse(normalized(before, afterReturn), `the bytes are not valid ${encoding.toUpperCase()}. ${advice}`);
    }
  }

  for await (const bytes of readUnpacked(source, chunkBytes)) {
    const raw = await decode(bytes, true);
    offset += bytes.length;
    if (!raw) continue;
    const text = normalized(raw, afterReturn);
    afterReturn = raw.endsWith("\r");
    const zero = text.indexOf("\0");
    if (zero >= 0) {
      refuse(text.slice(0, zero), "a zero byte, so this is binary data or an unknown encoding. Save it as UTF-8 text.");
    }
    line += countLineEnds(text);
    if (text) yield text;
  }
  await decode(new Uint8Array(0), false); // Throws if the file ends inside a character.
}

function normalized(text: string, afterReturn: boolean): string {
  return (afterReturn && text[0] === "\n" ? text.slice(1) : text).replace(/\r\n?/g, "\n");
}

/** A decoder does not say where it failed. So this reads the file again, and from `offset` on a byte at a time. */
async function validText(source: ByteSource, encoding: string, offset: number, chunkBytes?: number): Promise<string> {
  const decoder = new TextDecoder(encoding, { fatal: true });
  let [text, at] = ["", 0];
  try {
    for await (const bytes of readUnpacked(source, chunkBytes)) {
      const known = Math.max(0, Math.min(bytes.length, offset - at));
      decoder.decode(bytes.subarray(0, known), { stream: true });
      for (let i = known; i < bytes.length; i++) text += decoder.decode(bytes.subarray(i, i + 1), { stream: true });
      at += bytes.length;
    }
  } catch {
    // This is the invalid byte.
  }
  return text;
}

export async function readText(source: ByteSource, limit = MAX_TEXT_LENGTH): Promise<string> {
  const tooLong = (): InputError => new InputError(`${source.name} is too long: it may have at most ${limit} bytes.`);
  if (source.size > limit) throw tooLong();
  let text = "";
  for await (const chunk of decodeText(source)) {
    text += chunk;
    if (text.length > limit) throw tooLong();
  }
  return text;
}

/** Enough of a text to tell its format, without the blank space before it. Empty if the whole file is blank. */
export async function readStart(source: ByteSource): Promise<string> {
  let start = "";
  for await (const chunk of decodeText(source, START_LENGTH)) {
    start += start ? chunk : chunk.trimStart();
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
    const hint = JSON_MISTAKES.find(([pattern]) => pattern.test(text))?.[1] ?? "";
    throw new InputError(`${where}: not valid JSON (${(cause as Error).message}). ${hint}`.trimEnd(), { cause });
  }
}

export function isJsonObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Number);
}

export function countLineEnds(text: string): number {
  let count = 0;
  for (let at = text.indexOf("\n"); at >= 0; at = text.indexOf("\n", at + 1)) count++;
  return count;
}

/** Indented JSON with a final newline. */
export function jsonText(value: unknown): string {
  return `${JSON.stringify(value, null, 2)}\n`;
}
