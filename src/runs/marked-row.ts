// A training row as the model sees it, for the playground's preview and the runner's --show-row.

import type { Tokenizer } from "../data/tokenizers/tokenizer.ts";

/** A row's texts, special tokens included, split where the loss mask changes. `scored` marks the targets. */
export type MarkedRow = {
  name: string;
  tokens: number;
  scored: number;
  stretches: { text: string; scored: boolean }[];
  /** As the model sees them: [side, side, 3]. The text has a count in the place of each one's placeholders. */
  images?: { side: number; pixels: Uint8Array }[];
}[];

export function markTargets(
  name: string,
  { ids, lossMask }: { ids: Uint32Array; lossMask: Uint8Array },
  decode: (ids: Uint32Array) => string,
): MarkedRow[number] {
  // A stretch is what its tokens add to the text before it, since alone it might lose a leading space.
  const ends = [...ids.keys()].filter((at) => lossMask[at] !== lossMask[at + 1]).map((at) => at + 1);
  const stretches = ends.map((end, i) => ({
    text: decode(ids.subarray(0, end)).slice(i > 0 ? decode(ids.subarray(0, ends[i - 1])).length : 0),
    scored: lossMask[end - 1] === 1,
  }));
  return { name, tokens: ids.length, scored: lossMask.filter(Boolean).length, stretches };
}

/** With the targets between « and ». */
export function formatRow(row: MarkedRow): string {
  const texts = row.map(({ name, tokens, scored, stretches }) => {
    const marked = stretches.map(({ text, scored }) => (scored ? `«${text}»` : text));
    return `--- ${name}: ${tokens} tokens, ${scored} in the loss\n${marked.join("")}`;
  });
  return texts.join("\n");
}

/** Decoding leaves out special tokens, so each goes in as its own text. An image's placeholders are counted. */
export function decodeWithSpecials(tokenizer: Tokenizer, ids: Uint32Array, placeholder?: number): string {
  const added = new Map(tokenizer.addedTokens.map(({ id, content }) => [id, content]));
  const specials = [-1, ...[...ids.keys()].filter((at) => added.has(ids[at])), ids.length];
  let run = 0;
  const textOf = (at: number): string => {
    const text = added.get(ids[at]) ?? "";
    run = placeholder !== undefined && ids[at] === placeholder ? run + 1 : 0;
    return run === 0 ? text : ids[at + 1] === placeholder ? "" : `[${run} × ${text}]`;
  };
  return specials
    .slice(1)
    .map((at, i) => tokenizer.decode(ids.subarray(specials[i] + 1, at)) + textOf(at))
    .join("");
}
