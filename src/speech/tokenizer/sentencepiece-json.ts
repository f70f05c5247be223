// A SentencePiece model as the tokenizer.json of transformers' Parakeet folders spells it, both ways. There the blank
// is an added token after the last piece. It belongs to the heads, so it is no piece here.

import { InputError } from "../../errors.ts";
import { isJsonObject, jsonText } from "../../io/text.ts";
import { byteOf, checkPieceCount, checkPieceModel, type Piece, type PieceModel, WORD_MARK } from "./sentencepiece.ts";

type Json = Record<string, unknown>;
type Refuse = (problem: string) => never;

const RUN_OF_SPACES = " {2,}";

/** `name` is the file's, for errors. */
export function parsePiecesJson(name: string, json: unknown): PieceModel {
  const refuse: Refuse = (problem) => {
    throw new InputError(
      `${name} is not a SentencePiece vocabulary, which a speech model needs: ${problem}. ` +
        "Give a tokenizer.model or a Parakeet model's tokenizer.json, or give none to have one trained.",
    );
  };
  if (!isJsonObject(json) || !isJsonObject(json.model)) return refuse('it has no "model"');
  const { model } = json;
  const spacing = readSpacing(json, refuse);
  if (model.type !== "BPE" && model.type !== "Unigram") refuse("its model is neither BPE nor Unigram");
  for (const key of ["continuing_subword_prefix", "end_of_word_suffix", "ignore_merges"]) {
    if (model[key]) refuse(`it sets ${key}`);
  }

  const rows = readRows(name, model, refuse);
  const added = new Map(objectsOf(json.added_tokens).map((token) => [token.content, token]));
  const texts = new Set<unknown>(rows.map(({ text }) => text));
  for (const [text, { special }] of added) {
    if (!texts.has(text) && !special) refuse(`the added token ${JSON.stringify(text)} is none of its pieces`);
  }
  function kindOf(text: string, id: number): Piece["kind"] {
    if (model.type === "BPE" ? text === model.unk_token : id === model.unk_id) return "unknown";
    if (added.has(text)) return added.get(text)?.special ? "control" : "user";
    return model.byte_fallback && byteOf(text) !== undefined ? "byte" : "normal";
  }
  const pieces = rows.map((row, id) => ({ ...row, kind: kindOf(row.text, id) }));
  const read = checkPieceModel(name, { method: model.type === "BPE" ? "bpe" : "unigram", pieces, ...spacing });
  return read.method === "bpe" ? { ...read, pieces: scoredByMerges(pieces, model.merges, refuse) } : read;
}

function readSpacing(json: Json, refuse: Refuse): Omit<PieceModel, "method" | "pieces"> {
  const [splitter, ...others] = stepsOf(json.pre_tokenizer, "pretokenizers");
  if ([splitter, ...others].some((step) => step?.type === "ByteLevel")) refuse("it is byte-level BPE");
  if (splitter?.type !== "Metaspace" || splitter.replacement !== WORD_MARK || others.length > 0) {
    refuse(`its pre_tokenizer is not Metaspace with ${WORD_MARK}`);
  }
  const marksFirstWord = splitter.prepend_scheme !== "never" && splitter.add_prefix_space !== false;
  let [charsMap, trimsSpaces] = [new Uint8Array(), false];
  for (const [index, step] of stepsOf(json.normalizer, "normalizers").entries()) {
    const squeezes = isJsonObject(step.pattern) && step.pattern.Regex === RUN_OF_SPACES;
    if (step.type === "Precompiled" && index === 0) {
      charsMap = fromBase64(step.precompiled_charsmap ?? "") ?? refuse("its precompiled_charsmap is not base64");
    } else if (step.type === "Strip" || (squeezes && (step.content === WORD_MARK || step.content === " "))) {
      trimsSpaces = true;
    } else if (!(step.type === "Prepend" && step.prepend === WORD_MARK && marksFirstWord)) {
      refuse(`its normalizer has the step ${JSON.stringify(step.type)}`);
    }
  }
  return { charsMap, marksFirstWord, trimsSpaces };
}

/** By id. BPE maps each piece to its id, and Unigram lists each with its score. */
function readRows(name: string, { type, vocab }: Json, refuse: Refuse): Omit<Piece, "kind">[] {
  const listed = type === "BPE" ? isJsonObject(vocab) && Object.entries(vocab) : vocab;
  if (!Array.isArray(listed)) return refuse('it has no "vocab"');
  checkPieceCount(name, listed.length);
  const rows = listed.map((row: unknown): [string, number] =>
    Array.isArray(row) && typeof row[0] === "string" && typeof row[1] === "number"
      ? [row[0], row[1]]
      : refuse('its "vocab" must give a number for each piece'),
  );
  if (type !== "BPE") return rows.map(([text, score]) => ({ text, score: Math.fround(score) }));
  return rows
    .sort((a, b) => a[1] - b[1])
    .map(([text, id], index) => (id === index ? { text, score: 0 } : refuse(`its ids skip or repeat at ${index}`)));
}

/** SentencePiece ranks pieces where tokenizer.json ranks pairs. They agree if every way to make a piece is listed. */
function scoredByMerges(pieces: readonly Piece[], merges: unknown, refuse: Refuse): Piece[] {
  if (!Array.isArray(merges)) return refuse('it has no "merges"');
  const ranks = new Map<string, number>();
  const listed = new Set<string>();
  for (const merge of merges) {
    const pair: unknown = typeof merge === "string" ? merge.split(" ") : merge;
    if (!Array.isArray(pair) || pair.length !== 2 || pair.some((half) => typeof half !== "string")) {
      return refuse('each of its "merges" must be two pieces');
    }
    listed.add(pair.join("\0"));
    if (!ranks.has(pair.join(""))) ranks.set(pair.join(""), ranks.size);
  }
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
 * ParakeetProcessor takes a tokenizer with a `<blank>` for a transducer's, and any other for CTC's. Either way the
 * blank also pads, so a config's pad_token_id is the blank's id.
 */
export function piecesJsonFiles(model: PieceModel, blankAs: "pad" | "blank"): Record<string, string> {
  const { pieces, marksFirstWord } = model;
  let blank = `<${blankAs}>`;
  while (pieces.some(({ text }) => text === blank)) blank = `<${blank}>`;
  const unknown = pieces.findIndex(({ kind }) => kind === "unknown");
  const hasBytes = pieces.some(({ kind }) => kind === "byte");
  const matching = { single_word: false, lstrip: false, rstrip: false, normalized: false };
  const metaspace = {
    type: "Metaspace",
    replacement: WORD_MARK,
    prepend_scheme: marksFirstWord ? "always" : "never",
    split: !pieces.some(({ text }) => text.includes(WORD_MARK, 1)),
  };
  const bytesDecoders = [
    { type: "Replace", pattern: { String: WORD_MARK }, content: " " },
    { type: "ByteFallback" },
    { type: "Fuse" },
    { type: "Strip", content: " ", start: Number(marksFirstWord), stop: 0 },
  ];
  const cutting =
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
    model: { ...cutting, byte_fallback: hasBytes },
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

function normalizersOf({ charsMap, marksFirstWord, trimsSpaces }: PieceModel): Json[] {
  const steps: Json[] = charsMap.length > 0 ? [{ type: "Precompiled", precompiled_charsmap: toBase64(charsMap) }] : [];
  if (trimsSpaces) {
    steps.push({ type: "Strip", strip_left: !marksFirstWord, strip_right: true });
    steps.push({ type: "Replace", pattern: { Regex: RUN_OF_SPACES }, content: WORD_MARK });
  } else if (marksFirstWord) {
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

function fromBase64(text: unknown): Uint8Array<ArrayBuffer> | undefined {
  try {
    if (typeof text !== "string") return undefined;
    const binary = atob(text);
    return new Uint8Array(binary.length).map((_, at) => binary.charCodeAt(at));
  } catch {
    return undefined;
  }
}
