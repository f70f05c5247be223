// Token ids on disk, as nanoGPT and llm.c write them: little-endian 16- or 32-bit words, in llm.c's case after a header.
// They are read by range, so a file of any size costs no memory.

import { InputError } from "../errors.ts";
import { MAX_VOCABULARY } from "../limits.ts";
import { type ByteSource, checkRange } from "./store.ts";
import { asBytes, asWords } from "./words.ts";

export type TokenDtype = "u16" | "u32";

/** A sequence of token ids, wherever it is kept. */
export interface TokenSource {
  readonly name: string;
  readonly length: number;
  read(start: number, count: number): Promise<Uint32Array>;
}

const BYTES = { u16: 2, u32: 4 };

/** llm.c's header is 256 int32 words: magic, version, token count, then zeros. */
const HEADER_BYTES = 1024;
const HEADERS = [
  { magic: 20240520, version: 1, dtype: "u16" }, // GPT-2
  { magic: 20240801, version: 7, dtype: "u32" }, // Llama 3
] as const;

/** `dtype` is the width of a headerless file. It must be stated, and is refused if the content contradicts it. */
export async function openTokenFile(source: ByteSource, dtype?: TokenDtype): Promise<TokenSource> {
  const headerDtype = await readHeader(source);
  const type = headerDtype ?? dtype;
  if (!type) {
    throw new InputError(
      `${source.name} has no header, so the width of its tokens is unknown.\n` +
        "State it with `tokenDtype: u16` (as nanoGPT writes) or `tokenDtype: u32`.",
    );
  }
  const dataStart = headerDtype ? HEADER_BYTES : 0;
  const length = (source.size - dataStart) / BYTES[type];
  if (!Number.isInteger(length)) {
    throw new InputError(
      `${source.name} has ${source.size} bytes, which is not a whole number of ${type} tokens. ` +
        "It is cut short, or `tokenDtype` is wrong.",
    );
  }
  if (!headerDtype) await checkWidth(source, type);
  return {
    name: source.name,
    length,
    async read(start, count) {
      checkRange(source.name, start, count, length);
      const bytes = await source.read(dataStart + start * BYTES[type], count * BYTES[type]);
      return type === "u32" ? asWords(Uint32Array, bytes) : new Uint32Array(asWords(Uint16Array, bytes));
    },
  };
}

/**
 * Read as u16, a u32 file still gives valid ids: its own, each followed by its upper half. But that half is zero, or
 * tiny beside the lower one, which is never so for every second id of a u16 file.
 */
async function checkWidth(source: ByteSource, stated: TokenDtype): Promise<void> {
  const groups = Math.floor(source.size / 8);
  if (groups < 4) return; // Too short to tell, and to train on.
  // The largest 16-bit word at each of four places, in samples from the start, the middle and the end.
  const largest = [0, 0, 0, 0];
  const count = Math.min(groups, 2048);
  for (const start of [0, Math.floor((groups - count) / 2), groups - count]) {
    const words = asWords(Uint16Array, await source.read(8 * start, 8 * count));
    for (const [at, word] of words.entries()) largest[at % 4] = Math.max(largest[at % 4], word);
  }
  const [lower, upper] = [Math.max(largest[0], largest[2]), Math.max(largest[1], largest[3])];
  if (lower + upper === 0) return;
  const isWide = upper === 0 || (upper < MAX_VOCABULARY / 2 ** 16 && lower >= 2 ** 12);
  if (isWide && largest[2] + largest[3] === 0)
    throw new InputError(`${source.name} holds 64-bit integers. Save its tokens as uint16 or uint32.`);
  const found = isWide ? "u32" : "u16";
  if (found !== stated)
    throw new InputError(`${source.name} holds ${found} tokens, not ${stated}. Use \`tokenDtype: ${found}\`.`);
}

/** The width that an llm.c header declares, once it agrees with the file. Undefined if there is no header. */
async function readHeader(source: ByteSource): Promise<TokenDtype | undefined> {
  const words = Math.min(3, Math.floor(source.size / 4));
  const [magic, version, count] = asWords(Uint32Array, await source.read(0, 4 * words));
  const header = HEADERS.find((known) => known.magic === magic);
  if (!header) return undefined;
  if (source.size < HEADER_BYTES) throw new InputError(`${source.name} ends inside its llm.c header. Copy it again.`);
  if (version !== header.version) {
    throw new InputError(
      `${source.name} is an llm.c token file of version ${version}; only ${header.version} is read.`,
    );
  }
  const expected = HEADER_BYTES + count * BYTES[header.dtype];
  if (source.size !== expected) {
    throw new InputError(
      `${source.name}: its llm.c header counts ${count} tokens, which makes ${expected} bytes, ` +
        `but the file has ${source.size}. Copy it again.`,
    );
  }
  return header.dtype;
}

/** The narrowest width for a vocabulary (added tokens included), or the one asked for if every id fits it. */
export function chooseTokenDtype(vocabSize: number, wanted?: TokenDtype): TokenDtype {
  const narrowest = vocabSize <= 2 ** 16 ? "u16" : "u32";
  if (wanted === "u16" && narrowest === "u32") {
    throw new InputError(
      `A vocabulary of ${vocabSize} has ids above 65535, the most for u16. Use \`tokenDtype: u32\`.`,
    );
  }
  return wanted ?? narrowest;
}

/** The bytes of a headerless token file. An id that would wrap around is refused. */
export async function* writeTokenFile(
  chunks: AsyncIterable<Uint32Array>,
  dtype: TokenDtype,
): AsyncIterable<Uint8Array> {
  for await (const ids of chunks) {
    const tooWide = dtype === "u16" ? ids.find((id) => id > 0xffff) : undefined;
    if (tooWide !== undefined) throw new InputError(`Token id ${tooWide} does not fit u16. Use \`tokenDtype: u32\`.`);
    yield asBytes(dtype === "u16" ? new Uint16Array(ids) : ids);
  }
}
