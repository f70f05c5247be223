// Which encoding a file has. UTF-16 says so with a byte-order mark. Windows-1252, which Excel and older versions of
// Notepad and PowerShell write, does not: it is taken only when the bytes are not UTF-8 and look like Western text.

export interface Decoder {
  /** Throws on bytes that are not text in its encoding. */
  decode(bytes: Uint8Array, options: { stream: boolean }): string;
}

export type Encoding = "utf-8" | "utf-16le" | "utf-16be" | "windows-1252";

/** The encoding is judged on this many bytes, from the first that is not ASCII. */
const EVIDENCE_BYTES = 4096;

/** What Windows-1252 has at 0x80 to 0x9F. Node 20's own decoder gives control characters for them. */
const WINDOWS_SIGNS = "€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";

const NOT_WESTERN = new RegExp(
  [
    "[\\x81\\x8d\\x8f\\x90\\x9d]", // Unused in Windows-1252.
    "[\\xc0-\\xff]{5}|([\\xb0-\\xfe][\\xa1-\\xfe])(?!\\1)([\\xb0-\\xfe][\\xa1-\\xfe]){2}", // Words of another script.
    "[\\xc2-\\xc5][\\x80-\\xbf]|\\xf0\\x9f", // UTF-8, so the file mixes encodings or is damaged.
    "[\\xe0-\\xef](?![\\x85\\x92\\x94\\xa0])[\\x80-\\xbf]{2}", // The same, but for the likes of "é…”" and "é »".
  ].join("|"),
);

/** Signs inside a word, where the code pages of DOS, the Mac and Central Europe have letters or an apostrophe. */
const OTHER_LATIN = /[a-z][\x82-\x84\x87-\x8a\x8c\x8e\x9f\xb3\xb9\xd5][a-z]/;

/** The same bytes, each chunk with its encoding. A start that is plain ASCII passes as UTF-8 until there is a choice. */
export async function* withEncoding(chunks: AsyncIterable<Uint8Array>): AsyncIterable<[Uint8Array, Encoding]> {
  let encoding: Encoding | undefined;
  let held: Uint8Array = new Uint8Array(0);
  let atStart = true;
  for await (const chunk of chunks) {
    if (encoding) {
      yield [chunk, encoding];
      continue;
    }
    let ascii = 0;
    while (held.length === 0 && ascii < chunk.length && chunk[ascii] < 0x80) ascii++;
    if (ascii > 0 && ascii < chunk.length) ascii--; // The letter before is evidence too.
    if (ascii > 0) {
      atStart = false;
      yield [chunk.subarray(0, ascii), "utf-8"];
    }
    const joined = new Uint8Array(held.length + chunk.length - ascii);
    joined.set(held);
    joined.set(chunk.subarray(ascii), held.length);
    held = joined;
    if (held.length < EVIDENCE_BYTES) continue;
    encoding = judge(held.subarray(0, EVIDENCE_BYTES), atStart);
    yield [held, encoding];
  }
  if (!encoding && held.length > 0) yield [held, judge(held, atStart)];
}

export function decoderFor(encoding: Encoding): Decoder {
  if (encoding !== "windows-1252") return new TextDecoder(encoding, { fatal: true });
  return {
    decode(bytes) {
      const text = latin1(bytes);
      if (NOT_WESTERN.test(text)) throw new TypeError("The bytes are not Western text.");
      return text.replace(/[\x80-\x9f]/g, (sign) => WINDOWS_SIGNS[sign.charCodeAt(0) - 0x80]);
    },
  };
}

/** The text of a chunk up to its first fault. A decoder does not say where it failed, so this bisects. */
export function validStart(chunk: Uint8Array, encoding: Encoding): string {
  let start = 0; // Skip the tail of a character that the previous chunk began.
  while (encoding === "utf-8" && start < 3 && chunk[start] >> 6 === 2) start++;
  let text = "";
  for (let good = start, bad = chunk.length + 1; bad - good > 1; ) {
    const middle = (good + bad) >> 1;
    const decoded = tryDecoding(chunk.subarray(start, middle), encoding);
    if (decoded === undefined) bad = middle;
    else [good, text] = [middle, decoded];
    if (good === chunk.length) return ""; // The fault lies across the chunk's first bytes.
  }
  return text;
}

function judge(bytes: Uint8Array, atStart: boolean): Encoding {
  if (atStart && bytes[0] === 0xff && bytes[1] === 0xfe) return "utf-16le";
  if (atStart && bytes[0] === 0xfe && bytes[1] === 0xff) return "utf-16be";
  const western = tryDecoding(bytes, "utf-8") === undefined && tryDecoding(bytes, "windows-1252") !== undefined;
  return western && !OTHER_LATIN.test(latin1(bytes)) ? "windows-1252" : "utf-8";
}

function tryDecoding(bytes: Uint8Array, encoding: Encoding): string | undefined {
  try {
    return decoderFor(encoding).decode(bytes, { stream: true });
  } catch {
    return undefined;
  }
}

/** Each byte as the character of the same number. */
export function latin1(bytes: Uint8Array): string {
  return new TextDecoder("utf-16le").decode(new Uint16Array(bytes));
}
