// SentencePiece's "precompiled charsmap": the replacements that normalize a text, such as "ﬁ" by "fi". A model brings
// its own, so that its ids do not change with the version of Unicode.
//
//   4 bytes   the size of the trie
//   trie      32-bit units, which lead from the UTF-8 bytes of a key to the offset of its replacement
//   texts     the replacements, each ended by a zero byte
//
// The trie is a double array, as in the Darts-clone library. A node's children lie at `base ^ byte`, among those of
// other nodes, so each unit repeats the byte that leads to it. It also encodes its own base, and whether a key ends
// there. If one does, the unit at that base holds the offset of the replacement.

import { asBytes, asWords } from "../../io/words.ts";

const BLOCK = 256;
const ENDS_KEY = 1 << 8;
/** Marks a unit that holds an offset. No byte leads to it. */
const IS_OFFSET = 1 << 31;

const [encoder, decoder] = [new TextEncoder(), new TextDecoder("utf-8", { ignoreBOM: true })];

function partsOf(map: Uint8Array): { size: number; texts: Uint8Array } {
  const [size] = asWords(Uint32Array, map.subarray(0, 4));
  return { size, texts: map.subarray(4 + size) };
}

/** Whether the parts fit together. Reading a damaged trie is safe: it only finds other keys. */
export function isCharsMap(map: Uint8Array): boolean {
  if (map.length <= 4) return map.length === 0;
  const { size, texts } = partsOf(map);
  return size > 0 && size % 4 === 0 && texts.at(-1) === 0;
}

/** Returns the normalizer: a function that replaces the longest matching key at each position of a text. */
export function replacer(map: Uint8Array): (text: string) => string {
  if (map.length === 0) return (text) => decoder.decode(encoder.encode(text));
  const { size, texts } = partsOf(map);
  const units = asWords(Int32Array, map.subarray(4, 4 + size));
  const baseOf = (at: number): number => at ^ ((units[at] >>> 10) << (units[at] & (1 << 9) ? 8 : 0));

  return (text) => {
    const bytes = encoder.encode(text);
    const replaced: number[] = [];
    for (let start = 0, end = 0; start < bytes.length; start = end) {
      let offset: number | undefined;
      end = start + 1;
      for (let at = start, base = baseOf(0); at < bytes.length; at++) {
        const child = base ^ bytes[at];
        if (bytes[at] === 0 || (units[child] & (IS_OFFSET | 0xff)) !== bytes[at]) break;
        base = baseOf(child);
        if (units[child] & ENDS_KEY) [offset, end] = [units[base] & ~IS_OFFSET, at + 1];
      }
      if (offset === undefined) replaced.push(bytes[start]);
      else while (texts[offset]) replaced.push(texts[offset++]);
    }
    return decoder.decode(Uint8Array.from(replaced));
  };
}

/** A map that replaces each of these characters by a space. Every node gets a block of its own, which is simple. */
export function spacesMap(characters: string): Uint8Array {
  const block = (): number[] => new Array<number>(BLOCK).fill(IS_OFFSET);
  // The first block holds the root. The second is the base of every key's end, and says offset 0.
  const [endBase, rootBase] = [BLOCK, 2 * BLOCK];
  const units = [rootBase << 10, ...block().slice(1), ...block(), ...block()];
  for (const character of characters) {
    const bytes = encoder.encode(character);
    let base = rootBase;
    for (const [index, byte] of bytes.entries()) {
      const child = base ^ byte;
      if (index === bytes.length - 1) units[child] = ((child ^ endBase) << 10) | ENDS_KEY | byte;
      else if (units[child] === IS_OFFSET) units[child] = ((child ^ (units.push(...block()) - BLOCK)) << 10) | byte;
      base = child ^ (units[child] >>> 10);
    }
  }
  return Uint8Array.from([...asBytes(Int32Array.from([4 * units.length, ...units])), ...encoder.encode(" \0")]);
}
