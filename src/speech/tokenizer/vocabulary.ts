// The pieces that a speech model writes. NeMo keeps them in a tokenizer.model and transformers in a tokenizer.json.
// Both are read into one model, so a vocabulary gives the same ids from either, and can be written as either.

import { countWords, learnMerges } from "../../data/tokenizers/bpe.ts";
import { InputError } from "../../errors.ts";
import { Checksum } from "../../io/checksum.ts";
import { type ByteSource, joinPath, type Store } from "../../io/store.ts";
import { parseJson, readText } from "../../io/text.ts";
import { MAX_PIECE_LENGTH, MAX_PIECES, MAX_PIECES_FILE_BYTES } from "../../limits.ts";
import { replacer, spacesMap } from "./chars-map.ts";
import { cutter } from "./pieces.ts";
import {
  byteOf,
  type Piece,
  type PieceModel,
  parseSentencePiece,
  pieceLists,
  WORD_MARK,
  writeSentencePiece,
} from "./sentencepiece.ts";
import { parsePiecesJson, piecesJsonFiles } from "./sentencepiece-json.ts";

export interface Vocabulary {
  /** Without the blank, whose id this is. */
  readonly size: number;
  readonly pieces: readonly string[];
  /** Follows the pieces and their order, which is what a model's heads depend on. */
  readonly fingerprint: string;
  encode(text: string): number[];
  /** Keeps repeats, and gives no leading space. Leaves out control pieces, and ids that have no piece. */
  decode(ids: ArrayLike<number>): string;
  /** The text as a faultless model would write it. The rules may fold case, accents and spaces. */
  normalize(text: string): string;
  /** The distinct letters of the normalized text that become `<unk>`. */
  unknownLetters(text: string): string[];
  /** tokenizer.json and tokenizer_config.json: "pad" for ParakeetForCTC, "blank" for ParakeetForTDT. The blank pads. */
  hubFiles(blankAs: "pad" | "blank"): Record<string, string>;
  nemoFiles(): Record<"tokenizer.model" | "tokenizer.vocab" | "vocab.txt", Uint8Array>;
}

/** How SentencePiece shows `<unk>`. */
const UNKNOWN_TEXT = " ⁇ ";
/** Unicode's other white space. A trained vocabulary reads each as a space, and changes nothing else. */
const OTHER_SPACES =
  "\t\n\v\f\r\x85\xA0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200A\u2028\u2029\u202F\u205F\u3000";
/** A longer word is learnt from in parts. A letter may take two characters, and the mark takes one. */
const RUN = `{1,${Math.floor((MAX_PIECE_LENGTH - 1) / 2)}}`;
/** No piece joins letters with digits or punctuation, so none can spell `<unk>`. */
const WORDS = new RegExp(String.raw`${WORD_MARK}?(?:[\p{L}\p{M}]${RUN}|[^\p{L}\p{M}${WORD_MARK}\0]${RUN})`, "gu");

const [encoder, decoder] = [new TextEncoder(), new TextDecoder("utf-8", { ignoreBOM: true })];

export async function readSentencePiece(source: ByteSource): Promise<Vocabulary> {
  if (source.size > MAX_PIECES_FILE_BYTES) {
    throw new InputError(`${source.name} is too long for a tokenizer.model: at most ${MAX_PIECES_FILE_BYTES} bytes.`);
  }
  const file = await source.read(0, source.size);
  return vocabularyOf(parseSentencePiece(source.name, file), file);
}

/** `path` is a tokenizer.model, a tokenizer.json, or a folder that holds either. */
export async function loadVocabulary(store: Store, path: string): Promise<Vocabulary> {
  const file = await vocabularyFile(store, path);
  const source = await store.open(file);
  if (!/\.json(\.gz)?$/i.test(file)) return readSentencePiece(source);
  const json = parseJson(source.name, await readText(source, MAX_PIECES_FILE_BYTES));
  return vocabularyOf(parsePiecesJson(source.name, json));
}

/** The file that `loadVocabulary` reads. */
export async function vocabularyFile(store: Store, path: string): Promise<string> {
  const isFolder = (await store.kind(path)) === "folder";
  for (const file of isFolder ? [joinPath(path, "tokenizer.model"), joinPath(path, "tokenizer.json")] : [path])
    if ((await store.kind(file)) === "file") return file;
  throw new InputError(
    `${path}: ${isFolder ? "no tokenizer is in this folder" : "no such file"}. ` +
      "A speech model's is a tokenizer.model, a tokenizer.json, or a folder that holds either.",
  );
}

/**
 * BPE over letters: `<unk>`, the merged pieces in the order learnt, then every letter. It has fewer pieces than `size`
 * if every word is whole by then. The order of the texts is no matter.
 */
export async function trainVocabulary(
  texts: readonly string[],
  size: number,
  signal?: AbortSignal,
): Promise<Vocabulary> {
  if (!Number.isInteger(size) || size < 1 || size > MAX_PIECES) {
    throw new InputError(`A speech vocabulary has from 1 to ${MAX_PIECES} pieces, not ${size}.`);
  }
  const charsMap = spacesMap(OTHER_SPACES);
  const replace = replacer(charsMap);
  const seen = new Set([WORD_MARK]);
  async function* marked(): AsyncIterable<string> {
    for (const [index, text] of texts.entries()) {
      if (index % 4096 === 4095) await new Promise((resolve) => setTimeout(resolve)); // Lets a signal in.
      signal?.throwIfAborted();
      const spelt = ` ${replace(text)}`.replaceAll(" ", WORD_MARK);
      for (const letter of spelt) seen.add(letter);
      yield spelt;
    }
  }
  const words = await countWords(marked(), undefined, (text) => text.match(WORDS) ?? []);
  if (words.size === 0) throw new InputError("The transcripts are empty, so there is nothing to train a tokenizer on.");
  seen.delete("\0"); // SentencePiece allows it in no piece.
  const letters = [...seen].sort();
  if (letters.length + 1 > size) {
    throw new InputError(
      `The transcripts have ${letters.length} different letters, counting the space. With <unk> they need ` +
        `${letters.length + 1} pieces, and the vocabulary may have ${size}. Allow it more.`,
    );
  }

  const ids = new Map(letters.map((letter, id) => [letter, id]));
  const spell = (text: string): number[] => Array.from(text, (letter) => ids.get(letter) as number);
  const tokens = [...letters];
  for (const [left, right] of learnMerges(words, { size: letters.length, spell }, size - 1)) {
    tokens.push(tokens[left] + tokens[right]);
  }
  const pieces: Piece[] = [
    { text: "<unk>", score: 0, kind: "unknown" },
    ...[...tokens.slice(letters.length), ...letters].map(
      (text, rank): Piece => ({ text, score: 0 - rank, kind: "normal" }),
    ),
  ];
  return vocabularyOf({ method: "bpe", pieces, charsMap, marksFirstWord: true, trimsSpaces: true });
}

/** `file` is the tokenizer.model that it was read from, which holds more than the model does. */
function vocabularyOf(model: PieceModel, file?: Uint8Array): Vocabulary {
  const cut = cutter(model);
  const pieces = model.pieces.map(({ text }) => text);
  const unknown = model.pieces.findIndex(({ kind }) => kind === "unknown");
  const ids = new Map<string, number>();
  const byteIds: number[] = [];
  for (const [id, { text, kind }] of model.pieces.entries()) {
    if (kind === "byte") byteIds[byteOf(text) as number] = id;
    else if (kind === "normal" || kind === "user") ids.set(text, id);
  }
  const spellings = model.pieces.map(spellingOf);

  return {
    size: pieces.length,
    pieces,
    fingerprint: new Checksum().update(JSON.stringify(pieces)).hex(),
    encode(text) {
      const encoded: number[] = [];
      for (const part of cut(text)) {
        const id = ids.get(part);
        if (id !== undefined) encoded.push(id);
        else if (byteIds.length > 0) for (const byte of encoder.encode(part)) encoded.push(byteIds[byte]);
        else if (encoded.at(-1) !== unknown) encoded.push(unknown); // One stands for a whole run.
      }
      return encoded;
    },
    decode: (encoded) =>
      decoder.decode(Uint8Array.from(Array.from(encoded).flatMap((id) => spellings[id] ?? []))).replace(/^ +/, ""),
    normalize: (text) => cut(text).join("").replaceAll(WORD_MARK, " ").replace(/^ +/, ""),
    unknownLetters: (text) => (byteIds.length > 0 ? [] : [...new Set(cut(text).filter((part) => !ids.has(part)))]),
    hubFiles: (blankAs) => piecesJsonFiles(model, blankAs),
    nemoFiles() {
      const lists = pieceLists(model);
      return {
        "tokenizer.model": file?.slice() ?? writeSentencePiece(model),
        "tokenizer.vocab": encoder.encode(lists["tokenizer.vocab"]),
        "vocab.txt": encoder.encode(lists["vocab.txt"]),
      };
    },
  };
}

/** The UTF-8 bytes that a piece adds to a transcript. */
function spellingOf({ text, kind }: Piece): number[] {
  if (kind === "control") return [];
  if (kind === "byte") return [byteOf(text) as number];
  return [...encoder.encode(kind === "unknown" ? UNKNOWN_TEXT : text.replaceAll(WORD_MARK, " "))];
}
