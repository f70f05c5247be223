// SentencePiece's tokenizer.model: one protocol buffer with the pieces (its word for subword tokens), the trainer's
// settings, and the normalizer's rules. Settings that affect only training are skipped.

import type { PbfReader } from "pbf";
import { InputError } from "../../errors.ts";
import { loadProtobuf } from "../../lazy/index.ts";
import { isCharsMap } from "./chars-map.ts";

/** Pieces spell a space as U+2581, so a word's first piece starts with it. */
export const WORD_MARK = "▁";

export interface Piece {
  readonly text: string;
  /** In BPE the higher score merges first. In a unigram model it is the piece's log-probability. */
  readonly score: number;
  /** No text encodes to a control piece. A user-defined one is never split. Byte pieces spell unknown characters. */
  readonly kind: "normal" | "unknown" | "control" | "user" | "byte";
}

export interface PieceModel {
  readonly method: "bpe" | "unigram";
  /** By id. */
  readonly pieces: readonly Piece[];
  /** The normalizer's replacements (chars-map.ts). It may be empty. */
  readonly charsMap: Uint8Array;
  /** Whether the first word gets a word mark, though no space comes before it. */
  readonly addDummyPrefix: boolean;
  /** Whether spaces at either end are dropped, and a run of them counts as one. */
  readonly removeExtraSpaces: boolean;
}

// Field numbers and enums, from sentencepiece_model.proto.
const MODEL = { pieces: 1, trainer: 2, normalizer: 3, denormalizer: 5 };
const PIECE = { text: 1, score: 2, type: 3 };
const TRAINER = { modelType: 3, vocabSize: 4, spaceAsSuffix: 24, byteFallback: 35, unknownId: 40, unknownPiece: 45 };
const NORMALIZER = { name: 1, charsMap: 2, addDummyPrefix: 3, removeExtraSpaces: 4, escapeSpaces: 5 };
const KINDS = [undefined, "normal", "unknown", "control", "user", undefined, "byte"] as const;
/** Type 3 is a word model. Type 4 is a character model, which is BPE with nothing to merge. */
const METHODS = [undefined, "unigram", "bpe", undefined, "bpe"] as const;

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** `name` is the file's, for errors. */
export async function parseSentencePiece(name: string, file: Uint8Array): Promise<PieceModel> {
  function unsupported(feature: string): never {
    throw new InputError(`${name}: ${feature} is not supported. Use a BPE or unigram model with the usual settings.`);
  }
  const { pieces, trainer, normalizer, denormalizer } = await readModelProto(name, file);
  const { escapeSpaces, ...rules } = normalizer;
  if (trainer.spaceAsSuffix) unsupported("treat_whitespace_as_suffix");
  if (!escapeSpaces) unsupported("escape_whitespaces=false");
  if (denormalizer?.charsMap.length) unsupported("a denormalization rule");
  return checkPieceModel(name, {
    method: METHODS[trainer.modelType] ?? unsupported("a model of whole words"),
    pieces: pieces.map(({ type, ...piece }) => ({ ...piece, kind: KINDS[type] ?? unsupported("an unused piece") })),
    ...rules,
  });
}

async function readModelProto(name: string, file: Uint8Array) {
  const pbf = new (await loadProtobuf()).PbfReader(file);
  const pieces: ReturnType<typeof readPiece>[] = [];
  let trainer: ReturnType<typeof readTrainer> | undefined;
  let normalizer: ReturnType<typeof readNormalizer> | undefined;
  let denormalizer: typeof normalizer;
  let cause: unknown;
  try {
    for (let field = pbf.nextField(); field; field = pbf.nextField()) {
      if (field === MODEL.pieces) pieces.push(readPiece(pbf));
      else if (field === MODEL.trainer) trainer = readTrainer(pbf);
      else if (field === MODEL.normalizer) normalizer = readNormalizer(pbf);
      else if (field === MODEL.denormalizer) denormalizer = readNormalizer(pbf);
    }
    // pbf may read past the end of a truncated file without an error.
    if (trainer && normalizer && pbf.pos === file.length) return { pieces, trainer, normalizer, denormalizer };
  } catch (error) {
    cause = error;
  }
  throw new InputError(
    `${name} is not a SentencePiece model, or it is damaged or cut short. ` +
      "Give a tokenizer.model or a tokenizer.json, or copy the file again.",
    { cause },
  );
}

// Each reader starts from the defaults of the .proto file.

function readPiece(pbf: PbfReader) {
  const defaults = { text: "", score: 0, type: 1 };
  return pbf.readMessage((field, piece) => {
    if (field === PIECE.text)
      piece.text = decoder.decode(pbf.readBytes()); // readString may drop a leading U+FEFF.
    else if (field === PIECE.score) piece.score = pbf.readFloat();
    else if (field === PIECE.type) piece.type = pbf.readVarint();
  }, defaults);
}

function readTrainer(pbf: PbfReader) {
  const defaults = { modelType: 1, spaceAsSuffix: false };
  return pbf.readMessage((field, trainer) => {
    if (field === TRAINER.modelType) trainer.modelType = pbf.readVarint();
    else if (field === TRAINER.spaceAsSuffix) trainer.spaceAsSuffix = pbf.readBoolean();
  }, defaults);
}

function readNormalizer(pbf: PbfReader) {
  const charsMap: Uint8Array = new Uint8Array();
  const defaults = { charsMap, addDummyPrefix: true, removeExtraSpaces: true, escapeSpaces: true };
  return pbf.readMessage((field, normalizer) => {
    if (field === NORMALIZER.charsMap) normalizer.charsMap = pbf.readBytes();
    else if (field === NORMALIZER.addDummyPrefix) normalizer.addDummyPrefix = pbf.readBoolean();
    else if (field === NORMALIZER.removeExtraSpaces) normalizer.removeExtraSpaces = pbf.readBoolean();
    else if (field === NORMALIZER.escapeSpaces) normalizer.escapeSpaces = pbf.readBoolean();
  }, defaults);
}

/** What the sentencepiece library requires of a model, whichever file it came from. */
export function checkPieceModel(name: string, model: PieceModel): PieceModel {
  function refuse(problem: string): never {
    throw new InputError(`${name}: ${problem}. Copy the file again, or use another tokenizer.`);
  }
  const { pieces, charsMap } = model;
  const unknowns = pieces.filter(({ kind }) => kind === "unknown").length;
  const bytes = pieces.filter(({ kind, text }) => kind === "byte" && byteOf(text) !== undefined).length;
  if (new Set(pieces.map(({ text }) => text)).size < pieces.length) refuse("it has the same piece twice");
  if (unknowns !== 1) refuse(`it must have one piece for unknown characters, not ${unknowns}`);
  if (bytes % 256 !== 0) refuse(`it has pieces for only ${bytes} of the 256 bytes`);
  if (!isCharsMap(charsMap)) refuse("the rules of its normalizer are damaged");
  return model;
}

/** The byte that a piece such as <0x41> stands for. */
export function byteOf(piece: string): number | undefined {
  return /^<0x[0-9A-F]{2}>$/.test(piece) ? Number(piece.slice(1, -1)) : undefined;
}

export async function writeSentencePiece(model: PieceModel): Promise<Uint8Array> {
  const { method, pieces, charsMap } = model;
  const unknown = pieces.findIndex(({ kind }) => kind === "unknown");
  const hasBytes = pieces.some(({ kind }) => kind === "byte");
  const pbf = new (await loadProtobuf()).PbfWriter();
  const message = (field: number, writeFields: () => void): void => pbf.writeMessage(field, writeFields, undefined);
  for (const { text, score, kind } of pieces) {
    message(MODEL.pieces, () => {
      pbf.writeStringField(PIECE.text, text);
      pbf.writeFloatField(PIECE.score, score);
      pbf.writeVarintField(PIECE.type, KINDS.indexOf(kind));
    });
  }
  message(MODEL.trainer, () => {
    pbf.writeVarintField(TRAINER.modelType, METHODS.indexOf(method));
    pbf.writeVarintField(TRAINER.vocabSize, pieces.length);
    pbf.writeBooleanField(TRAINER.byteFallback, hasBytes);
    pbf.writeVarintField(TRAINER.unknownId, unknown);
    pbf.writeStringField(TRAINER.unknownPiece, pieces[unknown].text);
  });
  message(MODEL.normalizer, () => {
    pbf.writeStringField(NORMALIZER.name, charsMap.length > 0 ? "user_defined" : "identity");
    pbf.writeBytesField(NORMALIZER.charsMap, charsMap);
    pbf.writeBooleanField(NORMALIZER.addDummyPrefix, model.addDummyPrefix);
    pbf.writeBooleanField(NORMALIZER.removeExtraSpaces, model.removeExtraSpaces);
  });
  return pbf.finish();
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
