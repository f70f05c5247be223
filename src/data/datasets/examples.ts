// From rows to the token ids that SFT and DPO train on: read the layout, encode, cut to length, and account for
// every row that is left out.

import { InputError } from "../../errors.ts";
import { type DataRecord, readRecords } from "../../io/records/records.ts";
import type { ByteSource } from "../../io/store.ts";
import { isJsonObject } from "../../io/text.ts";
import type { ShownImage, VisionConfig } from "../../models/vision.ts";
import type { ImageOpener, OpenImage } from "../../vision/rows/open.ts";
import { imageStarts, imageWriter } from "../../vision/rows/tokens.ts";
import { type ChatEncoder, chatEncoder, type Encoded, plainEncoder, sharedLength } from "../chat/answers.ts";
import { RunawayTemplate } from "../chat/jinja-meter.ts";
import type { Tokenizer } from "../tokenizers/tokenizer.ts";
import type { DataFile } from "./attachments.ts";
import { layoutReader, MissingColumn } from "./layouts.ts";
import { resting } from "./rest.ts";
import { countSkip } from "./skipped.ts";
import { type Cut, cutTo } from "./truncation.ts";

export interface Sequence {
  ids: Uint32Array;
  /** 1 where the id is a target. The first id never is. */
  lossMask: Uint8Array;
  images?: readonly ShownImage[];
}

/** None is empty. An answer ends with its stop token, unless it was cut. */
export interface Pair {
  prompt: Uint32Array;
  chosen: Uint32Array;
  rejected: Uint32Array;
  /** They are in the prompt. */
  images?: readonly ShownImage[];
}

/** A row in memory. Its images have no pixels yet. */
export type Waiting<Row> = Row & { unread?: { at: number; image: OpenImage }[] };

export interface ExampleOptions {
  /** Its chat template is the one used; see `withChatTemplate`. */
  tokenizer: Tokenizer;
  seqLen: number;
  /** From our column names to those of the data. */
  columns?: Record<string, string>;
  /** For chats that have no system text. */
  systemPrompt?: string;
  /** Of a model that reads images. */
  vision?: Pick<VisionConfig, "imageSize" | "resample" | "tokens" | "ids">;
  signal?: AbortSignal;
}

export interface Examples<Row> {
  rows: Waiting<Row>[];
  /** The first few are located and explained. */
  skipped: { count: number; examples: string[] };
  /** How many of `rows` were cut. */
  truncated: number;
  usesTemplate: boolean;
  /** The ids that end an answer, for generation. */
  stopIds: number[];
  /** What the user should know about how the data was read. */
  notes: string[];
}

/** Each is a file, one whose rows may name other files, or rows given in code. */
type Sources = readonly (ByteSource | DataFile | readonly object[])[];

/** Llama 3.2's template would write today's date, and a run could then not resume tomorrow. This is Llama 3.1's. */
const FIXED_DATE = { date_string: "26 Jul 2024" };

export function loadSequences(sources: Sources, options: ExampleOptions): Promise<Examples<Sequence>> {
  return load(sources, options, false, ([{ ids, spans }]) => {
    // In a chat of many turns, all before the last answer is that answer's prompt.
    const [promptLength, answerEnd] = spans[spans.length - 1];
    const hasIdleImage = options.vision && ids.includes(options.vision.ids.placeholder, answerEnd);
    const whole = ids.length > options.seqLen || hasIdleImage ? ids.slice(0, answerEnd) : ids;
    const lossMask = whole.map(() => 0);
    for (const [start, end] of spans) lossMask.fill(1, start, end);
    const { kept, starts } = cutter(whole, promptLength, whole.length, options);
    return {
      row: { ids: Uint32Array.from(kept(whole)), lossMask: Uint8Array.from(kept(lossMask)).fill(0, 0, 1) },
      starts,
    };
  });
}

export async function loadPairs(sources: Sources, options: ExampleOptions): Promise<Examples<Pair>> {
  const examples = await load(sources, options, true, ([chosen, rejected]) => {
    const start = Math.min(chosen.spans[0][0], rejected.spans[0][0], sharedLength(chosen.ids, rejected.ids));
    if (start === 0) throw new InputError("chosen and rejected answer different prompts");
    const { kept, starts } = cutter(chosen.ids, start, Math.max(chosen.ids.length, rejected.ids.length), options);
    const prompt = Uint32Array.from(kept(chosen.ids.slice(0, start)));
    const [better, worse] = [chosen, rejected].map(({ ids }) => Uint32Array.from(kept(ids).slice(prompt.length)));
    return { row: { prompt, chosen: better, rejected: worse }, starts };
  });
  // They stay, as in TRL, so that a step has the same rows and the metrics the same denominator.
  const ties = examples.rows.filter(({ chosen, rejected }) => same(chosen, rejected)).length;
  const cut = examples.truncated > 0 ? ` (as given, or once cut to \`seqLen: ${options.seqLen}\`)` : "";
  const found = `In ${ties} of ${examples.rows.length} pairs, chosen and rejected are the same${cut}`;
  if (ties === examples.rows.length) throw new InputError(`${found}, so there is no preference to learn.`);
  if (ties > 0) examples.notes.push(`${found}. Those teach nothing.`);
  return examples;
}

function cutter(
  ids: number[],
  promptLength: number,
  length: number,
  { tokenizer, seqLen, vision }: ExampleOptions,
): Cut {
  const [starts, imageTokens] = vision ? [imageStarts(ids, vision), vision.tokens] : [[], 0];
  if (starts.some((start) => start + imageTokens >= promptLength))
    throw new InputError("the chat template puts an image after the prompt");
  return cutTo(seqLen, { length, promptLength, hasBos: ids[0] === tokenizer.bosId, starts, imageTokens });
}

/** `build` also says where the row's images now start. It may leave out the last ones. */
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
  const rows: Waiting<Row>[] = [];
  const skipped: Examples<Row>["skipped"] = { count: 0, examples: [] };
  const notes = new Set<string>();
  const encodePlain = plainEncoder(tokenizer, eosId, vision);
  let chat: ChatEncoder | undefined;
  let opener: ImageOpener | undefined;
  let usesTemplate = false;
  let [truncated, promptless] = [0, 0];
  const rest = resting(signal);

  for (const input of sources) {
    const [source, file] = "attach" in input ? [input.source, input] : [input];
    signal?.throwIfAborted();
    const rowsBefore = rows.length;
    let firstFault: string | undefined;
    const skip = (message: string, hint = ""): void => {
      firstFault ??= message + hint;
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
      await rest();
      /** A fault of this row alone skips it. */
      const attempt = <T>(step: () => T): T | undefined => {
        try {
          return step();
        } catch (error) {
          if (!(error instanceof InputError) || error instanceof RunawayTemplate) throw error;
          const example = pairs ? "prompt=query,chosen=good,rejected=bad" : "prompt=query,completion=reply";
          const hint = error instanceof MissingColumn ? `\nName your columns with \`columns: ${example}\`.` : "";
          skip(`${where}: ${error.message.replace(/\.?$/, ".")}`, hint);
        }
      };
      const row = attempt(() => read(asObject(value), inTable));
      if (!row) continue;
      // A broken template is no row's fault, nor is a model that has no use for images.
      if ("chats" in row) chat ??= chatEncoder(tokenizer, eosId, vision);
      const images = ("chats" in row && row.images) || [];
      if (images.length > 0) opener ??= await imageOpener(where, options);
      const built = attempt(() => {
        const answers =
          "chats" in row
            ? (chat as ChatEncoder).encodeRow({ ...row, variables: { ...FIXED_DATE, ...row.variables } }, pairs)
            : encodePlain(row);
        const opened = answers.some(({ spans }) => spans[0][0] === 0) ? withFirst(bosId ?? eosId, answers) : answers;
        const result = build(opened);
        if (opened.some(({ ids }) => ids.length > seqLen)) truncated++;
        if (images.length === 0 && opened.some(({ spans }) => lengthOf(spans[spans.length - 1]) >= seqLen))
          promptless++;
        if (!("chats" in row)) return result;
        usesTemplate = true;
        if (row.variables.tools && !chat?.readsTools) notes.add('The chat template ignores the rows\' "tools".');
        return result;
      });
      if (!built) continue;
      const unread = [];
      for (const [index, at] of built.starts.entries()) {
        const place = { where, reread, file, source: "read" in source ? source : undefined };
        unread.push({ at, image: await (opener as ImageOpener).open(images[index], index, place) });
      }
      rows.push(unread.length > 0 ? { ...built.row, unread } : built.row);
    }
    if (rows.length === rowsBefore) {
      const name = "read" in source ? source.name : "The data";
      throw new InputError(`${name} has no usable row.${firstFault ? `\n${firstFault}` : ""}`);
    }
  }
  if (rows.length === 0) throw new InputError("There is no data to read.");
  if (chat && chat.terminatorId === undefined) {
    notes.add("The chat template closes answers with no stop token of this vocabulary, so EOS is added to each row.");
  }
  if (promptless > 0) {
    notes.add(
      `In ${promptless} of ${rows.length} rows an answer alone fills \`seqLen: ${seqLen}\`, so it loses its end and all of its prompt. Raise \`seqLen\`.`,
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
  imageWriter(tokenizer, vision); // It refuses a tokenizer that has no tokens for them.
  return new (await import("../../vision/rows/open.ts")).ImageOpener(vision);
}

/** The first token of an answer needs one before it to be predicted from. */
function withFirst(id: number, answers: Encoded[]): Encoded[] {
  return answers.map(({ ids, spans }) => ({ ids: [id, ...ids], spans: spans.map(([a, b]) => [a + 1, b + 1]) }));
}

function lengthOf([start, end]: readonly number[]): number {
  return end - start;
}

function same(a: ArrayLike<number>, b: ArrayLike<number>): boolean {
  return a.length === b.length && sharedLength(a, b) === a.length;
}

function* numbered(rows: readonly object[]): Iterable<Omit<DataRecord, "value"> & { value: unknown }> {
  for (const [i, value] of rows.entries()) yield { where: `Row ${i + 1}`, value };
}

function asObject(value: unknown): object {
  if (!isJsonObject(value)) throw new InputError("a row must be an object");
  return value;
}
