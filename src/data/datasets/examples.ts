// The data pipeline of SFT and DPO: recognise each row's layout, tokenize it, find its loss mask and truncate it to
// `seqLen`. Rows that cannot be used are skipped and counted.

import { InputError } from "../../errors.ts";
import { type DataRecord, readRecords } from "../../io/records/records.ts";
import type { ByteSource } from "../../io/store.ts";
import { isJsonObject } from "../../io/text.ts";
import type { VisionConfig } from "../../models/vision.ts";
import type { Pair } from "../../trainers/tasks/dpo.ts";
import type { Sequence } from "../../trainers/tasks/sft.ts";
import type { ImageOpener, OpenImage } from "../../vision/rows/open.ts";
import { commonPrefixLength } from "../chat/loss-mask.ts";
import type { DataFile } from "./attachments.ts";
import { MissingColumn, Refusal } from "./columns.ts";
import { eventLoopYielder } from "./event-loop.ts";
import { type EncodedRecord, pairEncoder, type RowEncoder, type RowOptions, sequenceEncoder } from "./row-encoder.ts";
import { countSkip, type Skipped } from "./skipped.ts";

export type { Pair, Sequence };

/** A tokenized row whose images are not decoded yet. `at` is the index of an image's first placeholder token. */
export type WithLazyImages<Row> = Row & { lazyImages?: { at: number; image: OpenImage }[] };

export interface ExampleOptions extends RowOptions {
  /** Only for a vision-language model. */
  vision?: Pick<VisionConfig, "imageSize" | "resample" | "tokens" | "ids">;
  signal?: AbortSignal;
}

export interface Examples<Row> {
  rows: WithLazyImages<Row>[];
  skipped: Skipped;
  /** How many of `rows` were truncated. */
  truncated: number;
  usesTemplate: boolean;
  /** The ids that end an answer, for generation. */
  stopIds: number[];
  /** What the user should know about how the data was read. */
  notes: string[];
}

/** Each is a file, a file whose rows may name other files, or rows given in code. */
type Sources = readonly (ByteSource | DataFile | readonly object[])[];

export async function loadSequences(sources: Sources, options: ExampleOptions): Promise<Examples<Sequence>> {
  return load(sources, options, false, sequenceEncoder(options));
}

export async function loadPairs(sources: Sources, options: ExampleOptions): Promise<Examples<Pair>> {
  const examples = await load(sources, options, true, pairEncoder(options));
  // Ties are kept, as in TRL, so that each step has TRL's rows and the metrics TRL's denominator.
  const ties = examples.rows.filter(({ chosen, rejected }) => same(chosen, rejected)).length;
  const when = examples.truncated > 0 ? ` (as given, or once truncated to \`seqLen: ${options.seqLen}\`)` : "";
  const found = `In ${ties} of ${examples.rows.length} pairs, chosen and rejected are the same${when}`;
  if (ties === examples.rows.length) throw new InputError(`${found}, so there is no preference to learn.`);
  if (ties > 0) examples.notes.push(`${found}. Those give no gradient.`);
  return examples;
}

async function load<Row extends object>(
  sources: Sources,
  { vision, signal }: ExampleOptions,
  pairs: boolean,
  encode: RowEncoder<Row>,
): Promise<Examples<Row>> {
  const rows: WithLazyImages<Row>[] = [];
  const skipped: Skipped = { count: 0, examples: [] };
  const notes = new Set<string>();
  const stopIds = new Set<number>();
  let opener: ImageOpener | undefined;
  let [usesTemplate, truncated] = [false, 0];
  const yieldToEventLoop = eventLoopYielder(signal);

  for (const input of sources) {
    const [source, file] = "attach" in input ? [input.source, input] : [input];
    signal?.throwIfAborted();
    const rowsBefore = rows.length;
    let firstProblem: string | undefined;
    const skip = (message: string, hint = ""): void => {
      firstProblem ??= message + hint;
      countSkip(skipped, message);
    };
    let firstKeys: string[] | undefined;

    for await (const record of "read" in source ? readRecords(source, skip) : numbered(source)) {
      const { where, value, inTable, reread } = record;
      await yieldToEventLoop();
      if (isJsonObject(value)) firstKeys ??= Object.keys(value);
      let encoded: EncodedRecord<Row>;
      try {
        encoded = encode(value, { inTable, firstKeys });
      } catch (error) {
        if (!(error instanceof InputError)) throw error;
        const message = `${where}: ${error.message.replace(/\.?$/, ".")}`;
        if (error instanceof Refusal) throw new InputError(message, { cause: error });
        const example = pairs ? "prompt=query,chosen=good,rejected=bad" : "prompt=query,completion=reply";
        skip(message, error instanceof MissingColumn ? `\nName your columns with \`columns: ${example}\`.` : "");
        continue;
      }
      usesTemplate ||= encoded.isChat;
      if (encoded.truncated) truncated++;
      for (const note of encoded.notes) notes.add(note);
      for (const id of encoded.stopIds) stopIds.add(id);
      for (const { row, images } of encoded.rows) {
        const lazyImages = [];
        for (const { at, index, image } of images) {
          opener ??= new (await import("../../vision/rows/open.ts")).ImageOpener(vision as VisionConfig);
          const place = { where, reread, file, source: "read" in source ? source : undefined };
          lazyImages.push({ at, image: await opener.open(image, index, place) });
        }
        rows.push(lazyImages.length > 0 ? { ...row, lazyImages } : row);
      }
    }
    if (rows.length === rowsBefore) {
      const name = "read" in source ? source.name : "The data";
      throw new InputError(`${name} has no usable row.${firstProblem ? `\n${firstProblem}` : ""}`);
    }
  }
  if (rows.length === 0) throw new InputError("There is no data to read.");
  return { rows, skipped, truncated, usesTemplate, stopIds: [...stopIds], notes: [...notes] };
}

function same(a: ArrayLike<number>, b: ArrayLike<number>): boolean {
  return a.length === b.length && commonPrefixLength(a, b) === a.length;
}

function* numbered(rows: readonly object[]): Iterable<Omit<DataRecord, "value"> & { value: unknown }> {
  for (const [i, value] of rows.entries()) yield { where: `Row ${i + 1}`, value };
}
