// Turns one record of fine-tuning data into rows of tokens: recognises its layout, tokenizes it, finds its loss mask and
// truncates it. The result depends on no other record, so records can be encoded in parallel, and cached.

import { InputError } from "../../errors.ts";
import { isJsonObject } from "../../io/text.ts";
import type { Pair } from "../../trainers/tasks/dpo.ts";
import type { Prompt } from "../../trainers/tasks/grpo.ts";
import type { Labelled } from "../../trainers/tasks/kto.ts";
import type { Sequence } from "../../trainers/tasks/sft.ts";
import { type ImageTokens, imageStarts, imageWriter } from "../../vision/rows/tokens.ts";
import { commonPrefixLength } from "../chat/answers.ts";
import { type ChatFormat, chatFormat, type ImageRef, type Message } from "../chat/chat.ts";
import { type ChatRow, type PlainRow, type RowKind, Unsupported } from "../chat/conversation.ts";
import { type ChatEncoder, chatEncoder, type Encoded, plainEncoder } from "../chat/loss-mask.ts";
import type { Tokenizer } from "../tokenizers/tokenizer.ts";
import { Excluded, Refusal } from "./columns.ts";
import { type FileLayout, layoutReader } from "./layouts.ts";
import { withTargets } from "./marks.ts";
import { sourceOf } from "./prompts.ts";
import { cutEnd, dropOldestTurns, lengthOf, windowsOf } from "./truncation.ts";

export type Rows = { sequences: Sequence; pairs: Pair; labelled: Labelled; prompts: Prompt };

export interface RowOptions {
  /** Its chat template is the one used; see `withChatTemplate`. */
  tokenizer: Tokenizer;
  /** With Infinity, nothing is truncated. For prompts, it bounds the prompt alone. */
  seqLen: number;
  /** From our column names to those of the data. */
  columns?: Record<string, string>;
  /** For chats that have no system message. */
  systemPrompt?: string;
  /** Sends plain prompts and answers through the chat template. */
  chat?: boolean;
  /** The day that a template's `strftime_now` writes, as YYYY-MM-DD. By default it is today. */
  date?: string;
  /** Such a run goes on as it began: it skips a row that is `Unsupported`, and trains on unknown tokens. */
  isFromRelease1?: boolean;
  /** Only for a vision-language model. */
  vision?: ImageTokens;
}

export interface EncodedRecord<Row> {
  /**
   * Several, for a long document, a chat whose history is rewritten, or a pair that is unpaired. `at` is an image's first
   * placeholder token.
   */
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
export type RowEncoder<Row> = (record: unknown, place?: FileLayout & { where?: string }) => EncodedRecord<Row>;

/** Llama 3.2's template would write today's date. This is Llama 3.1's. */
const FIXED_DATE = { date_string: "26 Jul 2024" };

/** A row before truncation: one sequence, or a pair's two. `shorten` gives the rows that it becomes without old turns. */
type Draft = { sides: Encoded[]; label?: boolean; shorten?: () => Encoded[][] };

/** What a row may hold beside its tokens. */
type Extras = { label?: boolean; stopIds: number[]; source(): Prompt["source"] };

const BUILDERS: { [Kind in RowKind]: (sides: Encoded[], extras: Extras) => Rows[Kind] } = {
  sequences([{ ids, spans }]) {
    const lossMask = new Uint8Array(ids.length);
    for (const [start, end] of spans) lossMask.fill(1, start, end);
    return { ids: Uint32Array.from(ids), lossMask };
  },
  pairs([chosen, rejected]) {
    const start = Math.min(chosen.spans[0][0], rejected.spans[0][0], commonPrefixLength(chosen.ids, rejected.ids));
    if (start === 0) throw new InputError("chosen and rejected answer different prompts");
    const [prompt, good, bad] = [chosen.ids.slice(0, start), chosen.ids.slice(start), rejected.ids.slice(start)];
    return { prompt: Uint32Array.from(prompt), chosen: Uint32Array.from(good), rejected: Uint32Array.from(bad) };
  },
  labelled([{ ids, spans }], { label }) {
    const [prompt, completion] = [ids.slice(0, spans[0][0]), ids.slice(spans[0][0])];
    return { prompt: Uint32Array.from(prompt), completion: Uint32Array.from(completion), label: label === true };
  },
  prompts: ([{ ids }], { stopIds, source }) => ({ prompt: Uint32Array.from(ids), stopIds, source: source() }),
};

export function rowEncoder<Kind extends RowKind>(kind: Kind, options: RowOptions): RowEncoder<Rows[Kind]> {
  const { tokenizer, seqLen, vision } = options;
  const { eosId, bosId } = tokenizer;
  if (!(seqLen >= 2)) throw new InputError("`seqLen` must be at least 2: a token of prompt and one of answer.");
  if (eosId === undefined) {
    throw new InputError('The tokenizer has no token to end an answer with. Set "eos_token" in tokenizer_config.json.');
  }
  let notes: string[] = [];
  const note = (message: string): void => void notes.push(message);
  const read = layoutReader({ ...options, kind, readsImages: vision !== undefined, note });
  const encodePlain = plainEncoder(tokenizer, eosId, vision);
  const unknownId = options.isFromRelease1 ? undefined : unknownIdOf(tokenizer);
  let format: ChatFormat | undefined;
  let encoder: ChatEncoder | undefined;

  /** An answer's first token needs a token before it to be predicted from. */
  const withStart = (sides: Encoded[]): Encoded[] =>
    sides.some(({ spans }) => spans[0]?.[0] === 0) ? sides.map((side) => prepend(bosId ?? eosId, side)) : sides;

  /** A pair's two sides share a row, and labelled answers have one each. */
  const perRow = <Side>(sides: Side[]): Side[][] => (kind === "labelled" ? sides.map((side) => [side]) : [sides]);

  const draftPlain = (row: PlainRow): Draft[] =>
    perRow(encodePlain(row)).map((sides, i) => ({ sides: withStart(sides), label: row.labels?.[i] }));

  const draftChats = (row: ChatRow): Draft[] => {
    format ??= refusing(() => chatFormat(tokenizer, vision, options.date));
    encoder ??= chatEncoder(format, eosId);
    if (kind === "prompts") {
      const { prompt } = encoder;
      const encode = ([messages]: Message[][]): Encoded[] => prompt({ messages, variables: row.variables });
      const shorten = (): Encoded[][] => [dropOldestTurns(row.chats, row.promptTurns, seqLen, encode)];
      return [{ sides: encode(row.chats), shorten }];
    }
    if (format.terminatorId === undefined)
      note("The chat template closes answers with no stop token of this vocabulary, so EOS is added to each row.");
    // A preference is about all that follows the prompt, so that is one span.
    const isPreference = kind !== "sequences";
    const marked = row.chats.map((chat) => withTargets(chat, row.promptTurns, isPreference));
    const { pair, sequences } = encoder;
    const variables = { ...FIXED_DATE, ...row.variables };
    const encode = (chats: Message[][]): Encoded[] => {
      const given = chats.map((messages) => ({ messages, variables }));
      return withStart(isPreference ? pair(given) : sequences(given[0]));
    };
    if (isPreference) {
      const answerTurn = Math.min(...marked.map((chat) => chat.findIndex(({ targetTurn }) => targetTurn)));
      return perRow(marked).map((chats, i) => ({
        sides: encode(chats),
        label: row.labels?.[i],
        shorten: () => [dropOldestTurns(chats, answerTurn, seqLen, encode)],
      }));
    }
    return marked.flatMap((chat) =>
      encode([chat]).map((sequence) => {
        const shorten = (): Encoded[][] => {
          // The chat as far as this sequence goes, with only its answers as targets.
          const { turns = [] } = sequence;
          const last = turns[turns.length - 1];
          const own = chat
            .slice(0, last + 1)
            .map((one, turn) => (turn < turns[0] ? { ...one, targetTurn: undefined } : one));
          const whole = last + 1 < chat.length ? encode([own]) : [sequence];
          return (lengthOf(whole) > seqLen ? dropOldestTurns([own], last, seqLen, encode) : whole).map((one) => [one]);
        };
        return { sides: [sequence], shorten };
      }),
    );
  };

  const encodeRecord: RowEncoder<Rows[Kind]> = (record, place = {}) => {
    notes = [];
    if (!isJsonObject(record)) throw new InputError("a row must be an object");
    const given = read(record, place);
    const isChat = "chats" in given;
    const images = (isChat && given.images) || [];
    if (images.length > 0) refusing(() => checkVision(options));
    const drafts = isChat ? draftChats(given) : draftPlain(given);
    const length = lengthOf(drafts.flatMap(({ sides }) => sides));
    if (unknownId !== undefined && drafts.some(({ sides }) => sides.some(({ ids }) => ids.includes(unknownId))))
      refuseUnspelled(given, tokenizer, unknownId);
    const isDocument = !isChat && given.prompt === undefined;
    if (isDocument) drafts[0].shorten = () => windowsOf(drafts[0].sides[0], seqLen).map((window) => [window]);

    const shortened = drafts.flatMap(({ sides, shorten, label }) =>
      ((lengthOf(sides) > seqLen && shorten?.()) || [sides]).map((sides) => ({ sides, label })),
    );
    // Nothing is left of a sequence whose question does not fit.
    const kept = shortened
      .map(({ sides, label }) => ({ sides: sides.map((side) => cutEnd(side, seqLen)), label }))
      .filter(({ sides }) => sides.every(({ ids }) => ids.length > 0));
    if (kept.length === 0) {
      const [{ ids, spans }] = shortened[0].sides;
      const question = spans[0]?.[0] ?? ids.length;
      throw new Excluded(`its question alone takes ${question} tokens. The row needs \`seqLen: ${length}\``);
    }
    const stopIds = isChat && format ? format.stopIds : [eosId];
    const source = (): Prompt["source"] => sourceOf(given, record, place.where ?? "The row");
    const rows = kept.map(({ sides, label }) => {
      const [{ ids, spans }] = sides;
      const starts = vision && images.length > 0 ? imageStarts(ids, vision) : [];
      if (starts.some((at) => spans.some(([start, end]) => at >= start && at < end)))
        throw new InputError("the chat template puts an image after the prompt");
      const row = BUILDERS[kind](sides, { label, stopIds, source });
      return { row, images: starts.map((at, index) => ({ at, index, image: images[index] })) };
    });
    return { rows, length, truncated: length > seqLen && !isDocument, isChat, stopIds, notes };
  };

  return (record, place) => {
    try {
      return encodeRecord(record, place);
    } catch (cause) {
      if (!(cause instanceof Unsupported) || options.isFromRelease1) throw cause;
      throw new Refusal(`${cause.message.replace(/\.?$/, ".")} Change or remove the row`, { cause });
    }
  };
}

/** Undefined if the tokenizer can spell anything, as by bytes. Its unknown token then stands only where a text has it. */
function unknownIdOf(tokenizer: Tokenizer): number | undefined {
  const id = tokenizer.addedTokens.find(({ content }) => /^(<unk>|\[UNK\])$/.test(content))?.id;
  return id !== undefined && tokenizer.encode("\u{13000}").includes(id) ? id : undefined;
}

/** A text may also hold the unknown token on purpose, as WikiText does. */
function refuseUnspelled(row: PlainRow | ChatRow, tokenizer: Tokenizer, unknownId: number): void {
  const texts = "chats" in row ? row.chats.flat().map(({ content }) => content) : [row.prompt, ...row.answers];
  const isUnknown = (char: string): boolean => tokenizer.encode(char, { addSpecialTokens: false }).includes(unknownId);
  const char = [...new Set(texts.join("").replaceAll(/<unk>|\[UNK\]/g, ""))].find(isUnknown);
  if (char === undefined) return;
  throw new Refusal(
    `the tokenizer has no token for ${JSON.stringify(char)}. Remove it, or use a model or a \`tokenizer\` that has one`,
  );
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

function prepend(id: number, { ids, spans, turns }: Encoded): Encoded {
  return { ids: [id, ...ids], spans: spans.map(([start, end]) => [start + 1, end + 1]), turns };
}
