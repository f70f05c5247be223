// SentencePiece's tokenizer.model: one protocol buffer with the pieces, the settings that they were trained with, and
// the rules that tidy a text before it is cut. Settings that only steer training are passed over.

import { InputError } from "../../errors.ts";
import { asWords } from "../../io/words.ts";
import { MAX_PIECE_LENGTH, MAX_PIECES } from "../../limits.ts";
import { checkCharsMap } from "./chars-map.ts";
import { BrokenMessage, fieldOf, fieldsOf, float32, integer, integerOf, sized } from "./protobuf.ts";

/** Pieces spell a space so, and a word's first piece starts with it. */
export const WORD_MARK = "▁";

export interface Piece {
  readonly text: string;
  /** In BPE the higher score merges first. In a unigram model it is the log of the piece's probability. */
  readonly score: number;
  /** No text gives a control piece. A user's piece is taken whole. The 256 byte pieces spell unknown letters. */
  readonly kind: "normal" | "unknown" | "control" | "user" | "byte";
}

export interface PieceModel {
  readonly method: "bpe" | "unigram";
  /** By id. */
  readonly pieces: readonly Piece[];
  /** What to replace in a text (chars-map.ts). It may be empty. */
  readonly charsMap: Uint8Array;
  /** Whether the first word gets a mark, though no space comes before it. */
  readonly marksFirstWord: boolean;
  /** Whether spaces at either end are dropped, and a run of them counts as one. */
  readonly trimsSpaces: boolean;
}

// The numbers of the fields and choices, from sentencepiece_model.proto.
const MODEL = { pieces: 1, trainer: 2, normalizer: 3, denormalizer: 5 };
const PIECE = { text: 1, score: 2, type: 3 };
const TRAINER = { modelType: 3, vocabSize: 4, spaceAsSuffix: 24, byteFallback: 35, unknownId: 40, unknownPiece: 45 };
const NORMALIZER = { name: 1, charsMap: 2, addDummyPrefix: 3, removeExtraSpaces: 4, escapeSpaces: 5 };
const KINDS = [undefined, "normal", "unknown", "control", "user", undefined, "byte"] as const;
/** Type 3 has whole words. Type 4 has letters, which is BPE with nothing to merge. */
const METHODS = [undefined, "unigram", "bpe", undefined, "bpe"] as const;

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** `name` is the file's, for errors. */
export function parseSentencePiece(name: string, file: Uint8Array): PieceModel {
  try {
    return checkPieceModel(name, parseModel(name, file));
  } catch (cause) {
    if (!(cause instanceof BrokenMessage)) throw cause;
    throw new InputError(
      `${name} is not a SentencePiece model, or it is damaged: ${cause.message}. ` +
        "Give a tokenizer.model or a tokenizer.json, or copy the file again.",
      { cause },
    );
  }
}

function parseModel(name: string, file: Uint8Array): PieceModel {
  function unsupported(feature: string): never {
    throw new InputError(`${name}: ${feature} is not supported. Use a BPE or unigram model with the usual settings.`);
  }
  const [trainer, normalizer] = [fieldOf(file, MODEL.trainer), fieldOf(file, MODEL.normalizer)];
  if (trainer.length === 0 || normalizer.length === 0) throw new BrokenMessage("its settings are missing");
  if (integerOf(trainer, TRAINER.spaceAsSuffix)) unsupported("treat_whitespace_as_suffix");
  if (!integerOf(normalizer, NORMALIZER.escapeSpaces, 1)) unsupported("escape_whitespaces=false");
  if (fieldOf(fieldOf(file, MODEL.denormalizer), NORMALIZER.charsMap).length > 0) unsupported("a denormalization rule");

  const pieces: Piece[] = [];
  for (const piece of fieldsOf(file, MODEL.pieces)) {
    checkPieceCount(name, pieces.length + 1);
    const score = fieldOf(piece, PIECE.score);
    pieces.push({
      text: decoder.decode(fieldOf(piece, PIECE.text)),
      score: score.length === 4 ? asWords(Float32Array, score)[0] : 0,
      kind: KINDS[integerOf(piece, PIECE.type, 1)] ?? unsupported("an unused piece"),
    });
  }
  return {
    method: METHODS[integerOf(trainer, TRAINER.modelType, 1)] ?? unsupported("a model of whole words"),
    pieces,
    charsMap: fieldOf(normalizer, NORMALIZER.charsMap),
    marksFirstWord: integerOf(normalizer, NORMALIZER.addDummyPrefix, 1) !== 0,
    trimsSpaces: integerOf(normalizer, NORMALIZER.removeExtraSpaces, 1) !== 0,
  };
}

export function checkPieceCount(name: string, count: number): void {
  if (count > MAX_PIECES) throw new InputError(`${name}: a speech vocabulary may have at most ${MAX_PIECES} pieces.`);
}

/** What the sentencepiece library asks of a model, whichever file it came from, and our limits. */
export function checkPieceModel(name: string, model: PieceModel): PieceModel {
  function refuse(problem: string): never {
    throw new InputError(`${name}: ${problem}. Copy the file again, or use another tokenizer.`);
  }
  const seen = new Set<string>();
  for (const [id, { text, score, kind }] of model.pieces.entries()) {
    if (text.length === 0 || text.length > MAX_PIECE_LENGTH) {
      refuse(`piece ${id} has ${text.length} characters, and must have from 1 to ${MAX_PIECE_LENGTH}`);
    }
    if (/[\0\p{Surrogate}]/u.test(text)) refuse(`piece ${id} is not text`);
    if (!Number.isFinite(score)) refuse(`the score of piece ${id} is ${score}`);
    if (seen.has(text)) refuse(`the piece ${JSON.stringify(text)} comes twice`);
    if (kind === "byte" && byteOf(text) === undefined) refuse(`piece ${id} should spell a byte, as <0x41> does`);
    seen.add(text);
  }
  const count = (kind: Piece["kind"]): number => model.pieces.filter((piece) => piece.kind === kind).length;
  if (count("unknown") !== 1) refuse(`it must have one piece for unknown letters, not ${count("unknown")}`);
  if (count("byte") % 256 !== 0) refuse(`it has pieces for only ${count("byte")} of the 256 bytes`);
  if (!checkCharsMap(model.charsMap)) refuse("the rules of its normalizer are damaged");
  return model;
}

/** The byte that a piece such as <0x41> stands for. */
export function byteOf(piece: string): number | undefined {
  return /^<0x[0-9A-F]{2}>$/.test(piece) ? Number(piece.slice(1, -1)) : undefined;
}

export function writeSentencePiece({ method, pieces, charsMap, marksFirstWord, trimsSpaces }: PieceModel): Uint8Array {
  const unknown = pieces.findIndex(({ kind }) => kind === "unknown");
  const rows = pieces.map(({ text, score, kind }) => {
    const fields = [sized(PIECE.text, text), float32(PIECE.score, score), integer(PIECE.type, KINDS.indexOf(kind))];
    return sized(MODEL.pieces, fields.flat());
  });
  const trainer = [
    integer(TRAINER.modelType, METHODS.indexOf(method)),
    integer(TRAINER.vocabSize, pieces.length),
    integer(TRAINER.byteFallback, Number(pieces.some(({ kind }) => kind === "byte"))),
    integer(TRAINER.unknownId, unknown),
    sized(TRAINER.unknownPiece, pieces[unknown].text),
  ];
  const normalizer = [
    sized(NORMALIZER.name, charsMap.length > 0 ? "user_defined" : "identity"),
    sized(NORMALIZER.charsMap, charsMap),
    integer(NORMALIZER.addDummyPrefix, Number(marksFirstWord)),
    integer(NORMALIZER.removeExtraSpaces, Number(trimsSpaces)),
  ];
  return Uint8Array.from(
    [...rows, sized(MODEL.trainer, trainer.flat()), sized(MODEL.normalizer, normalizer.flat())].flat(),
  );
}

/** The two lists that NeMo keeps beside a model: the pieces with their scores, and the pieces as BERT spells them. */
export function pieceLists({ pieces }: PieceModel): Record<"tokenizer.vocab" | "vocab.txt", string> {
  const spell = ({ text }: Piece): string => (text.startsWith(WORD_MARK) ? text.slice(1) || text : `##${text}`);
  const listed = pieces.filter(({ text }) => !["<s>", "</s>", "<pad>", "<unk>"].includes(text));
  return {
    "tokenizer.vocab": pieces.map(({ text, score }) => `${text}\t${Number(score.toPrecision(6))}\n`).join(""),
    "vocab.txt": listed.map((piece) => `${spell(piece)}\n`).join(""),
  };
}
