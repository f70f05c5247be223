// The data pipeline of SFT and DPO: recognise each row's layout, tokenize it, find its loss mask and truncate it to
// `seqLen`. Rows that cannot be used are skipped and counted.

import { InputError } from "../../errors.ts";
import { type DataRecord, readRecords } from "../../io/records/records.ts";
import type { ByteSource } from "../../io/store.ts";
import { isJsonObject } from "../../io/text.ts";
import type { ShownImage, VisionConfig } from "../../models/vision.ts";
import type { ImageOpener, OpenImage } from "../../vision/rows/open.ts";
import { imageWriter } from "../../vision/rows/tokens.ts";
import { type ChatEncoder, chatEncoder, commonPrefixLength, type Encoded, plainEncoder } from "../chat/loss-mask.ts";
import type { Tokenizer } from "../tokenizers/tokenizer.ts";
import type { DataFile } from "./attachments.ts";
import { MissingColumn } from "./columns.ts";
import { eventLoopYielder } from "./event-loop.ts";
import { layoutReader } from "./layouts.ts";
import { countSkip, type Skipped } from "./skipped.ts";
import { planTruncation } from "./truncation.ts";

/** One SFT example. */
export interface Sequence {
  ids: Uint32Array;
  /** 1 where the id is a target. The first id never is. */
  lossMask: Uint8Array;
  images?: readonly ShownImage[];
}

/** One DPO example. No part is empty. An answer ends with its stop token, unless it was truncated. */
export interface Pair {
  prompt: Uint32Array;
  chosen: Uint32Array;
  rejected: Uint32Array;
  /** Images are always in the prompt. */
  images?: readonly ShownImage[];
}

/** A tokenized row whose images are not decoded yet. `at` is the index of an image's first placeholder token. */
export type WithLazyImages<Row> = Row & { lazyImages?: { at: number; image: OpenImage }[] };

export interface ExampleOptions {
  /** Its chat template is the one used; see `withChatTemplate`. */
  tokenizer: Tokenizer;
  seqLen: number;
  /** From our column names to those of the data. */
  columns?: Record<string, string>;
  /** For chats that have no system message. */
  systemPrompt?: string;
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

/** Llama 3.2's template would write today's date, and a run could then not resume tomorrow. This is Llama 3.1's. */
const FIXED_DATE = { date_string: "26 Jul 2024" };

export function loadSequences(sources: Sources, options: ExampleOptions): Promise<Examples<Sequence>> {
  return load(sources, options, false, ([{ ids, spans }]) => {
    // In a multi-turn chat, truncation treats everything before the last answer as the prompt.
    const [promptLength, answerEnd] = spans[spans.length - 1];
    const hasTrailingImage = options.vision && ids.includes(options.vision.ids.placeholder, answerEnd);
    const whole = ids.length > options.seqLen || hasTrailingImage ? ids.slice(0, answerEnd) : ids;
    const lossMask = whole.map(() => 0);
    for (const [start, end] of spans) lossMask.fill(1, start, end);
    const { truncate, starts } = planTruncation(whole, promptLength, whole.length, options);
    return {
      row: { ids: Uint32Array.from(truncate(whole)), lossMask: Uint8Array.from(truncate(lossMask)).fill(0, 0, 1) },
      starts,
    };
  });
}

export async function loadPairs(sources: Sources, options: ExampleOptions): Promise<Examples<Pair>> {
  const examples = await load(sources, options, true, ([chosen, rejected]) => {
    const start = Math.min(chosen.spans[0][0], rejected.spans[0][0], commonPrefixLength(chosen.ids, rejected.ids));
    if (start === 0) throw new InputError("chosen and rejected answer different prompts");
    const { truncate, starts } = planTruncation(
      chosen.ids,
      start,
      Math.max(chosen.ids.length, rejected.ids.length),
      options,
    );
    const prompt = Uint32Array.from(truncate(chosen.ids.slice(0, start)));
    const answers = [chosen, rejected].map(({ ids }) => Uint32Array.from(truncate(ids).slice(prompt.length)));
    return { row: { prompt, chosen: answers[0], rejected: answers[1] }, starts };
  });
  // Ties are kept, as in TRL, so that each step has TRL's rows and the metrics TRL's denominator.
  const ties = examples.rows.filter(({ chosen, rejected }) => same(chosen, rejected)).length;
  const when = examples.truncated > 0 ? ` (as given, or once truncated to \`seqLen: ${options.seqLen}\`)` : "";
  const found = `In ${ties} of ${examples.rows.length} pairs, chosen and rejected are the same${when}`;
  if (ties === examples.rows.length) throw new InputError(`${found}, so there is no preference to learn.`);
  if (ties > 0) examples.notes.push(`${found}. Those give no gradient.`);
  return examples;
}

/** `build` makes a row from its encoded answers, and says where its images start. It may drop the last images. */
async function load<Row extends object>(
  sources: Sources,
  options: ExampleOptions,
  pairs: boolean,
  build: (answers: Encoded[]) => { row: Row; starts: number[] },
): Promise<Examples<Row>> {
  const { tokenizer, seqLen, vision, signal } = options;
  const { eosId, bosId } = tokenizer;
  if (!(seqLen >= 2)) throw new InputError("`seqLen` must be at least 2: a token of prompt and one of answer.");
  if (eosId === undefined) {
    throw new InputError('The tokenizer has no token to end an answer with. Set "eos_token" in tokenizer_config.json.');
  }
  const rows: WithLazyImages<Row>[] = [];
  const skipped: Skipped = { count: 0, examples: [] };
  const notes = new Set<string>();
  const encodePlain = plainEncoder(tokenizer, eosId, vision);
  let chat: ChatEncoder | undefined;
  let opener: ImageOpener | undefined;
  let usesTemplate = false;
  let [truncated, overlong] = [0, 0];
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
    const read = layoutReader({
      ...options,
      pairs,
      readsImages: vision !== undefined,
      note: (message) => notes.add(message),
    });

    for await (const record of "read" in source ? readRecords(source, skip) : numbered(source)) {
      const { where, value, inTable, reread } = record;
      await yieldToEventLoop();
      /** Skips the row if `step` throws an InputError. */
      const attempt = <T>(step: () => T): T | undefined => {
        try {
          return step();
        } catch (error) {
          if (!(error instanceof InputError)) throw error;
          const example = pairs ? "prompt=query,chosen=good,rejected=bad" : "prompt=query,completion=reply";
          const hint = error instanceof MissingColumn ? `\nName your columns with \`columns: ${example}\`.` : "";
          skip(`${where}: ${error.message.replace(/\.?$/, ".")}`, hint);
        }
      };
      const row = attempt(() => read(asObject(value), inTable));
      if (!row) continue;
      // Outside `attempt`: a broken template, or a model without vision, stops the run and does not just skip a row.
      if ("chats" in row) chat ??= chatEncoder(tokenizer, eosId, vision);
      const images = ("chats" in row && row.images) || [];
      if (images.length > 0) opener ??= await imageOpener(where, options);
      const built = attempt(() => {
        const answers =
          "chats" in row
            ? (chat as ChatEncoder).encodeRow({ ...row, variables: { ...FIXED_DATE, ...row.variables } }, pairs)
            : encodePlain(row);
        const encoded = answers.some(({ spans }) => spans[0][0] === 0) ? prepend(bosId ?? eosId, answers) : answers;
        const result = build(encoded);
        if (encoded.some(({ ids }) => ids.length > seqLen)) truncated++;
        if (images.length === 0 && encoded.some(({ spans }) => lengthOf(spans[spans.length - 1]) >= seqLen)) overlong++;
        if (!("chats" in row)) return result;
        usesTemplate = true;
        if (row.variables.tools && !chat?.readsTools) notes.add('The chat template ignores the rows\' "tools".');
        return result;
      });
      if (!built) continue;
      const lazyImages = [];
      for (const [index, at] of built.starts.entries()) {
        const place = { where, reread, file, source: "read" in source ? source : undefined };
        lazyImages.push({ at, image: await (opener as ImageOpener).open(images[index], index, place) });
      }
      rows.push(lazyImages.length > 0 ? { ...built.row, lazyImages } : built.row);
    }
    if (rows.length === rowsBefore) {
      const name = "read" in source ? source.name : "The data";
      throw new InputError(`${name} has no usable row.${firstProblem ? `\n${firstProblem}` : ""}`);
    }
  }
  if (rows.length === 0) throw new InputError("There is no data to read.");
  if (chat && chat.terminatorId === undefined) {
    notes.add("The chat template closes answers with no stop token of this vocabulary, so EOS is added to each row.");
  }
  if (overlong > 0) {
    notes.add(
      `In ${overlong} of ${rows.length} rows an answer alone fills \`seqLen: ${seqLen}\`, so truncation drops its end and all of its prompt. Raise \`seqLen\`.`,
    );
  }
  const stopIds = chat && usesTemplate ? chat.stopIds : [eosId];
  return { rows, skipped, truncated, usesTemplate, stopIds, notes: [...notes] };
}

async function imageOpener(where: string, { tokenizer, vision }: ExampleOptions): Promise<ImageOpener> {
  if (!vision) {
    throw new InputError(
      `${where}: the row has an image, and this model reads none.\n` +
        "Use one that does, such as Gemma 3 4B or vision-tiny. To train on the text alone, add `columns: image=none`.",
    );
  }
  imageWriter(tokenizer, vision); // Throws if the tokenizer has no image tokens.
  return new (await import("../../vision/rows/open.ts")).ImageOpener(vision);
}

/** An answer's first token needs a token before it to be predicted from. */
function prepend(id: number, answers: Encoded[]): Encoded[] {
  return answers.map(({ ids, spans }) => ({ ids: [id, ...ids], spans: spans.map(([a, b]) => [a + 1, b + 1]) }));
}

function lengthOf([start, end]: readonly number[]): number {
  return end - start;
}

function same(a: ArrayLike<number>, b: ArrayLike<number>): boolean {
  return a.length === b.length && commonPrefixLength(a, b) === a.length;
}

function* numbered(rows: readonly object[]): Iterable<Omit<DataRecord, "value"> & { value: unknown }> {
  for (const [i, value] of rows.entries()) yield { where: `Row ${i + 1}`, value };
}

function asObject(value: unknown): object {
  if (!isJsonObject(value)) throw new InputError("a row must be an object");
  return value;
}
