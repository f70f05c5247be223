// Runs a tokenizer.json through @huggingface/tokenizers. Models were trained with the Rust library, and the JavaScript
// one silently differs from it in a few places. Each difference is patched here, or refused at load.

import { InputError } from "../../errors.ts";
import { isJsonObject } from "../../io/text.ts";
import type * as Tokenizers from "../../lazy/tokenizers.ts";
import { spellBytes, WORD_PATTERN } from "./byte-level.ts";
import { memoize } from "./memoize.ts";

const CACHED_WORDS = 2 ** 16;
const MAX_CACHED_WORD_LENGTH = 64;

export type Library = typeof Tokenizers;

/** What we use of the library's Tokenizer. Its own declarations do not resolve under Node's module rules. */
export interface Pipeline {
  encode(text: string, options: { add_special_tokens: boolean }): { ids: number[] };
  decode(ids: number[], options: { clean_up_tokenization_spaces: boolean }): string;
  token_to_id(token: string): number | undefined;
  id_to_token(id: number): string | undefined;
  get_added_tokens_decoder(): Map<number, { content: string; special: boolean; single_word: boolean }>;
  model: { vocab: string[] } & Partial<Bpe>;
  normalizer: { normalize(text: string): string } | null;
  pre_tokenizer: (Split & Splitter) | null;
  decoder: { decoders?: { text_decoder?: unknown }[] } | null;
}

export interface AddedToken {
  id: number;
  content: string;
  special: boolean;
}

interface Bpe {
  merges: [left: string, right: string][];
  max_length_to_cache: number;
  bpe(word: string): string[];
  /** Queues a token if it can merge with the next. The lowest score, which is the merge's rank, goes first. */
  add_node(queue: { push(node: BpeNode): void }, node: BpeNode): void;
}

type BpeNode = { token: string; next: BpeNode; bias: number; score?: number };

interface Splitter {
  pre_tokenize_text(text: string, options?: unknown): string[];
  tokenizers?: Splitter[];
}

type Split = (text: string, options?: unknown) => string[];
type Json = Record<string, unknown>;

/** `name` is the file's, for errors. */
export function buildPipeline(library: Library, name: string, json: unknown): Pipeline {
  if (!isJsonObject(json) || !isJsonObject(json.model)) {
    throw new InputError(`${name} is not a tokenizer.json: it has no "model".`);
  }
  try {
    const absent = { added_tokens: [], normalizer: null, pre_tokenizer: null, post_processor: null, decoder: null };
    const pipeline: Pipeline = new library.Tokenizer({ ...absent, ...json }, { unk_token: json.model.unk_token });
    if (json.model.continuing_subword_prefix && json.model.merges) unsupported("BPE with continuing_subword_prefix");
    if (json.model.type === "Unigram" && json.model.byte_fallback) unsupported("Unigram with byte_fallback");
    if (hasPrecompiled(json.normalizer)) unsupported("the Precompiled normalizer");
    for (const token of pipeline.get_added_tokens_decoder().values()) {
      if (token.single_word) unsupported(`single_word on the added token ${token.content}`);
    }
    if (pipeline.pre_tokenizer) patchPreTokenizer(pipeline, pipeline.pre_tokenizer, json.pre_tokenizer as Json);
    if (pipeline.model.bpe) speedUpBpe(pipeline.model as Bpe);
    for (const step of pipeline.decoder?.decoders ?? []) {
      step.text_decoder &&= new TextDecoder("utf-8", { ignoreBOM: true }); // ByteFallback would drop U+FEFF.
    }
    return pipeline;
  } catch (cause) {
    throw new InputError(`${name} cannot be loaded: ${(cause as Error).message}.`, { cause });
  }
}

/**
 * Inserted into an added token's text, it stops that token from matching. U+FDD0 is a noncharacter, for internal use.
 */
export const ESCAPE = "\uFDD0";

export function withoutEscapes(text: string): string {
  return text.replaceAll(ESCAPE, "");
}

/** Removes each ESCAPE between two stages: after added tokens are matched, and before pre-tokenization. */
export function encodeEscaped(pipeline: Pipeline, text: string, options: { add_special_tokens: boolean }) {
  if (!text.includes(ESCAPE)) return pipeline.encode(text, options);
  const original = pipeline.pre_tokenizer;
  const split: Split = (section, position) =>
    original?.(withoutEscapes(section), position) ?? [withoutEscapes(section)];
  Object.assign(pipeline, { pre_tokenizer: split });
  try {
    return pipeline.encode(text, options);
  } finally {
    pipeline.pre_tokenizer = original;
  }
}

/** Makes a pre-tokenizer, or each one of a sequence, split text as the Rust library does. */
function patchPreTokenizer(pipeline: Pipeline, splitter: Splitter, config: Json): void {
  const usePattern = (pattern: RegExp): void => void Object.assign(splitter, { pattern });
  const original = splitter.pre_tokenize_text.bind(splitter);
  switch (config.type) {
    case "Sequence":
      for (const [i, inner] of (splitter.tokenizers ?? []).entries()) {
        patchPreTokenizer(pipeline, inner, (config.pretokenizers as Json[])[i]);
      }
      break;
    case "ByteLevel": {
      const spell = memoize(spellBytes, CACHED_WORDS, MAX_CACHED_WORD_LENGTH);
      splitter.pre_tokenize_text = (text) => {
        const spaced = config.add_prefix_space && !text.startsWith(" ") ? ` ${text}` : text;
        return (config.use_regex === false ? [spaced] : (spaced.match(WORD_PATTERN) ?? [])).map(spell);
      };
      break;
    }
    case "Digits": // The library knows only ASCII digits.
      usePattern(config.individual_digits ? /\P{N}+|\p{N}/gu : /\P{N}+|\p{N}+/gu);
      break;
    case "Whitespace": // The library knows only ASCII letters.
      splitter.pre_tokenize_text = (text) => text.match(WORDS_AND_SYMBOLS) ?? [];
      break;
    case "WhitespaceSplit":
      splitter.pre_tokenize_text = (text) => text.match(/\P{White_Space}+/gu) ?? [];
      break;
    case "Metaspace": {
      if (config.split === false) break; // The library never splits.
      const mark = String(config.replacement ?? "▁");
      splitter.pre_tokenize_text = (text, options) => {
        const [first, ...rest] = original(text, options)[0].split(mark);
        return [first, ...rest.map((word) => mark + word)].filter(Boolean);
      };
      break;
    }
    case "Punctuation": // The library keeps a run of marks together, whatever the file asks for.
      if (config.behavior !== "Contiguous") unsupported(`Punctuation with behavior ${config.behavior ?? "Isolated"}`);
      break;
    case "Split": {
      // Gemma asks for another behaviour, but on spaces that its normalizer has already replaced.
      const neverMatches = (config.pattern as Json).String === " " && pipeline.normalizer?.normalize(" ") === "▁";
      const supported = config.behavior === "Removed" || (config.behavior === "Isolated" && !config.invert);
      if (!supported && !neverMatches) unsupported(`Split with behavior ${config.behavior}`);
    }
  }
}

const WORD_CHARACTERS = String.raw`\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}`;
const WORDS_AND_SYMBOLS = new RegExp(`[${WORD_CHARACTERS}]+|[^${WORD_CHARACTERS}\\p{White_Space}]+`, "gu");

/** The same merges, faster. The library serialises each pair to JSON to look it up, and its cache is slow to evict. */
function speedUpBpe(model: Bpe): void {
  const ranks = new Map<string, Map<string, number>>();
  for (const [rank, [left, right]] of model.merges.entries()) {
    ranks.set(left, (ranks.get(left) ?? new Map<string, number>()).set(right, rank));
  }
  model.add_node = (queue, node) => {
    const rank = ranks.get(node.token)?.get(node.next.token);
    if (rank === undefined) return;
    node.score = rank + node.bias;
    queue.push(node);
  };
  model.max_length_to_cache = 0;
  model.bpe = memoize(model.bpe.bind(model), CACHED_WORDS, MAX_CACHED_WORD_LENGTH);
}

function hasPrecompiled(normalizer: unknown): boolean {
  if (!isJsonObject(normalizer)) return false;
  const inner = normalizer.normalizers;
  return normalizer.type === "Precompiled" || (Array.isArray(inner) && inner.some(hasPrecompiled));
}

function unsupported(feature: string): never {
  throw new Error(`${feature} is not supported, since its ids would differ from those of transformers`);
}
