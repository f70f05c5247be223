// A pretraining corpus: one long sequence of token ids, read by range. Text is tokenized once into memory, at the
// narrowest width that holds its ids. Token files stay where they are, so they may be larger than memory.

import { InputError } from "../../errors.ts";
import { Checksum } from "../../io/checksum.ts";
import { type ByteSource, checkRange } from "../../io/store.ts";
import { openTokenFile, type TokenDtype, type TokenSource } from "../../io/token-file.ts";
import { encodeStream } from "../tokenizers/encode-stream.ts";
import { leadingIds, type Tokenizer } from "../tokenizers/tokenizer.ts";
import { isTokenFile, readDocuments, type SkipReport } from "./documents.ts";
import { countSkip } from "./skipped.ts";

export { isTokenFile };

export interface Corpus extends TokenSource {
  /** Follows the tokens, not the paths. Of a large token file it covers the length and evenly spread samples. */
  readonly fingerprint: string;
  /** Rows and files without text, and where the first few are. */
  readonly skipped: { count: number; examples: string[] };
  /** Reads every token, so that a bad id is found now and not hours into a run. */
  verify(): Promise<void>;
}

export interface CorpusOptions {
  /** Needed for text, but not for token files. */
  tokenizer?: Tokenizer;
  /** The width of headerless token files. */
  tokenDtype?: TokenDtype;
  /** The model's. An id from here up has no embedding. */
  vocabSize: number;
  signal?: AbortSignal;
}

const BLOCK_TOKENS = 1 << 16;
/** A token file is fingerprinted through this many windows of this many tokens. A shorter one is covered whole. */
const SAMPLES = 64;
const SAMPLE_TOKENS = 4096;

/**
 * The tokens of texts and rows, in blocks. A document starts as a prompt does, with BOS if the tokenizer adds
 * one. EOS follows each row and stands between files, unless the text has just written it.
 */
export async function* tokenizeSources(
  sources: readonly ByteSource[],
  tokenizer: Tokenizer,
  report: SkipReport = () => {},
): AsyncIterable<Uint32Array> {
  let block = new Uint32Array(BLOCK_TOKENS);
  let filled = 0;
  for await (const ids of tokenizeDocuments(sources, tokenizer, report)) {
    for (let i = 0; i < ids.length; i++) {
      block[filled++] = ids[i];
      if (filled < BLOCK_TOKENS) continue;
      yield block;
      block = new Uint32Array(BLOCK_TOKENS);
      filled = 0;
    }
  }
  if (filled > 0) yield block.slice(0, filled);
}

async function* tokenizeDocuments(
  sources: readonly ByteSource[],
  tokenizer: Tokenizer,
  report: SkipReport,
): AsyncIterable<number[]> {
  const { eosId } = tokenizer;
  const opening = leadingIds(tokenizer);
  let closing: number[] = []; // What the document before still needs.
  for (const source of sources) {
    for await (const document of readDocuments(source, report)) {
      let first = true;
      for await (const ids of encodeStream(tokenizer, document.pieces)) {
        if (ids.length === 0) continue;
        yield first ? [...closing, ...(ids[0] === opening[0] ? [] : opening), ...ids] : ids;
        closing = eosId === undefined || ids.at(-1) === eosId ? [] : [eosId];
        first = false;
      }
      if (document.kind === "row") yield closing.splice(0);
    }
  }
}

export async function openCorpus(sources: readonly ByteSource[], options: CorpusOptions): Promise<Corpus> {
  const { tokenizer, tokenDtype, vocabSize, signal } = options;
  const parts: TokenSource[] = [];
  const checksum = new Checksum();
  const skipped: Corpus["skipped"] = { count: 0, examples: [] };
  const report: SkipReport = (message) => {
    countSkip(skipped, message);
  };

  for (const group of groupTextFiles(sources)) {
    signal?.throwIfAborted();
    if (isTokenFile(group[0])) {
      const file = await openTokenFile(group[0], tokenDtype);
      await addSamples(checksum, file);
      parts.push(withIdsChecked(file, vocabSize));
      continue;
    }
    if (!tokenizer)
      throw new InputError(`${group[0].name} is text, which needs a tokenizer. Give one with \`tokenizer\`.`);
    const blocks: TokenSource[] = [];
    for await (const ids of tokenizeSources(group, tokenizer, report)) {
      signal?.throwIfAborted();
      const compact = narrow(ids, tokenizer.vocabSize);
      checksum.update(compact);
      blocks.push(inMemory(compact));
    }
    parts.push(withIdsChecked(concatenate(nameOf(group), blocks), vocabSize));
  }

  const corpus = concatenate(nameOf(sources), parts);
  if (corpus.length === 0) throw new InputError(`${corpus.name}: there is no text or token to read.`);
  return {
    ...corpus,
    fingerprint: checksum.hex(),
    skipped,
    async verify() {
      const step = 4 * BLOCK_TOKENS;
      for (let start = 0; start < corpus.length; start += step) {
        signal?.throwIfAborted();
        await corpus.read(start, Math.min(step, corpus.length - start));
      }
    },
  };
}

/** The tokens from `start` up to `end`, such as the part of a corpus that is held out. */
export function sliceTokens(source: TokenSource, start: number, end: number): TokenSource {
  checkRange(source.name, start, end - start, source.length);
  return {
    name: source.name,
    length: end - start,
    async read(offset, count) {
      checkRange(source.name, offset, count, end - start);
      return source.read(start + offset, count);
    },
  };
}

/** Each token file alone, and each run of text files together, since EOS goes between those. */
function groupTextFiles(sources: readonly ByteSource[]): ByteSource[][] {
  const groups: ByteSource[][] = [];
  for (const source of sources) {
    const last = groups.at(-1);
    if (last && !isTokenFile(last[0]) && !isTokenFile(source)) last.push(source);
    else groups.push([source]);
  }
  return groups;
}

function nameOf(sources: readonly ByteSource[]): string {
  return sources.length > 1 ? `${sources[0].name} and ${sources.length - 1} more` : (sources[0]?.name ?? "The data");
}

function narrow(ids: Uint32Array, vocabSize: number): Uint8Array | Uint16Array | Uint32Array {
  if (vocabSize <= 2 ** 8) return new Uint8Array(ids);
  return vocabSize <= 2 ** 16 ? new Uint16Array(ids) : ids;
}

function inMemory(ids: Uint8Array | Uint16Array | Uint32Array): TokenSource {
  return {
    name: "memory",
    length: ids.length,
    read: async (start, count) => new Uint32Array(ids.subarray(start, start + count)),
  };
}

/** The GPU would read some other row for an id beyond the embedding, without complaint. */
function withIdsChecked(source: TokenSource, vocabSize: number): TokenSource {
  return {
    ...source,
    async read(start, count) {
      const ids = await source.read(start, count);
      const bad = ids.findIndex((id) => id >= vocabSize);
      if (bad < 0) return ids;
      throw new InputError(
        `${source.name}, token ${start + bad}: id ${ids[bad]} is outside the model's vocabulary of ${vocabSize}.\n` +
          "Use a model whose vocabulary covers the tokenizer's. For a token file, check `tokenDtype` too.",
      );
    },
  };
}

function concatenate(name: string, parts: readonly TokenSource[]): TokenSource {
  const starts = [0];
  for (const part of parts) starts.push(starts[starts.length - 1] + part.length);
  const length = starts[parts.length];
  return {
    name,
    length,
    async read(start, count) {
      checkRange(name, start, count, length);
      const ids = new Uint32Array(count);
      for (let done = 0, index = lastAtOrBelow(starts, start); done < count; index++) {
        const offset = start + done - starts[index];
        const taken = Math.min(count - done, parts[index].length - offset);
        ids.set(await parts[index].read(offset, taken), done);
        done += taken;
      }
      return ids;
    },
  };
}

/** Binary search for the last of the sorted values that is at most `limit`. */
function lastAtOrBelow(sorted: readonly number[], limit: number): number {
  let low = 0;
  for (let high = sorted.length; high - low > 1; ) {
    const middle = (low + high) >> 1;
    if (sorted[middle] <= limit) low = middle;
    else high = middle;
  }
  return low;
}

async function addSamples(checksum: Checksum, file: TokenSource): Promise<void> {
  checksum.update(`${file.length} tokens:`);
  if (file.length <= SAMPLES * SAMPLE_TOKENS) {
    checksum.update(await file.read(0, file.length));
    return;
  }
  for (let sample = 0; sample < SAMPLES; sample++) {
    const start = Math.floor(((file.length - SAMPLE_TOKENS) * sample) / (SAMPLES - 1));
    checksum.update(await file.read(start, SAMPLE_TOKENS));
  }
}
