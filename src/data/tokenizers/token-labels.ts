// A readable label for a single token. Decoding it alone would not do: that leaves out special tokens, may drop a
// leading space, and gives U+FFFD for every partial character.

import { BYTE_CHARACTERS } from "./byte-level.ts";
import type { Tokenizer } from "./tokenizer.ts";

const VISIBLE_SPACES: Record<string, string> = { " ": "␣", "\n": "↵", "\t": "⇥" };

const vocabularies = new WeakMap<Tokenizer, Map<number, string>>();

/** A space is shown as ␣, a byte of a partial character as <E2>, and an id that has no token as #300. */
export function tokenLabel(tokenizer: Tokenizer, id: number): string {
  const text = tokenizer.addedTokens.find((token) => token.id === id)?.content ?? textOf(tokenizer, id);
  const mark = (character: string): string =>
    VISIBLE_SPACES[character] ?? `<U+${hex(character.codePointAt(0) as number, 4)}>`;
  return text.replace(/[\p{White_Space}\p{C}]/gu, mark) || `#${id}`;
}

function textOf(tokenizer: Tokenizer, id: number): string {
  // Decoding after another token keeps the leading space.
  const before = tokenizer.encode("a", { addSpecialTokens: false });
  const text = tokenizer.decode([...before, id]).slice(tokenizer.decode(before).length);
  const bytes = text.includes("\uFFFD") && bytesOf(pieceOf(tokenizer, id));
  return bytes ? describeBytes(bytes) : text;
}

/** The token as tokenizer.json writes it. */
function pieceOf(tokenizer: Tokenizer, id: number): string {
  if (!vocabularies.has(tokenizer)) {
    const vocab: Record<string, number> = JSON.parse(tokenizer.files["tokenizer.json"]).model.vocab;
    vocabularies.set(tokenizer, new Map(Object.entries(vocab).map(([piece, number]) => [number, piece])));
  }
  return vocabularies.get(tokenizer)?.get(id) ?? "";
}

/** SentencePiece writes a byte as <0xE2>, and a byte-level vocabulary has a character for each. */
function bytesOf(piece: string): number[] | undefined {
  if (/^<0x[0-9A-F]{2}>$/.test(piece)) return [Number(piece.slice(1, -1))];
  const bytes = [...piece].map((character) => BYTE_CHARACTERS.indexOf(character));
  return bytes.length > 0 && !bytes.includes(-1) ? bytes : undefined;
}

/** Whole characters as themselves, and the other bytes as numbers. */
function describeBytes(bytes: readonly number[]): string {
  if (bytes.length === 0) return "";
  const decode = (length: number): string => new TextDecoder().decode(Uint8Array.from(bytes.slice(0, length)));
  const length = [1, 2, 3, 4].find((count) => !decode(count).includes("\uFFFD"));
  return (length ? decode(length) : `<${hex(bytes[0], 2)}>`) + describeBytes(bytes.slice(length ?? 1));
}

function hex(value: number, digits: number): string {
  return value.toString(16).toUpperCase().padStart(digits, "0");
}
