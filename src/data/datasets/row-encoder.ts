// Turns one record of SFT or DPO data into rows of tokens: recognises its layout, tokenizes it, finds its loss mask and
// truncates it. The result depends on no other record, so records can be encoded in parallel, and cached.

import { InputError } from "../../errors.ts";
import { isJsonObject } from "../../io/text.ts";
import type { Pair } from "../../trainers/tasks/dpo.ts";
import type { Sequence } from "../../trainers/tasks/sft.ts";
import { type ImageTokens, imageWriter } from "../../vision/rows/tokens.ts";
import type { ImageRef } from "../chat/chat.ts";
import { type ChatEncoder, chatEncoder, commonPrefixLength, type Encoded, plainEncoder } from "../chat/loss-mask.ts";
import type { Tokenizer } from "../tokenizers/tokenizer.ts";
import { Refusal } from "./columns.ts";
import { type FileLayout, layoutReader } from "./layouts.ts";
import { planTruncation } from "./truncation.ts";

export interface RowOptions {
  /** Its chat template is the one used; see `withChatTemplate`. */
  tokenizer: Tokenizer;
  /** With Infinity, nothing is truncated. */
  seqLen: number;
  /** From our column names to those of the data. */
  columns?: Record<string, string>;
  /** For chats that have no system message. */
  systemPrompt?: string;
  /** Sends plain prompts and answers through the chat template. */
  chat?: boolean;
  /** The day that a template's `strftime_now` writes, as YYYY-MM-DD. By default it is today. */
  date?: string;
  /** Only for a vision-language model. */
  vision?: ImageTokens;
}

export interface EncodedRecord<Row> {
  /** Several, if the template rewrites a chat's history. `at` is the index of an image's first placeholder token. */
  rows: { row: Row; images: { at: number; index: number; image: ImageRef }[] }[];
  /** The `seqLen` at which nothing would be truncated. */
  length: number;
  truncated: boolean;
  /** Whether it went through the chat template. */
  isChat: boolean;
  /** The ids that end an answer, for generation. */
  stopIds: number[];
  /** What the user should know about how the record was read. */
  notes: string[];
}

/** Throws a Refusal if the run must stop, and any other InputError if the record is to be skipped. */
export type RowEncoder<Row> = (record: unknown, file: FileLayout) => EncodedRecord<Row>;

/** Llama 3.2's template would write today's date. This is Llama 3.1's. */
const FIXED_DATE = { date_string: "26 Jul 2024" };

export function sequenceEncoder(options: RowOptions): RowEncoder<Sequence> {
  return rowEncoder(options, false, ([{ ids, spans }]) => {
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

export function pairEncoder(options: RowOptions): RowEncoder<Pair> {
  return rowEncoder(options, true, ([chosen, rejected]) => {
    const start = Math.min(chosen.spans[0][0], rejected.spans[0][0], commonPrefixLength(chosen.ids, rejected.ids));
    if (start === 0) throw new InputError("chosen and rejected answer different prompts");
    const length = Math.max(chosen.ids.length, rejected.ids.length);
    const { truncate, starts } = planTruncation(chosen.ids, start, length, options);
    const prompt = Uint32Array.from(truncate(chosen.ids.slice(0, start)));
    const answers = [chosen, rejected].map(({ ids }) => Uint32Array.from(truncate(ids).slice(prompt.length)));
    return { row: { prompt, chosen: answers[0], rejected: answers[1] }, starts };
  });
}

function rowEncoder<Row>(
  options: RowOptions,
  pairs: boolean,
  build: (answers: Encoded[]) => { row: Row; starts: number[] },
): RowEncoder<Row> {
  const { tokenizer, seqLen, vision } = options;
  const { eosId, bosId } = tokenizer;
  if (!(seqLen >= 2)) throw new InputError("`seqLen` must be at least 2: a token of prompt and one of answer.");
  if (eosId === undefined) {
    throw new InputError('The tokenizer has no token to end an answer with. Set "eos_token" in tokenizer_config.json.');
  }
  let notes: string[] = [];
  const note = (message: string): void => void notes.push(message);
  const read = layoutReader({ ...options, pairs, readsImages: vision !== undefined, note });
  const encodePlain = plainEncoder(tokenizer, eosId, vision);
  let chat: ChatEncoder | undefined;

  return (record, file) => {
    notes = [];
    if (!isJsonObject(record)) throw new InputError("a row must be an object");
    const given = read(record, file);
    const isChat = "chats" in given;
    const images = (isChat && given.images) || [];
    if (images.length > 0) refusing(() => checkVision(options));
    let [answers, stopIds]: [Encoded[], number[]] = [[], [eosId]];
    if (isChat) {
      chat ??= refusing(() => chatEncoder(tokenizer, eosId, vision));
      answers = chat.encodeRow({ ...given, variables: { ...FIXED_DATE, ...given.variables } }, pairs);
      stopIds = chat.stopIds;
      if (given.variables.tools && !chat.readsTools) note('The chat template ignores the rows\' "tools".');
      if (chat.terminatorId === undefined)
        note("The chat template closes answers with no stop token of this vocabulary, so EOS is added to each row.");
    } else answers = encodePlain(given);
    if (answers.some(({ spans }) => spans[0][0] === 0)) answers = prepend(bosId ?? eosId, answers);
    const { row, starts } = build(answers);
    const length = Math.max(...answers.map(({ ids }) => ids.length));
    const rows = [{ row, images: starts.map((at, index) => ({ at, index, image: images[index] })) }];
    return { rows, length, truncated: length > seqLen, isChat, stopIds, notes };
  };
}

/** A broken template, or a model without vision, stops the run and does not just skip a row. */
function refusing<T>(step: () => T): T {
  try {
    return step();
  } catch (cause) {
    throw cause instanceof InputError ? new Refusal(cause.message, { cause }) : cause;
  }
}

function checkVision({ tokenizer, vision }: RowOptions): void {
  if (!vision) {
    throw new InputError(
      "the row has an image, and this model reads none.\n" +
        "Use one that does, such as Gemma 3 4B or vision-tiny. To train on the text alone, add `columns: image=none`.",
    );
  }
  imageWriter(tokenizer, vision); // Throws if the tokenizer has no image tokens.
}

/** An answer's first token needs a token before it to be predicted from. */
function prepend(id: number, answers: Encoded[]): Encoded[] {
  return answers.map(({ ids, spans }) => ({ ids: [id, ...ids], spans: spans.map(([a, b]) => [a + 1, b + 1]) }));
}
