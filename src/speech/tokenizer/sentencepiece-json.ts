// Converts between a SentencePiece model and the tokenizer.json of a Parakeet model in transformers. That file has the
// blank as an added token after the last piece. Here the blank belongs to the model's heads, not to the vocabulary.

import { z } from "zod";
import { InputError } from "../../errors.ts";
import { isJsonObject, jsonText } from "../../io/text.ts";
import { byteOf, checkPieceModel, type Piece, type PieceModel, WORD_MARK } from "./sentencepiece.ts";

type Json = Record<string, unknown>;
type Refuse = (problem: string) => never;

const RUN_OF_SPACES = " {2,}";

const unset = z.literal([null, "", false], "It must not be set").optional();
const MODEL = z.discriminatedUnion("type", [
  z.object({
    type: z.literal("BPE"),
    vocab: z.record(z.string(), z.int()),
    merges: z.array(z.union([z.string().transform((pair) => pair.split(" ")), z.array(z.string())])),
    unk_token: z.string().nullish(),
    continuing_subword_prefix: unset,
    end_of_word_suffix: unset,
    ignore_merges: unset,
  }),
  z.object({
    type: z.literal("Unigram"),
    vocab: z.array(z.tuple([z.string(), z.number()])),
    unk_id: z.int().nullish(),
  }),
]);

/** `name` is the file's, for errors. */
export function parsePiecesJson(name: string, json: unknown): PieceModel {
  const refuse: Refuse = (problem) => {
    throw new InputError(
      `${name} is not a SentencePiece vocabulary, which a speech model needs: ${problem}. ` +
        "Give a tokenizer.model or a Parakeet model's tokenizer.json, or give none to have one trained.",
    );
  };
  if (!isJsonObject(json) || !isJsonObject(json.model)) return refuse('it has no "model"');
  const normalizer = readNormalizer(json, refuse);
  const { data: model, error } = MODEL.safeParse(json.model);
  if (!model) return refuse(`"model.${error.issues[0].path.join(".")}" is not valid (${error.issues[0].message})`);
  const hasBytes = json.model.byte_fallback;

  const rows =
    model.type === "BPE"
      ? Object.entries(model.vocab)
          .sort((a, b) => a[1] - b[1])
          .map(([text, id], index) =>
            id === index ? { text, score: 0 } : refuse(`its ids skip or repeat at ${index}`),
          )
      : model.vocab.map(([text, score]) => ({ text, score: Math.fround(score) }));
  const added = new Map(objectsOf(json.added_tokens).map((token) => [token.content, token]));
  const texts = new Set<unknown>(rows.map(({ text }) => text));
  for (const [text, { special }] of added) {
    if (!texts.has(text) && !special) refuse(`the added token ${JSON.stringify(text)} is none of its pieces`);
  }
  const kindOf = (text: string, id: number): Piece["kind"] => {
    if (model.type === "BPE" ? text === model.unk_token : id === model.unk_id) return "unknown";
    if (added.has(text)) return added.get(text)?.special ? "control" : "user";
    return hasBytes && byteOf(text) !== undefined ? "byte" : "normal";
  };
  const pieces = rows.map((row, id) => ({ ...row, kind: kindOf(row.text, id) }));
  if (model.type === "Unigram") return checkPieceModel(name, { method: "unigram", pieces, ...normalizer });
  return checkPieceModel(name, { method: "bpe", pieces: scoredByMerges(pieces, model.merges, refuse), ...normalizer });
}

function readNormalizer(json: Json, refuse: Refuse): Omit<PieceModel, "method" | "pieces"> {
  const [splitter, ...others] = stepsOf(json.pre_tokenizer, "pretokenizers");
  if ([splitter, ...others].some((step) => step?.type === "ByteLevel")) refuse("it is byte-level BPE");
  if (splitter?.type !== "Metaspace" || splitter.replacement !== WORD_MARK || others.length > 0) {
    refuse(`its pre_tokenizer is not Metaspace with ${WORD_MARK}`);
  }
  const addDummyPrefix = splitter.prepend_scheme !== "never" && splitter.add_prefix_space !== false;
  let [charsMap, removeExtraSpaces] = [new Uint8Array(), false];
  for (const [index, step] of stepsOf(json.normalizer, "normalizers").entries()) {
    const squeezes = isJsonObject(step.pattern) && step.pattern.Regex === RUN_OF_SPACES;
    if (step.type === "Precompiled" && index === 0) {
      const { data } = z.base64().safeParse(step.precompiled_charsmap ?? "");
      charsMap = fromBase64(data ?? refuse("its precompiled_charsmap is not base64"));
    } else if (step.type === "Strip" || (squeezes && (step.content === WORD_MARK || step.content === " "))) {
      removeExtraSpaces = true;
    } else if (!(step.type === "Prepend" && step.prepend === WORD_MARK && addDummyPrefix)) {
      refuse(`its normalizer has the step ${JSON.stringify(step.type)}`);
    }
  }
  return { charsMap, addDummyPrefix, removeExtraSpaces };
}

/** SentencePiece ranks pieces where tokenizer.json ranks pairs. They agree if every way to make a piece is listed. */
function scoredByMerges(pieces: readonly Piece[], merges: string[][], refuse: Refuse): Piece[] {
  const merged = new Set(merges.map((pair) => pair.join("")));
  const ranks = new Map([...merged].map((text, rank) => [text, rank]));
  const listed = new Set(merges.map((pair) => pair.join("\0")));
  const missing = mergesOf(pieces).find((pair) => !listed.has(pair.join("\0")));
  if (missing) refuse(`its merges lack ${JSON.stringify(missing)}`);
  return pieces.map((piece) => ({ ...piece, score: 0 - (ranks.get(piece.text) ?? ranks.size) }));
}

/** Every way to make a piece from two others, the best score first. */
function mergesOf(pieces: readonly Piece[]): [string, string][] {
  const normal = pieces.filter(({ kind }) => kind === "normal").sort((a, b) => b.score - a.score);
  const known = new Set(normal.map(({ text }) => text));
  return normal.flatMap(({ text }) =>
    Array.from({ length: text.length }, (_, at): [string, string] => [text.slice(0, at), text.slice(at)]).filter(
      (halves) => halves.every((half) => known.has(half)),
    ),
  );
}

/**
 * ParakeetProcessor treats a tokenizer with a `<blank>` as a transducer's, and any other as CTC's. Either way the
 * blank is also the padding token, so a config's pad_token_id is the blank's id.
 */
export function piecesJsonFiles(model: PieceModel, blankAs: "pad" | "blank"): Record<string, string> {
  const { pieces, addDummyPrefix } = model;
  let blank = `<${blankAs}>`;
  while (pieces.some(({ text }) => text === blank)) blank = `<${blank}>`;
  const unknown = pieces.findIndex(({ kind }) => kind === "unknown");
  const hasBytes = pieces.some(({ kind }) => kind === "byte");
  const matching = { single_word: false, lstrip: false, rstrip: false, normalized: false };
  const metaspace = {
    type: "Metaspace",
    replacement: WORD_MARK,
    prepend_scheme: addDummyPrefix ? "always" : "never",
    split: !pieces.some(({ text }) => text.includes(WORD_MARK, 1)),
  };
  const bytesDecoders = [
    { type: "Replace", pattern: { String: WORD_MARK }, content: " " },
    { type: "ByteFallback" },
    { type: "Fuse" },
    { type: "Strip", content: " ", start: Number(addDummyPrefix), stop: 0 },
  ];
  const segmentation =
    model.method === "bpe"
      ? {
          type: "BPE",
          unk_token: pieces[unknown].text,
          fuse_unk: true,
          vocab: Object.fromEntries(pieces.map(({ text }, id) => [text, id])),
          merges: mergesOf(pieces),
        }
      : { type: "Unigram", unk_id: unknown, vocab: pieces.map(({ text, score }) => [text, score]) };
  const tokenizer = {
    version: "1.0",
    truncation: null,
    padding: null,
    added_tokens: [...pieces, { text: blank, kind: "control" }].flatMap(({ text, kind }, id) =>
      kind === "normal" || kind === "byte" ? [] : [{ id, content: text, ...matching, special: kind !== "user" }],
    ),
    normalizer: { type: "Sequence", normalizers: normalizersOf(model) },
    pre_tokenizer: metaspace,
    post_processor: null,
    decoder: hasBytes ? { type: "Sequence", decoders: bytesDecoders } : metaspace,
    model: { ...segmentation, byte_fallback: hasBytes },
  };
  const config = {
    tokenizer_class: "ParakeetTokenizer",
    processor_class: "ParakeetProcessor",
    clean_up_tokenization_spaces: false,
    unk_token: pieces[unknown].text,
    pad_token: blank,
  };
  return { "tokenizer.json": `${JSON.stringify(tokenizer)}\n`, "tokenizer_config.json": jsonText(config) };
}

function normalizersOf({ charsMap, addDummyPrefix, removeExtraSpaces }: PieceModel): Json[] {
  const steps: Json[] = charsMap.length > 0 ? [{ type: "Precompiled", precompiled_charsmap: toBase64(charsMap) }] : [];
  if (removeExtraSpaces) {
    steps.push({ type: "Strip", strip_left: !addDummyPrefix, strip_right: true });
    steps.push({ type: "Replace", pattern: { Regex: RUN_OF_SPACES }, content: WORD_MARK });
  } else if (addDummyPrefix) {
    steps.push({ type: "Prepend", prepend: WORD_MARK }); // Metaspace adds no mark before a space.
  }
  return steps;
}

/** A stage of the pipeline is absent, one step, or a Sequence with its steps under `key`. */
function stepsOf(stage: unknown, key: string): Json[] {
  return objectsOf(isJsonObject(stage) && stage.type === "Sequence" ? stage[key] : [stage]);
}

function objectsOf(list: unknown): Json[] {
  return Array.isArray(list) ? list.filter(isJsonObject) : [];
}

function toBase64(bytes: Uint8Array): string {
  return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}

function fromBase64(text: string): Uint8Array<ArrayBuffer> {
  return Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
}
