import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { byteLevelFiles } from "../../src/data/tokenizers/byte-level.ts";
import { InputError } from "../../src/errors.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import { bytesSource } from "../../src/io/store.ts";
import { MAX_CONFIG_BYTES, MAX_VOCABULARY } from "../../src/limits.ts";
import { countErrors } from "../../src/speech/error-rates.ts";
import { spacesMap } from "../../src/speech/tokenizer/chars-map.ts";
import { type Piece, type PieceModel, writeSentencePiece } from "../../src/speech/tokenizer/sentencepiece.ts";
import {
  loadVocabulary,
  readSentencePiece,
  trainVocabulary,
  type Vocabulary,
} from "../../src/speech/tokenizer/vocabulary.ts";

const DIGITS = "zero one two three four five six seven eight nine".split(" ");
const ROMANIAN = ["Țara își așteaptă învățătorii în câmpie", "şi ţăranii, cu sedilă", "a\u0306 e descompus"];

const normal = (text: string, score = 0): Piece => ({ text, score, kind: "normal" });
const UNKNOWN: Piece = { text: "<unk>", score: 0, kind: "unknown" };

function modelFile(pieces: Piece[], settings: Partial<PieceModel> = {}) {
  const usual = { method: "bpe", charsMap: new Uint8Array(), addDummyPrefix: true, removeExtraSpaces: true } as const;
  return writeSentencePiece({ ...usual, pieces, ...settings });
}

const fromModel = (file: Uint8Array) => readSentencePiece(bytesSource("tokenizer.model", file));

async function fromFolder(files: Record<string, string | Uint8Array>, path = "folder") {
  const store = new MemoryStore();
  for (const [name, content] of Object.entries(files)) await store.write(`folder/${name}`, content);
  return loadVocabulary(store, path);
}

const segmentsOf = ({ encode, pieces }: Vocabulary, text: string) => encode(text).map((id) => pieces[id]);

describe("training", () => {
  test("stops when words are whole, even from one example of each", async () => {
    const vocabulary = await trainVocabulary(DIGITS, 1024);
    expect(segmentsOf(vocabulary, DIGITS.join(" "))).toEqual(DIGITS.map((word) => `▁${word}`));
    expect(vocabulary.pieces[0]).toBe("<unk>");
    expect(vocabulary.size).toBeLessThan(64);
  });

  test("normalizes a text as it would write it, and keeps the characters that it lacks", async () => {
    expect((await trainVocabulary(DIGITS, 64)).normalize(" one\u00A0 țwo\n")).toBe("one țwo");
  });

  test("merges the most frequent pair first, and fills the size", async () => {
    const { pieces } = await trainVocabulary(["ab cab", "bab"], 6);
    expect(pieces).toEqual(["<unk>", "ab", "a", "b", "c", "▁"]);
  });

  test("keeps case, commas, cedillas and loose accents apart", async () => {
    const { encode, decode } = await trainVocabulary(ROMANIAN, 60);
    expect(ROMANIAN.map((text) => decode(encode(text)))).toEqual(ROMANIAN);
  });

  test("any transcripts come back with single spaces, from either form, whatever their order", async () => {
    const unit = fc.oneof(fc.constantFrom(..."aab \t\n\u00a0<>", "<unk>", "<pad>"), fc.string({ unit: "grapheme" }));
    const transcripts = fc.array(fc.string({ unit }).map((text) => text.replace(/[▁\0]/g, "")));
    await fc.assert(
      fc.asyncProperty(transcripts, async (some) => {
        const texts = ["a", ...some];
        const trained = await trainVocabulary(texts, 2000);
        expect((await trainVocabulary([...texts].reverse(), 2000)).pieces).toEqual(trained.pieces);
        const copies = [await fromFolder(await trained.nemoFiles()), await fromFolder(trained.hubFiles("pad"))];
        for (const { encode, decode, fingerprint } of copies) {
          expect(fingerprint).toBe(trained.fingerprint);
          expect(texts.map(encode)).toEqual(texts.map(trained.encode));
          expect(texts.map((text) => decode(encode(text)))).toEqual(
            texts.map((text) => (text.match(/\P{White_Space}+/gu) ?? []).join(" ")),
          );
        }
      }),
      { numRuns: 40 },
    );
  });

  test("a very long word survives a round trip", async () => {
    const word = "𐐨".repeat(500);
    const { encode, decode } = await fromFolder(await (await trainVocabulary([word], 100)).nemoFiles());
    expect(decode(encode(word))).toBe(word);
  });

  test("refuses what it cannot do, and can be stopped", async () => {
    await expect(trainVocabulary(["abc"], 4)).rejects.toThrow(/4 different characters.*need 5 tokens.*may have 4/);
    await expect(trainVocabulary(["", " \n"], 10)).rejects.toThrow(/transcripts are empty/);
    await expect(trainVocabulary(["a"], MAX_VOCABULARY + 1)).rejects.toThrow(InputError);
    const stop = new AbortController();
    setTimeout(() => stop.abort(new Error("stopped")));
    await expect(trainVocabulary(new Array(20_000).fill("a"), 10, stop.signal)).rejects.toThrow("stopped");
  });
});

describe("a vocabulary", () => {
  test("names unknown characters, and gives one id for a run of them", async () => {
    const vocabulary = await trainVocabulary(["si ta"], 20);
    expect(vocabulary.unknownCharacters("și ța, șșa")).toEqual(["ș", "ț", ","]);
    expect(segmentsOf(vocabulary, "ta șța")).toEqual(["▁ta", "▁", "<unk>", "a"]);
  });

  test("decodes repeats, and leaves out the blank", async () => {
    const { encode, decode, size } = await trainVocabulary(DIGITS, 100);
    const [one] = encode("one");
    expect(decode(Uint32Array.of(size, one, one, size))).toBe("one one");
  });

  test("has a fingerprint that follows the order of its pieces", async () => {
    const [ab, ba] = await Promise.all(
      ["ab", "ba"].map(async (letters) =>
        fromModel(await modelFile([UNKNOWN, normal(letters[0]), normal(letters[1])])),
      ),
    );
    expect(ab.fingerprint).not.toBe(ba.fingerprint);
  });

  test("segments by BPE or by unigram, as its file says", async () => {
    const pieces = [
      UNKNOWN,
      normal("ab", -1),
      normal("▁a", -2),
      normal("bc", -2),
      ...[..."▁abc"].map((c) => normal(c, -5)),
    ];
    expect(segmentsOf(await fromModel(await modelFile(pieces)), "abc")).toEqual(["▁", "ab", "c"]);
    expect(segmentsOf(await fromModel(await modelFile(pieces, { method: "unigram" })), "abc")).toEqual(["▁a", "bc"]);
  });

  test("lists its pieces as NeMo does", async () => {
    const files = await (
      await fromModel(await modelFile([UNKNOWN, normal("▁a", -1), normal("a", -2.5), normal("▁", -3)]))
    ).nemoFiles();
    expect(new TextDecoder().decode(files["vocab.txt"])).toBe("a\n##a\n▁\n");
    expect(new TextDecoder().decode(files["tokenizer.vocab"])).toBe("<unk>\t0\n▁a\t-1\na\t-2.5\n▁\t-3\n");
  });
});

describe("bad files", async () => {
  const trained = await trainVocabulary(DIGITS, 100);
  const json = trained.hubFiles("blank")["tokenizer.json"];

  test.for<[Uint8Array, RegExp]>([
    [new Uint8Array(), /not a SentencePiece model/],
    [new TextEncoder().encode("version https://git-lfs.github.com/spec/v1\n"), /not a SentencePiece model/],
    [(await trained.nemoFiles())["tokenizer.model"].slice(0, -1), /cut short/],
    [new Uint8Array(MAX_CONFIG_BYTES + 1), /too long/],
    [await modelFile([UNKNOWN, normal("a"), normal("a")]), /same piece twice/],
    [await modelFile([UNKNOWN, { text: "<0x41>", score: 0, kind: "byte" }]), /only 1 of the 256 bytes/],
    [await modelFile([UNKNOWN], { charsMap: spacesMap("\t").slice(0, -1) }), /normalizer/],
  ])("tokenizer.model %#", async ([file, message]) => {
    await expect(fromModel(file)).rejects.toThrow(message);
  });

  test.for<[string, RegExp]>([
    [byteLevelFiles([])["tokenizer.json"], /folder\/tokenizer.json is not a SentencePiece.*byte-level BPE/],
    ["[]", /no "model"/],
    [json.replace('"fuse_unk"', '"ignore_merges"'), /"model.ignore_merges" is not valid/],
    [json.replace('"Strip"', '"Lowercase"'), /the step "Lowercase"/],
    [json.replace('"<unk>":0', '"<unk>":900'), /ids skip or repeat at 0/],
    [json.replace(/"merges":\[\[.*?\],/, '"merges":['), /merges lack/],
    [json.replace('"unk_token":"<unk>"', '"unk_token":null'), /one piece for unknown characters, not 0/],
    [json.replace('"precompiled_charsmap":"', "$&!"), /not base64/],
  ])("tokenizer.json %#", async ([text, message]) => {
    await expect(fromFolder({ "tokenizer.json": text })).rejects.toThrow(message);
  });

  test("a missing one is named", async () => {
    await expect(fromFolder({ "config.json": "{}" })).rejects.toThrow("folder: no tokenizer is in this folder");
    await expect(fromFolder({}, "mine.model")).rejects.toThrow("mine.model: no such file");
  });

  test("a truncated tokenizer.model is refused, wherever it ends", async () => {
    const file = await modelFile([UNKNOWN, normal("▁a"), normal("a")]);
    for (const end of file.keys()) await expect(fromModel(file.slice(0, end))).rejects.toThrow(/damaged or cut short/);
  });
});

describe("countErrors", () => {
  test.for<[string, string, number[], number[]]>([
    ["the cat sat", "the cat sat", [0, 3], [0, 11]],
    ["the cat sat", "cat sit on", [3, 3], [8, 11]],
    ["a  b\u00a0c", "a b c", [0, 3], [2, 6]],
    ["și 🙂", "şi 🙃", [2, 2], [2, 4]],
    ["", "a b", [2, 0], [3, 0]],
    ["a b", "", [2, 2], [3, 3]],
  ])("%j against %j", ([reference, hypothesis, words, characters]) => {
    expect(countErrors(reference, hypothesis)).toEqual({ words, characters });
  });

  test("equals the textbook's table", () => {
    function table(a: string[], b: string[]) {
      let row = [0, ...b.map((_, j) => j + 1)];
      for (const [i, item] of a.entries()) {
        const next = [i + 1];
        for (const [j, other] of b.entries())
          next.push(Math.min(next[j] + 1, row[j + 1] + 1, row[j] + +(item !== other)));
        row = next;
      }
      return [row[b.length], a.length];
    }
    const words = fc.array(fc.string({ unit: fc.constantFrom(..."aș🙂"), minLength: 1, maxLength: 3 }), {
      size: "medium",
    });
    fc.assert(
      fc.property(words, words, (a, b) => {
        const [reference, hypothesis] = [a.join(" "), b.join(" ")];
        const characters = table([...reference], [...hypothesis]);
        expect(countErrors(reference, hypothesis)).toEqual({ words: table(a, b), characters });
      }),
    );
  });
});
