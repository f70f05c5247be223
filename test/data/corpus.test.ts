import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { parquetWriteBuffer } from "hyparquet-writer";
import { describe, expect, test } from "vitest";
import { type Corpus, openCorpus, sliceTokens, splitCorpus } from "../../src/data/datasets/corpus.ts";
import { readTexts } from "../../src/data/datasets/documents.ts";
import { byteTokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import { type ByteSource, bytesSource } from "../../src/io/store.ts";
import { collect, seeded, textSource } from "../io/fixtures.ts";
import { llamaStyle } from "./fixtures.ts";

const options = { tokenizer: byteTokenizer(), vocabSize: 256, tokenDtype: "u16" } as const;
const open = (...sources: ByteSource[]): Promise<Corpus> => openCorpus(sources, options);
const shard = (name: string, ids: ArrayLike<number>): ByteSource =>
  bytesSource(name, new Uint8Array(new Uint16Array(ids).buffer));

/** The corpus as text, with "|" for EOS. */
async function shown(corpus: Corpus): Promise<string> {
  return Buffer.from((await corpus.read(0, corpus.length)).map((id) => (id === 255 ? 124 : id))).toString();
}

describe("text", () => {
  test("one file is its bytes, over many blocks", async () => {
    const text = "Să 😀 one\n\n two ".repeat(20000);
    expect(await shown(await open(textSource("a.txt", text)))).toBe(text);
  });

  test("EOS follows rows and stands between files, once", async () => {
    const corpus = await open(
      textSource("a.txt", "a"),
      textSource("empty.txt", ""),
      textSource("b.txt", "b<|endoftext|>"),
      textSource("c.txt", "c"),
      textSource("d.jsonl", '{"text":"d<|endoftext|>"}\n{"text":"e"}'),
    );
    expect(await shown(corpus)).toBe("a|b|c|d|e|");
    expect(corpus.skipped.examples).toEqual(["empty.txt: the file is empty"]);
  });

  test("each document has one BOS where the tokenizer adds one", async () => {
    const rows = textSource("a.jsonl", '{"text":"a"}\n{"text":"<s>a"}');
    const corpus = await openCorpus([rows], { tokenizer: llamaStyle(), vocabSize: 300 });
    expect([...(await corpus.read(0, corpus.length))]).toEqual([1, 262, 2, 1, 262, 2]);
  });

  test.each([
    ["a.jsonl", '\uFEFF{"Text":"a\\nb"}\r\n\r\n  \r\n\uFEFF{"id":1,"TEXT":"c"}\r\n'],
    ["a.json", '{"text":"a\\nb"}\n{"text":"c"}'],
    ["a.txt", '{"text":"a\\nb"}\n{"text":"c"}'],
    ["a.txt", '[\n  {"text": "a\\nb"},\n  {"text": "c"}\n]'],
    ["a.csv", 'id;Text\n1;"a\nb"\n2;c'],
    ["a.tsv", 'text\n"a\nb"\nc'],
  ])("rows are read however %s was saved", async (name, text) => {
    expect(await shown(await open(textSource(name, text)))).toBe("a\nb|c|");
    expect(await shown(await open(bytesSource(`${name}.gz`, gzipSync(text))))).toBe("a\nb|c|");
  });

  test("Parquet is rows under any name, and prose in gzip stays prose", async () => {
    const rows = new Uint8Array(parquetWriteBuffer({ columnData: [{ name: "TEXT", data: ["a", "b"] }] }));
    const corpus = await open(bytesSource("a", rows), bytesSource("b.txt.gz", gzipSync("[1] c,d\ne,f")));
    expect(await shown(corpus)).toBe("a|b|[1] c,d\ne,f");
  });

  test("rows without text are skipped, counted and located", async () => {
    const rows = `{"text":"a"}\n\n{"body":"b"}\n{"text":[1]}\n${'{"text":null}\n{"text":" "}\n'.repeat(3)}`;
    const { skipped } = await open(textSource("a.jsonl", rows));
    expect([skipped.count, skipped.examples.length]).toEqual([8, 5]);
    expect(skipped.examples.slice(0, 3)).toEqual([
      'a.jsonl, line 3: "text" is missing (the row has "body")',
      'a.jsonl, line 4: "text" is not a string',
      'a.jsonl, line 5: "text" is empty',
    ]);
  });

  test.each([
    ["a.jsonl", '{"text":"a"}\n{"text":"b', "a.jsonl, line 2: not valid JSON"],
    ["a.jsonl", '"b"', "line 1: not a JSON object"],
    ["a.jsonl", '{"body":"a"}', 'the row has "body"'],
    ["a.csv", "id,body\n1,a", 'the row has "id", "body"'],
    ["a.txt", "\n", "no text"],
  ])("%s holding %j is refused", async (name, text, message) => {
    await expect(open(textSource(name, text))).rejects.toThrow(message);
  });

  test("needs a tokenizer, and can be cancelled midway", async () => {
    const source = textSource("a.txt", "word ".repeat(200_000));
    await expect(openCorpus([source], { vocabSize: 256 })).rejects.toThrow("`tokenizer`");
    const stop = new AbortController();
    const read: ByteSource["read"] = (offset, length) => {
      if (offset > 0) stop.abort(new Error("stopped"));
      return source.read(offset, length);
    };
    await expect(openCorpus([{ ...source, read }], { ...options, signal: stop.signal })).rejects.toThrow("stopped");
  });

  test("a tokenizer's training text is split between words", async () => {
    const text = " seven.".repeat(100_000);
    const texts = await collect(readTexts([textSource("a.txt", text)], () => {}));
    expect(texts.join("")).toBe(text);
    expect(texts.length).toBeGreaterThan(1);
    expect(new Set(texts.map((piece) => piece.length % 7))).toEqual(new Set([0]));
  });
});

describe("token files", () => {
  test("shards read as one sequence, and so does a slice of them", async () => {
    const shards = fc.array(fc.array(fc.nat(255))).filter((list) => list.flat().length > 0);
    await fc.assert(
      fc.asyncProperty(shards, fc.nat(), fc.nat(), async (list, a, b) => {
        const corpus = await open(...list.map((ids, i) => shard(`${i}.bin`, ids)));
        const [start, end] = [a % (corpus.length + 1), b % (corpus.length + 1)].sort((x, y) => x - y);
        const slice = sliceTokens(corpus, start, end);
        expect([...(await slice.read(0, slice.length))]).toEqual(list.flat().slice(start, end));
        await expect(slice.read(1, slice.length)).rejects.toThrow(RangeError);
      }),
      seeded,
    );
  });

  test("an id beyond the vocabulary is located in its own file", async () => {
    const corpus = await open(shard("a.bin", [1, 2]), shard("b.bin", [3, 256]));
    expect([...(await corpus.read(0, 3))]).toEqual([1, 2, 3]);
    await expect(corpus.read(1, 3)).rejects.toThrow("b.bin, token 1: id 256");
    await expect(corpus.verify()).rejects.toThrow("b.bin, token 1: id 256");
  });

  test("opening a terabyte reads under a megabyte", async () => {
    let bytesRead = 0;
    const read: ByteSource["read"] = async (offset, length) => {
      bytesRead += length;
      return new Uint8Array(new Uint16Array(length / 2).map((_, i) => (offset / 2 + i) % 251).buffer);
    };
    const corpus = await open({ name: "huge.bin", size: 2 ** 40, read });
    expect([...(await corpus.read(2 ** 38, 1))]).toEqual([2 ** 38 % 251]);
    expect(bytesRead).toBeLessThan(2 ** 20);
  });
});

test("the fingerprint depends on content and order, not names", async () => {
  const print = async (...sources: ByteSource[]): Promise<string> => (await open(...sources)).fingerprint;
  const large = new Uint16Array(1_000_000);
  const [a, b] = [textSource("a.txt", "one"), shard("b.bin", large)];
  const original = await print(a, b);
  expect(await print(textSource("moved/c.txt", "one"), shard("d.bin", large))).toBe(original);
  expect(await print(b, a)).not.toBe(original);
  expect(await print(textSource("a.txt", "two"), b)).not.toBe(original);
  expect(await print(a, shard("b.bin", large.with(-1, 1)))).not.toBe(original);
  expect(await print(a, shard("b.bin", large.subarray(1)))).not.toBe(original);
});

test("documents are held out whole and by the seed, and one long text gives its end", async () => {
  const tokenizer = byteTokenizer();
  async function split(name: string, text: string, seed: number, atEnd = false): Promise<string[][]> {
    const corpus = await openCorpus([bytesSource(name, new TextEncoder().encode(text))], { tokenizer, vocabSize: 256 });
    const { train, validation } = splitCorpus(corpus, { valSplit: 0.25, seed }, atEnd);
    const texts = [train, validation].map(async (part) => String.fromCharCode(...(await part.read(0, part.length))));
    return (await Promise.all(texts)).map((each) => each.split("\xff").filter(Boolean));
  }
  const texts = Array.from({ length: 80 }, (_, at) => `${"abcd"[Math.floor(at / 20)]}${at + 10}`);
  const rows = texts.map((text) => JSON.stringify({ text })).join("\n");
  const [train, validation] = await split("rows.jsonl", rows, 0);
  expect([validation.length, new Set(validation.map((text) => text[0])).size]).toEqual([20, 4]);
  expect(train).toEqual(texts.filter((text) => !validation.includes(text)));
  expect((await split("rows.jsonl", rows, 1))[1]).not.toEqual(validation);
  expect((await split("rows.jsonl", rows, 0, true))[1]).toEqual(texts.slice(60));
  expect(await split("book.txt", "abcdefgh", 0)).toEqual([["abcdef"], ["gh"]]);
});
