// The rows of fine-tuning, by index. Small data is tokenized into memory. Large data is tokenized once, on all cores, into
// a file of the host's cache, where other ranks and later starts find it. Only an index of that file is in memory.
//
// The file is a series of batches. Each is the length of its header, the header (its tally, as JSON), and its rows.

import { InputError } from "../../errors.ts";
import { Checksum, checksumOfFiles } from "../../io/checksum.ts";
import type { ByteSource } from "../../io/store.ts";
import { asBytes, viewOf } from "../../io/words.ts";
import type { Prompt } from "../../trainers/tasks/grpo.ts";
import type { RowKind } from "../chat/conversation.ts";
import { tokenizerFromFiles } from "../tokenizers/tokenizer.ts";
import type { DataFile } from "./attachments.ts";
import {
  type Batch,
  type ExampleOptions,
  type Examples,
  encodeBatches,
  HAS_IMAGES,
  loadExamples,
  type Share,
  type Summary,
  summarize,
  type WithLazyImages,
} from "./examples.ts";
import { fromJson, toJson } from "./prompts.ts";

export interface RowTable<Row> extends Summary {
  read(index: number): Promise<WithLazyImages<Row>>;
  /** All rows in order, some at a time. */
  scan(): AsyncIterable<WithLazyImages<Row>[]>;
}

/** All that decides the rows besides the files, as plain data that can go to a thread. */
export type EncodingJob = Omit<ExampleOptions, "tokenizer" | "signal"> & {
  readonly tokenizerFiles: Record<string, string>;
  readonly kind: RowKind;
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
  { kind, cache, version }: { kind: RowKind; cache?: RowCache; version: string },
): Promise<RowTable<Row>> {
  const files = sources.map((source) => ("attach" in source ? source.source : source));
  if (cache && files.reduce((sum, { size }) => sum + size, 0) >= LEAST_CACHED_BYTES) {
    const { tokenizer, signal, ...settings } = options;
    const job = { ...settings, tokenizerFiles: tokenizer.files, kind };
    const stored = await cachedFile(cache, job, files, version, signal).catch((error) => {
      if (error?.message !== HAS_IMAGES) throw error;
    });
    if (stored) return indexRows(stored, job, files);
  }
  const { rows, ...summary } = (await loadExamples(sources, options, kind)) as Examples<unknown> as Examples<Row>;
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

/** A row is its arrays in this order, and then its other fields as JSON, each after its length in bytes. */
const ARRAYS: Record<RowKind, Record<string, typeof Uint32Array | typeof Uint8Array>> = {
  sequences: { ids: Uint32Array, lossMask: Uint8Array },
  pairs: { prompt: Uint32Array, chosen: Uint32Array, rejected: Uint32Array },
  labelled: { prompt: Uint32Array, completion: Uint32Array },
  prompts: { prompt: Uint32Array },
};

function partsOf(row: object, kind: RowKind): Uint8Array[] {
  const others = Object.entries(row).filter(([name]) => !(name in ARRAYS[kind]));
  const arrays = Object.keys(ARRAYS[kind]).map((name) => asBytes((row as Record<string, Uint32Array>)[name]));
  return [
    ...arrays,
    others.length > 0 ? new TextEncoder().encode(toJson(Object.fromEntries(others))) : new Uint8Array(),
  ];
}

/** One thread's share of the file. */
export async function* packBatches(
  job: EncodingJob,
  files: readonly ByteSource[],
  share: Share,
  signal?: AbortSignal,
): AsyncGenerator<Uint8Array> {
  const options = { ...job, tokenizer: await tokenizerFromFiles(job.tokenizerFiles), signal };
  for await (const { rows, ...tally } of encodeBatches(files, options, job.kind, share)) {
    const parts = rows.map((row) => partsOf(row, job.kind));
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

/** `renamed` puts the file's present name in a message. */
function unpackRows<Row>(bytes: Uint8Array, kind: RowKind, renamed: (message: string) => string): Row[] {
  const [view, arrays] = [viewOf(bytes), Object.entries(ARRAYS[kind])];
  const rows: Partial<Prompt>[] = [];
  let at = 0;
  const next = (): Uint8Array<ArrayBuffer> => {
    const start = at + 4;
    at = start + view.getUint32(at, true);
    return bytes.slice(start, at);
  };
  while (at < bytes.length) {
    const row: Partial<Prompt> = Object.fromEntries(arrays.map(([name, Type]) => [name, new Type(next().buffer)]));
    const others = next();
    if (others.length > 0) Object.assign(row, fromJson(new TextDecoder().decode(others)));
    rows.push(row.source ? { ...row, source: { ...row.source, where: renamed(row.source.where) } } : row);
  }
  return rows as Row[];
}

async function indexRows<Row>(
  stored: ByteSource,
  job: EncodingJob,
  files: readonly ByteSource[],
): Promise<RowTable<Row>> {
  const [starts, sizes]: number[][] = [[], []];
  const batches: { start: number; size: number; renamed(message: string): string }[] = [];
  const batchOfRow: number[] = [];
  async function* headers(): AsyncIterable<Header> {
    for (let at = 0; at < stored.size; ) {
      const length = viewOf(await stored.read(at, 4)).getUint32(0, true);
      const header: Header = JSON.parse(new TextDecoder().decode(await stored.read(at + 4, length)));
      const start = at + 4 + length;
      at = start;
      for (const size of header.sizes) {
        starts.push(at);
        sizes.push(size);
        batchOfRow.push(batches.length);
        at += size;
      }
      const { name, file } = header;
      const renamed = (message: string): string => message.replace(name, () => files[file].name);
      batches.push({ start, size: at - start, renamed });
      const skipped = { ...header.skipped, examples: header.skipped.examples.map(renamed) };
      yield { ...header, skipped, problem: header.problem && renamed(header.problem) };
    }
  }
  const rowsAt = async (start: number, size: number, batch: number) =>
    unpackRows<WithLazyImages<Row>>(await stored.read(start, size), job.kind, batches[batch].renamed);
  return {
    ...(await summarize(headers(), files, job.seqLen)),
    read: async (index) => (await rowsAt(starts[index], sizes[index], batchOfRow[index]))[0],
    async *scan() {
      for (const [batch, { start, size }] of batches.entries()) yield rowsAt(start, size, batch);
    },
  };
}
