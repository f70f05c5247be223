// A pretraining corpus: all documents concatenated into one sequence of token ids, which is read by range. Text is
// tokenized once into memory, in the smallest integer type that holds its ids. Token files are read in place, so they
// may be larger than memory.

import { InputError } from "../../errors.ts";
import { Checksum } from "../../io/checksum.ts";
import type { SkipReport } from "../../io/records/records.ts";
import { type ByteSource, checkRange } from "../../io/store.ts";
import { openTokenFile, type TokenDtype, type TokenSource } from "../../io/token-file.ts";
import { hash32 } from "../../random.ts";
import { encodeStream } from "../tokenizers/encode-stream.ts";
import { leadingIds, type Tokenizer } from "../tokenizers/tokenizer.ts";
import { isTokenFile, readDocuments } from "./documents.ts";
import { countSkip, type Skipped } from "./skipped.ts";

export { isTokenFile };

export interface Corpus extends TokenSource {
  /**
   * A hash of the tokens, whatever their paths. Of a large token file it covers the length and evenly spaced samples.
   */
  readonly fingerprint: string;
  /** Where each document starts. A token file counts as one. */
  readonly starts: readonly number[];
  /** Rows and files that have no text. */
  readonly skipped: Skipped;
  /** Reads every token, so that a bad id is found now and not hours into a run. */
  verify(): Promise<void>;
}

export interface CorpusOptions {
  /** Needed for text, but not for token files. */
  tokenizer?: Tokenizer;
  /** The width of headerless token files. */
  tokenDtype?: TokenDtype;
  /** The model's vocabulary size. An id from here up has no embedding. */
  vocabSize: number;
  signal?: AbortSignal;
}

const BLOCK_TOKENS = 1 << 16;
/** A token file's fingerprint covers this many windows of this many tokens. A shorter file is covered whole. */
const SAMPLES = 64;
const SAMPLE_TOKENS = 4096;

/**
 * Tokenizes text files and rows, in blocks. A document starts with BOS if the tokenizer adds one, as a prompt does. EOS
 * follows each row and separates files, unless the text already ends with it. `onDocument` is told where each starts.
 */
export async function* tokenizeSources(
  sources: readonly ByteSource[],
  tokenizer: Tokenizer,
  report: SkipReport = () => {},
  onDocument: (start: number) => void = () => {},
): AsyncIterable<Uint32Array> {
  let block = new Uint32Array(BLOCK_TOKENS);
  let filled = 0;
  for await (const ids of tokenizeDocuments(sources, tokenizer, report, onDocument)) {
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
  onDocument: (start: number) => void,
): AsyncIterable<number[]> {
  const { eosId } = tokenizer;
  const bos = leadingIds(tokenizer);
  let pendingEos: number[] = []; // The EOS that the previous document still needs.
  let position = 0;
  for (const source of sources) {
    for await (const document of readDocuments(source, report)) {
      let first = true;
      for await (const ids of encodeStream(tokenizer, document.pieces)) {
        if (ids.length === 0) continue;
        if (first) onDocument(position + pendingEos.length);
        const framed = first ? [...pendingEos, ...(ids[0] === bos[0] ? [] : bos), ...ids] : ids;
        position += framed.length;
        yield framed;
        pendingEos = eosId === undefined || ids.at(-1) === eosId ? [] : [eosId];
        first = false;
      }
      if (document.kind === "file") continue;
      position += pendingEos.length;
      yield pendingEos.splice(0);
    }
  }
}

export async function openCorpus(sources: readonly ByteSource[], options: CorpusOptions): Promise<Corpus> {
  const { tokenizer, tokenDtype, vocabSize, signal } = options;
  const parts: TokenSource[] = [];
  const starts: number[] = [];
  const checksum = new Checksum();
  const skipped: Skipped = { count: 0, examples: [] };
  const report: SkipReport = (message) => countSkip(skipped, message);

  for (const group of groupTextFiles(sources)) {
    signal?.throwIfAborted();
    const offset = parts.reduce((sum, { length }) => sum + length, 0);
    if (isTokenFile(group[0])) {
      starts.push(offset);
      const file = await openTokenFile(group[0], tokenDtype);
      await hashSamples(checksum, file);
      parts.push(withIdsChecked(file, vocabSize));
      continue;
    }
    if (!tokenizer)
      throw new InputError(`${group[0].name} is text, which needs a tokenizer. Give one with \`tokenizer\`.`);
    const blocks: TokenSource[] = [];
    for await (const ids of tokenizeSources(group, tokenizer, report, (start) => starts.push(offset + start))) {
      signal?.throwIfAborted();
      const compact = downcast(ids, tokenizer.vocabSize);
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
    starts,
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

/**
 * Holds out `valSplit` of the tokens, as documents drawn by the seed. A document that is longer than that whole share
 * gives only its end, and so does one continuous text. With `atEnd`, the corpus counts as one text.
 */
export function splitCorpus(
  corpus: Corpus,
  { valSplit, seed }: { valSplit: number; seed: number },
  atEnd = false,
): Record<"train" | "validation", Corpus> {
  const starts = atEnd || valSplit === 0 ? [0] : corpus.starts;
  const endOf = (document: number): number => starts[document + 1] ?? corpus.length;
  const share = corpus.length - Math.floor(corpus.length * (1 - valSplit));
  const draws = Uint32Array.from(starts.keys(), (document) => hash32(seed, document));
  const heldOut: [start: number, end: number][] = [];
  let missing = share;
  for (const document of Uint32Array.from(starts.keys()).sort((a, b) => draws[a] - draws[b])) {
    if (missing <= 0) break;
    const [start, end] = [starts[document], endOf(document)];
    const taken = end - start > share ? missing : end - start;
    heldOut.push([end - taken, end]);
    missing -= taken;
  }
  // Between these edges, training and validation take turns.
  const edges = [0, ...heldOut.sort(([a], [b]) => a - b).flat(), corpus.length];
  const slices = edges.slice(1).map((end, index) => sliceTokens(corpus, edges[index], end));
  const part = (turn: number) => ({
    ...corpus,
    starts: [0],
    ...concatenate(
      corpus.name,
      slices.filter((_, at) => at % 2 === turn),
    ),
  });
  return { train: part(0), validation: part(1) };
}

/** The tokens from `start` up to `end`. */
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

function downcast(ids: Uint32Array, vocabSize: number): Uint8Array | Uint16Array | Uint32Array {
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

/** On the GPU, an id beyond the embedding table would silently read the wrong row. */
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

async function hashSamples(checksum: Checksum, file: TokenSource): Promise<void> {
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
