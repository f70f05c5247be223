// The data pipeline of fine-tuning: reads the records of files, turns each into rows of tokens (row-encoder.ts), and
// counts those that are skipped or truncated. It works in batches, which threads can share out (stored-rows.ts).

import { InputError } from "../../errors.ts";
import { type DataRecord, readRecords } from "../../io/records/records.ts";
import type { ByteSource } from "../../io/store.ts";
import { isJsonObject } from "../../io/text.ts";
import type { VisionConfig } from "../../models/vision.ts";
import type { Pair } from "../../trainers/tasks/dpo.ts";
import type { Sequence } from "../../trainers/tasks/sft.ts";
import type { ImageOpener, OpenImage } from "../../vision/rows/open.ts";
import type { RowKind } from "../chat/conversation.ts";
import type { DataFile } from "./attachments.ts";
import { Excluded, MissingColumn, Refusal } from "./columns.ts";
import { eventLoopYielder } from "./event-loop.ts";
import { wasSkippedInRelease1 } from "./release-1.ts";
import { type EncodedRecord, type RowOptions, type Rows, rowEncoder } from "./row-encoder.ts";
import { countSkip, MAX_EXAMPLES, type Skipped } from "./skipped.ts";

export type { Pair, Sequence };

/** A tokenized row whose images are not decoded yet. `at` is the index of an image's first placeholder token. */
export type WithLazyImages<Row> = Row & { lazyImages?: { at: number; image: OpenImage }[] };

export interface ExampleOptions extends RowOptions {
  /** Only for a vision-language model. */
  vision?: Pick<VisionConfig, "imageSize" | "resample" | "tokens" | "ids">;
  signal?: AbortSignal;
}

/** What became of some records. */
export interface Tally {
  /** The rows that each record gave: none if it is skipped, and several if its turns are trained apart. */
  rowCounts: number[];
  /** For each record, 1 if release 0.1 kept it. */
  keptInRelease1: number[];
  skipped: Skipped;
  /** How many records were truncated, and how many went through the chat template. */
  truncated: number;
  chats: number;
  /** How many pairs have the same answer twice. */
  ties: number;
  /** The ids that end an answer, for generation. */
  stopIds: number[];
  /** What the user should know about how the data was read. */
  notes: string[];
}

/** Consecutive records of the source with index `file`. */
export interface Batch<Row = Rows[RowKind]> extends Tally {
  file: number;
  rows: WithLazyImages<Row>[];
  /** The first reason for a skip, with advice. */
  problem?: string;
}

/** The tally of all sources. `fileEnds` has the count of records up to the end of each. */
export type Summary = Tally & { fileEnds: number[] };
export type Examples<Row> = Summary & { rows: WithLazyImages<Row>[] };

/** Each is a file, a file whose rows may name other files, or rows given in code. */
type Sources = readonly (ByteSource | DataFile | readonly object[])[];

/** A thread encodes every `count`-th batch, from the one with this `index` on. */
export type Share = { readonly index: number; readonly count: number };

/** Thrown in a share: an image is loaded later, by a function that cannot leave its thread. */
export const HAS_IMAGES = "These rows have images.";
const BATCH_RECORDS = 256;

const COLUMNS_EXAMPLE: Record<RowKind, string> = {
  sequences: "prompt=query,completion=reply",
  pairs: "prompt=query,chosen=good,rejected=bad",
  labelled: "prompt=query,completion=reply,label=liked",
  prompts: "prompt=task,answer=result",
};

export function loadSequences(sources: Sources, options: ExampleOptions): Promise<Examples<Sequence>> {
  return loadExamples(sources, options, "sequences");
}

export function loadPairs(sources: Sources, options: ExampleOptions): Promise<Examples<Pair>> {
  return loadExamples(sources, options, "pairs");
}

/** All rows, in memory. */
export async function loadExamples<Kind extends RowKind>(
  sources: Sources,
  options: ExampleOptions,
  kind: Kind,
): Promise<Examples<Rows[Kind]>> {
  const batches: Batch[] = [];
  for await (const batch of encodeBatches(sources, options, kind)) batches.push(batch);
  const summary = await summarize(batches, sources, options.seqLen);
  return { ...summary, rows: batches.flatMap(({ rows }) => rows as WithLazyImages<Rows[Kind]>[]) };
}

export async function* encodeBatches(
  sources: Sources,
  options: ExampleOptions,
  kind: RowKind,
  share?: Share,
): AsyncGenerator<Batch> {
  const encode = rowEncoder(kind, options);
  const yieldToEventLoop = eventLoopYielder(options.signal);
  let opener: ImageOpener | undefined;
  let batchCount = 0;
  const isOwn = (): boolean => !share || batchCount % share.count === share.index;

  for (const [fileIndex, input] of sources.entries()) {
    const [source, file] = "attach" in input ? [input.source, input] : [input];
    let batch: Batch = { ...emptyTally(), file: fileIndex, rows: [] };
    const skip = (message: string, hint = ""): void => {
      batch.problem ??= message + hint;
      countSkip(batch.skipped, message);
    };
    let firstKeys: string[] | undefined;
    let recordCount = 0;

    for await (const record of "read" in source ? readRecords(source, skip) : numbered(source)) {
      await yieldToEventLoop();
      if (isJsonObject(record.value)) firstKeys ??= Object.keys(record.value);
      if (isOwn()) await add(record);
      if (++recordCount % BATCH_RECORDS === 0) yield* endBatch();
    }
    yield* endBatch();

    function* endBatch(): Iterable<Batch> {
      if (isOwn()) yield batch;
      batchCount++;
      batch = { ...emptyTally(), file: fileIndex, rows: [] };
    }

    async function add({ where, value, inTable, reread }: AnyRecord): Promise<void> {
      const wasKept = !wasSkippedInRelease1(value, options.columns, kind === "pairs");
      let encoded: EncodedRecord<Rows[RowKind]>;
      try {
        encoded = encode(value, { inTable, firstKeys, where });
      } catch (error) {
        if (!(error instanceof InputError)) throw error;
        const message = `${where}: ${error.message.replace(/\.?$/, ".")}`;
        if (error instanceof Refusal) throw new InputError(message, { cause: error });
        const example = COLUMNS_EXAMPLE[kind];
        skip(message, error instanceof MissingColumn ? `\nName your columns with \`columns: ${example}\`.` : "");
        batch.rowCounts.push(0);
        batch.keptInRelease1.push(Number(wasKept && error instanceof Excluded));
        return;
      }
      batch.rowCounts.push(encoded.rows.length);
      batch.keptInRelease1.push(Number(wasKept));
      batch.truncated += Number(encoded.truncated);
      batch.chats += Number(encoded.isChat);
      batch.notes = union(batch.notes, encoded.notes);
      batch.stopIds = union(batch.stopIds, encoded.stopIds);
      for (const { row, images } of encoded.rows) {
        if ("chosen" in row && isTie(row)) batch.ties++;
        const lazyImages = [];
        for (const { at, index, image } of images) {
          if (share) throw new InputError(HAS_IMAGES);
          opener ??= new (await import("../../vision/rows/open.ts")).ImageOpener(options.vision as VisionConfig);
          const place = { where, reread, file, source: "read" in source ? source : undefined };
          lazyImages.push({ at, image: await opener.open(image, index, place) });
        }
        batch.rows.push(lazyImages.length > 0 ? { ...row, lazyImages } : row);
      }
    }
  }
}

/** Adds up the batches of `sources`, and refuses data from which nothing can be learned. */
export async function summarize(
  batches: Iterable<Batch> | AsyncIterable<Omit<Batch, "rows">>,
  sources: Sources,
  seqLen: number,
): Promise<Summary> {
  const all: Summary = { ...emptyTally(), fileEnds: [] };
  const files = sources.map((): { rows: number; problem?: string } => ({ rows: 0 }));
  for await (const batch of batches) {
    for (const key of ["rowCounts", "keptInRelease1"] as const) all[key].push(...batch[key]);
    for (const key of ["truncated", "chats", "ties"] as const) all[key] += batch[key];
    all.skipped.count += batch.skipped.count;
    all.skipped.examples = [...all.skipped.examples, ...batch.skipped.examples].slice(0, MAX_EXAMPLES);
    all.notes = union(all.notes, batch.notes);
    all.stopIds = union(all.stopIds, batch.stopIds);
    all.fileEnds[batch.file] = all.rowCounts.length;
    files[batch.file].rows += batch.rowCounts.reduce((sum, count) => sum + count, 0);
    files[batch.file].problem ??= batch.problem;
  }
  if (files.length === 0) throw new InputError("There is no data to read.");
  for (const [index, { rows, problem }] of files.entries()) {
    const source = "attach" in sources[index] ? sources[index].source : sources[index];
    const name = "read" in source ? source.name : "The data";
    if (rows === 0) throw new InputError(`${name} has no usable row.${problem ? `\n${problem}` : ""}`);
  }

  // Ties are kept, as in TRL, so that each step has TRL's rows and the metrics TRL's denominator.
  const rowCount = files.reduce((sum, { rows }) => sum + rows, 0);
  const when = all.truncated > 0 ? ` (as given, or once truncated to \`seqLen: ${seqLen}\`)` : "";
  const found = `In ${all.ties} of ${rowCount} pairs, chosen and rejected are the same${when}`;
  if (all.ties === rowCount) throw new InputError(`${found}, so there is no preference to learn.`);
  if (all.ties > 0) all.notes.push(`${found}. Those give no gradient.`);
  return all;
}

function emptyTally(): Tally {
  const skipped = { count: 0, examples: [] };
  return { rowCounts: [], keptInRelease1: [], skipped, truncated: 0, chats: 0, ties: 0, stopIds: [], notes: [] };
}

function union<T>(known: T[], more: readonly T[]): T[] {
  return more.every((item) => known.includes(item)) ? known : [...new Set([...known, ...more])];
}

function isTie({ chosen, rejected }: Pair): boolean {
  return chosen.length === rejected.length && chosen.every((id, at) => id === rejected[at]);
}

type AnyRecord = Omit<DataRecord, "value"> & { value: unknown };

function* numbered(rows: readonly object[]): Iterable<AnyRecord> {
  for (const [i, value] of rows.entries()) yield { where: `Row ${i + 1}`, value };
}
