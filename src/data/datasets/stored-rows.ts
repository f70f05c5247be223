// The rows of SFT and DPO, by index. Small data is tokenized into memory. Large data is tokenized once, on all cores, into
// a file of the host's cache, where other ranks and later starts find it. Only an index of that file is in memory.
//
// The file is a series of batches. Each is the length of its header, the header (its tally, as JSON), and its rows.

import { InputError } from "../../errors.ts";
import { Checksum, checksumOfFiles } from "../../io/checksum.ts";
import type { ByteSource } from "../../io/store.ts";
import { asBytes, viewOf } from "../../io/words.ts";
import { tokenizerFromFiles } from "../tokenizers/tokenizer.ts";
import type { DataFile } from "./attachments.ts";
import {
  type Batch,
  type ExampleOptions,
  encodeBatches,
  HAS_IMAGES,
  loadExamples,
  type Share,
  type Summary,
  summarize,
  type WithLazyImages,
} from "./examples.ts";

export interface RowTable<Row> extends Summary {
  read(index: number): Promise<WithLazyImages<Row>>;
  /** All rows in order, some at a time. */
  scan(): AsyncIterable<WithLazyImages<Row>[]>;
}

/** All that decides the rows besides the files, as plain data that can go to a thread. */
export type EncodingJob = Omit<ExampleOptions, "tokenizer" | "signal"> & {
  readonly tokenizerFiles: Record<string, string>;
  readonly pairs: boolean;
};

/** What a host with a disk and threads supplies. */
export interface RowCache {
  /** The file under `key`, which `make` writes if there is none. It never changes. Undefined if nothing can be written. */
  open(key: string, make: () => AsyncIterable<Uint8Array>, signal?: AbortSignal): Promise<ByteSource | undefined>;
  /** Calls `packBatches` on each core, and gives the batches of all shares in their order. */
  pack(job: EncodingJob, files: readonly ByteSource[], signal?: AbortSignal): AsyncIterable<Uint8Array>;
}

/** Less data than this is tokenized in about a second. */
const LEAST_CACHED_BYTES = 2 ** 20;

/** `version` names the rules by which records become rows. */
export async function openRowTable<Row>(
  sources: readonly (ByteSource | DataFile)[],
  options: ExampleOptions,
  { pairs, cache, version }: { pairs: boolean; cache?: RowCache; version: string },
): Promise<RowTable<Row>> {
  const files = sources.map((source) => ("attach" in source ? source.source : source));
  if (cache && files.reduce((sum, { size }) => sum + size, 0) >= LEAST_CACHED_BYTES) {
    const { tokenizer, signal, ...settings } = options;
    const job = { ...settings, tokenizerFiles: tokenizer.files, pairs };
    const stored = await cachedFile(cache, job, files, version, signal).catch((error) => {
      if (error?.message !== HAS_IMAGES) throw error;
    });
    if (stored) return indexRows(stored, job, files);
  }
  const { rows, ...summary } = await loadExamples<Row>(sources, options, pairs);
  return {
    ...summary,
    read: async (index) => rows[index],
    async *scan() {
      yield rows;
    },
  };
}

async function cachedFile(
  cache: RowCache,
  job: EncodingJob,
  files: readonly ByteSource[],
  version: string,
  signal?: AbortSignal,
): Promise<ByteSource | undefined> {
  const content = await checksumOfFiles(files, signal);
  // A path may be spelled in many ways, and only its extension has a say in how the file is read.
  const formats = files.map(({ name, encoding }) => [/(\.\w+)?(\.gz)?$/i.exec(name)?.[0], encoding]);
  const date = Object.values(job.tokenizerFiles).some((text) => text.includes("strftime_now")) && job.date;
  const key = new Checksum().update(JSON.stringify([version, content, formats, { ...job, date }])).hex();
  async function* make(): AsyncIterable<Uint8Array> {
    yield* cache.pack(job, files, signal);
    if ((await checksumOfFiles(files, signal)) !== content)
      throw new InputError("The data files changed while they were read. Start again once they are written.");
  }
  return cache.open(key, make, signal);
}

/** `sizes` are the bytes of each row. `name` is what the batch's messages call its file. */
type Header = Omit<Batch, "rows"> & { sizes: number[]; name: string };
type Arrays = Record<string, Uint32Array | Uint8Array>;

/** A row is its arrays in this order, each after its length in bytes. */
function layoutOf({ pairs }: EncodingJob): [name: string, type: typeof Uint32Array | typeof Uint8Array][] {
  if (pairs) return ["prompt", "chosen", "rejected"].map((name) => [name, Uint32Array]);
  return [
    ["ids", Uint32Array],
    ["lossMask", Uint8Array],
  ];
}

/** One thread's share of the file. */
export async function* packBatches(
  job: EncodingJob,
  files: readonly ByteSource[],
  share: Share,
  signal?: AbortSignal,
): AsyncGenerator<Uint8Array> {
  const options = { ...job, tokenizer: tokenizerFromFiles(job.tokenizerFiles), signal };
  const layout = layoutOf(job);
  for await (const { rows, ...tally } of encodeBatches(files, options, job.pairs, share)) {
    const parts = rows.map((row) => layout.map(([name]) => asBytes((row as object as Arrays)[name])));
    const header: Header = { ...tally, sizes: parts.map(packedSize), name: files[tally.file].name };
    const all = [new TextEncoder().encode(JSON.stringify(header)), ...parts.flat()];
    const bytes = new Uint8Array(packedSize(all));
    let at = 0;
    for (const part of all) {
      viewOf(bytes).setUint32(at, part.length, true);
      bytes.set(part, at + 4);
      at += 4 + part.length;
    }
    yield bytes;
  }
}

function packedSize(parts: readonly Uint8Array[]): number {
  return parts.reduce((sum, { length }) => sum + 4 + length, 0);
}

function unpackRows<Row>(bytes: Uint8Array, job: EncodingJob): Row[] {
  const [view, layout] = [viewOf(bytes), layoutOf(job)];
  const rows: Arrays[] = [];
  for (let at = 0; at < bytes.length; ) {
    const row: Arrays = {};
    for (const [name, Type] of layout) {
      const end = at + 4 + view.getUint32(at, true);
      row[name] = new Type(bytes.slice(at + 4, end).buffer);
      at = end;
    }
    rows.push(row);
  }
  return rows as Row[];
}

async function indexRows<Row>(
  stored: ByteSource,
  job: EncodingJob,
  files: readonly ByteSource[],
): Promise<RowTable<Row>> {
  const [starts, sizes]: number[][] = [[], []];
  const batches: { start: number; size: number }[] = [];
  async function* headers(): AsyncIterable<Header> {
    for (let at = 0; at < stored.size; ) {
      const length = viewOf(await stored.read(at, 4)).getUint32(0, true);
      const header: Header = JSON.parse(new TextDecoder().decode(await stored.read(at + 4, length)));
      const start = at + 4 + length;
      at = start;
      for (const size of header.sizes) {
        starts.push(at);
        sizes.push(size);
        at += size;
      }
      batches.push({ start, size: at - start });
      const renamed = (message: string): string => message.replace(header.name, () => files[header.file].name);
      const skipped = { ...header.skipped, examples: header.skipped.examples.map(renamed) };
      yield { ...header, skipped, problem: header.problem && renamed(header.problem) };
    }
  }
  const rowsAt = async (start: number, size: number) =>
    unpackRows<WithLazyImages<Row>>(await stored.read(start, size), job);
  return {
    ...(await summarize(headers(), files, job.seqLen)),
    read: async (index) => (await rowsAt(starts[index], sizes[index]))[0],
    async *scan() {
      for (const { start, size } of batches) yield rowsAt(start, size);
    },
  };
}
