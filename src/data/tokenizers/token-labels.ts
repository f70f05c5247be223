// One token as a reader can tell it from the others. Decoding it alone would not do: that leaves out special tokens,
// may drop a leading space, and gives the same mark for every part of a character.

import { byteLevelFiles } from "./byte-level.ts";
import type { Tokenizer } from "./tokenizer.ts";

const MARKS: Record<string, string> = { " ": "␣", "\n": "↵", "\t": "⇥" };

const vocabularies = new WeakMap<Tokenizer, Map<number, string>>();
let bytesByCharacter: Record<string, number> | undefined;

/** A space is ␣, a byte that is part of a character is as <E2>, and a row of the table that has no token is as #300. */
export function tokenLabel(tokenizer: Tokenizer, id: number): string {
  const text = tokenizer.addedTokens.find((token) => token.id === id)?.content ?? textOf(tokenizer, id);
  const mark = (character: string): string => MARKS[character] ?? `<U+${hex(character.codePointAt(0) as number, 4)}>`;
  return text.replace(/[\p{White_Space}\p{C}]/gu, mark) || `#${id}`;
}

function textOf(tokenizer: Tokenizer, id: number): string {
  const before = tokenizer.encode("a", { addSpecialTokens: false });
  const text = tokenizer.decode([...before, id]).slice(tokenizer.decode(before).length);
  const bytes = text.includes("\uFFFD") && bytesOf(pieceOf(tokenizer, id));
  return bytes ? spell(bytes) : text;
}

/** The token as tokenizer.json writes it. */
function pieceOf(tokenizer: Tokenizer, id: number): string {
  const pieces =
    vocabularies.get(tokenizer) ??
    new Map(Object.entries(vocabularyIn(tokenizer.files)).map(([piece, number]) => [number, piece]));
  vocabularies.set(tokenizer, pieces);
  return pieces.get(id) ?? "";
}

function vocabularyIn(files: Record<string, string>): Record<string, number> {
  return JSON.parse(files["tokenizer.json"]).model.vocab;
}

/** SentencePiece writes a byte as <0xE2>, and a byte-level vocabulary has a character for each. */
function bytesOf(piece: string): number[] | undefined {
  if (/^<0x[0-9A-F]{2}>$/.test(piece)) return [Number(piece.slice(1, -1))];
  bytesByCharacter ??= { ...vocabularyIn(byteLevelFiles([])), ÿ: 0xff };
  const bytes = [...piece].map((character) => bytesByCharacter?.[character]);
  return bytes.length > 0 && bytes.every((byte) => byte !== undefined) ? bytes : undefined;
}

/** Whole characters as themselves, and the other bytes as numbers. */
function spell(bytes: readonly number[]): string {
  if (bytes.length === 0) return "";
  const decode = (length: number): string => new TextDecoder().decode(Uint8Array.from(bytes.slice(0, length)));
  const length = [1, 2, 3, 4].find((count) => !decode(count).includes("\uFFFD"));
  return (length ? decode(length) : `<${hex(bytes[0], 2)}>`) + spell(bytes.slice(length ?? 1));
}

function hex(value: number, digits: number): string {
  return value.toString(16).toUpperCase().padStart(digits, "0");
}
