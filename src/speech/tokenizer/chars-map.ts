// SentencePiece's "precompiled charsmap": the replacements that normalize a text, such as "ﬁ" by "fi". A model brings
// its own, so that its ids do not change with the version of Unicode.
//
//   4 bytes   the size of the trie
//   trie      32-bit units, which lead from the UTF-8 bytes of a key to the place of its replacement
//   texts     the replacements, each ended by a zero byte
//
// The trie is a double array. A node's children lie at `base ^ byte`, among those of other nodes, so each unit repeats
// the byte that leads to it. It also says how to get its own base, and whether a key ends there. If one does, the unit
// at the base holds the place.

import { asBytes, asWords } from "../../io/words.ts";
import { MAX_REPLACEMENT_BYTES } from "../../limits.ts";

const BLOCK = 256;
const ENDS_KEY = 1 << 8;
/** Marks a unit that holds a place. No byte leads to it. */
const IS_PLACE = 1 << 31;

const [encoder, decoder] = [new TextEncoder(), new TextDecoder("utf-8", { ignoreBOM: true })];

function partsOf(map: Uint8Array): { size: number; texts: Uint8Array } {
  const [size] = asWords(Uint32Array, map.subarray(0, 4));
  return { size, texts: map.subarray(4 + size) };
}

/** Whether the parts fit together. Reading a damaged trie is safe: it only finds other keys. */
export function checkCharsMap(map: Uint8Array): boolean {
  if (map.length <= 4) return map.length === 0;
  const { size, texts } = partsOf(map);
  if (size === 0 || size % 4 !== 0 || texts.at(-1) !== 0) return false;
  for (let start = 0, end = 0; start < texts.length; start = end + 1) {
    end = texts.indexOf(0, start);
    if (end - start > MAX_REPLACEMENT_BYTES) return false;
  }
  return true;
}

/** A function that goes through a text and replaces the longest key at each place. */
export function replacer(map: Uint8Array): (text: string) => string {
  if (map.length === 0) return (text) => decoder.decode(encoder.encode(text));
  const { size, texts } = partsOf(map);
  const units = asWords(Int32Array, map.subarray(4, 4 + size));
  const baseOf = (at: number): number => at ^ ((units[at] >>> 10) << (units[at] & (1 << 9) ? 8 : 0));

  return (text) => {
    const bytes = encoder.encode(text);
    const replaced: number[] = [];
    for (let start = 0, end = 0; start < bytes.length; start = end) {
      let place: number | undefined;
      end = start + 1;
      const last = Math.min(bytes.length, start + MAX_REPLACEMENT_BYTES);
      for (let at = start, base = baseOf(0); at < last; at++) {
        const child = base ^ bytes[at];
        if (bytes[at] === 0 || (units[child] & (IS_PLACE | 0xff)) !== bytes[at]) break;
        base = baseOf(child);
        if (units[child] & ENDS_KEY) [place, end] = [units[base] & ~IS_PLACE, at + 1];
      }
      if (place === undefined) replaced.push(bytes[start]);
      else while (texts[place]) replaced.push(texts[place++]);
    }
    return decoder.decode(Uint8Array.from(replaced));
  };
}

/** A map that replaces each of these letters by a space. Every node gets a block of its own, which is simple. */
export function spacesMap(letters: string): Uint8Array {
  const block = (): number[] => new Array<number>(BLOCK).fill(IS_PLACE);
  // The first block holds the root. The second is the base of every key's end, and says place 0.
  const [endBase, rootBase] = [BLOCK, 2 * BLOCK];
  const units = [rootBase << 10, ...block().slice(1), ...block(), ...block()];
  for (const letter of letters) {
    const bytes = encoder.encode(letter);
    let base = rootBase;
    for (const [index, byte] of bytes.entries()) {
      const child = base ^ byte;
      if (index === bytes.length - 1) units[child] = ((child ^ endBase) << 10) | ENDS_KEY | byte;
      else if (units[child] === IS_PLACE) units[child] = ((child ^ (units.push(...block()) - BLOCK)) << 10) | byte;
      base = child ^ (units[child] >>> 10);
    }
  }
  return Uint8Array.from([...asBytes(Int32Array.from([4 * units.length, ...units])), ...encoder.encode(" \0")]);
}
