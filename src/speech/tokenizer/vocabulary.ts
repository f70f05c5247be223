// A speech model's subword tokenizer. NeMo stores it as a tokenizer.model and transformers as a tokenizer.json. Both
// are read into one SentencePiece model, so either gives the same ids, and either can be written.

import { countWords, learnMerges } from "../../data/tokenizers/bpe.ts";
import { InputError } from "../../errors.ts";
import { Checksum } from "../../io/checksum.ts";
import { type ByteSource, joinPath, type Store } from "../../io/store.ts";
import { readJson } from "../../io/text.ts";
import { MAX_CONFIG_BYTES, MAX_VOCABULARY } from "../../limits.ts";
import { replacer, spacesMap } from "./chars-map.ts";
import { segmenter } from "./segment.ts";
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
  /** The number of tokens without the blank, and so also the id of the blank. */
  readonly size: number;
  readonly pieces: readonly string[];
  /** A hash of the tokens in order, which is all that a model's heads depend on. */
  readonly fingerprint: string;
  encode(text: string): number[];
  /** Keeps repeats, and gives no leading space. Leaves out control pieces, and ids that have no piece. */
  decode(ids: ArrayLike<number>): string;
  /** The reference transcript for WER: the text after the normalizer, which may fold case, accents and spaces. */
  normalize(text: string): string;
  /** The distinct characters of the normalized text that become `<unk>`. */
  unknownCharacters(text: string): string[];
  /** tokenizer.json and tokenizer_config.json: "pad" for ParakeetForCTC, "blank" for ParakeetForTDT. */
  hubFiles(blankAs: "pad" | "blank"): Record<string, string>;
  nemoFiles(): Promise<Record<"tokenizer.model" | "tokenizer.vocab" | "vocab.txt", Uint8Array>>;
}

/** How SentencePiece shows `<unk>`. */
const UNKNOWN_TEXT = " ⁇ ";
/** Unicode's other white space. A trained vocabulary reads each as a space, and changes nothing else. */
const OTHER_SPACES =
  "\t\n\v\f\r\x85\xA0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200A\u2028\u2029\u202F\u205F\u3000";
/** BPE learns from a longer word in parts, which keeps every piece within 64 UTF-16 code units. */
const RUN = "{1,31}";
/** No piece joins letters with digits or punctuation, so none can spell `<unk>`. */
const WORDS = new RegExp(String.raw`${WORD_MARK}?(?:[\p{L}\p{M}]${RUN}|[^\p{L}\p{M}${WORD_MARK}\0]${RUN})`, "gu");

const [encoder, decoder] = [new TextEncoder(), new TextDecoder("utf-8", { ignoreBOM: true })];

export async function readSentencePiece(source: ByteSource): Promise<Vocabulary> {
  if (source.size > MAX_CONFIG_BYTES) {
    throw new InputError(`${source.name} is too long for a tokenizer.model: at most ${MAX_CONFIG_BYTES} bytes.`);
  }
  const file = await source.read(0, source.size);
  return vocabularyOf(await parseSentencePiece(source.name, file), file);
}

/** `path` is a tokenizer.model, a tokenizer.json, or a folder that holds either. */
export async function loadVocabulary(store: Store, path: string): Promise<Vocabulary> {
  const file = await vocabularyFile(store, path);
  const source = await store.open(file);
  if (!/\.json(\.gz)?$/i.test(file)) return readSentencePiece(source);
  return vocabularyOf(parsePiecesJson(source.name, await readJson(source)));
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
 * Trains character-level BPE. The ids are `<unk>`, the merged pieces in the order learnt, then every character. It stops
 * short of `size` once every word is one token. The order of the texts does not affect the result.
 */
export async function trainVocabulary(
  texts: readonly string[],
  size: number,
  signal?: AbortSignal,
): Promise<Vocabulary> {
  if (!Number.isInteger(size) || size < 1 || size > MAX_VOCABULARY) {
    throw new InputError(`A speech vocabulary has from 1 to ${MAX_VOCABULARY} tokens, not ${size}.`);
  }
  const charsMap = spacesMap(OTHER_SPACES);
  const replace = replacer(charsMap);
  const seen = new Set([WORD_MARK]);
  async function* marked(): AsyncIterable<string> {
    for (const [index, text] of texts.entries()) {
      if (index % 4096 === 4095) await new Promise((resolve) => setTimeout(resolve)); // Lets an abort arrive.
      signal?.throwIfAborted();
      const spelt = ` ${replace(text)}`.replaceAll(" ", WORD_MARK);
      for (const character of spelt) seen.add(character);
      yield spelt;
    }
  }
  const words = await countWords(marked(), undefined, (text) => text.match(WORDS) ?? []);
  if (words.size === 0) throw new InputError("The transcripts are empty, so there is nothing to train a tokenizer on.");
  seen.delete("\0"); // SentencePiece allows it in no piece.
  const characters = [...seen].sort();
  if (characters.length + 1 > size) {
    throw new InputError(
      `The transcripts have ${characters.length} different characters, counting the space. With <unk> they need ` +
        `${characters.length + 1} tokens, and the vocabulary may have ${size}. Use a larger one.`,
    );
  }

  const ids = new Map(characters.map((character, id) => [character, id]));
  const spell = (text: string): number[] => Array.from(text, (character) => ids.get(character) as number);
  const tokens = [...characters];
  for (const [left, right] of learnMerges(words, { size: characters.length, spell }, size - 1)) {
    tokens.push(tokens[left] + tokens[right]);
  }
  const pieces: Piece[] = [
    { text: "<unk>", score: 0, kind: "unknown" },
    ...[...tokens.slice(characters.length), ...characters].map(
      (text, rank): Piece => ({ text, score: 0 - rank, kind: "normal" }),
    ),
  ];
  return vocabularyOf({ method: "bpe", pieces, charsMap, addDummyPrefix: true, removeExtraSpaces: true });
}

/** `file` is the tokenizer.model that it was read from, which is exported as it is, with its trainer's settings. */
function vocabularyOf(model: PieceModel, file?: Uint8Array): Vocabulary {
  const segment = segmenter(model);
  const pieces = model.pieces.map(({ text }) => text);
  const unknown = model.pieces.findIndex(({ kind }) => kind === "unknown");
  const ids = new Map<string, number>();
  const byteIds: number[] = [];
  for (const [id, { text, kind }] of model.pieces.entries()) {
    if (kind === "byte") byteIds[byteOf(text) as number] = id;
    else if (kind === "normal" || kind === "user") ids.set(text, id);
  }
  const tokenBytes = model.pieces.map(bytesOf);

  return {
    size: pieces.length,
    pieces,
    fingerprint: new Checksum().update(JSON.stringify(pieces)).hex(),
    encode(text) {
      const encoded: number[] = [];
      for (const part of segment(text)) {
        const id = ids.get(part);
        if (id !== undefined) encoded.push(id);
        else if (byteIds.length > 0) for (const byte of encoder.encode(part)) encoded.push(byteIds[byte]);
        else if (encoded.at(-1) !== unknown) encoded.push(unknown); // A run of unknown characters is one <unk>.
      }
      return encoded;
    },
    decode: (encoded) =>
      decoder.decode(Uint8Array.from(Array.from(encoded).flatMap((id) => tokenBytes[id] ?? []))).replace(/^ +/, ""),
    normalize: (text) => segment(text).join("").replaceAll(WORD_MARK, " ").replace(/^ +/, ""),
    unknownCharacters: (text) =>
      byteIds.length > 0 ? [] : [...new Set(segment(text).filter((part) => !ids.has(part)))],
    hubFiles: (blankAs) => piecesJsonFiles(model, blankAs),
    async nemoFiles() {
      const lists = pieceLists(model);
      return {
        "tokenizer.model": file?.slice() ?? (await writeSentencePiece(model)),
        "tokenizer.vocab": encoder.encode(lists["tokenizer.vocab"]),
        "vocab.txt": encoder.encode(lists["vocab.txt"]),
      };
    },
  };
}

/** The UTF-8 bytes that a piece adds to a transcript. */
function bytesOf({ text, kind }: Piece): number[] {
  if (kind === "control") return [];
  if (kind === "byte") return [byteOf(text) as number];
  return [...encoder.encode(kind === "unknown" ? UNKNOWN_TEXT : text.replaceAll(WORD_MARK, " "))];
}
