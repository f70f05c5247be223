import * as library from "@huggingface/tokenizers";
import fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import { countWords, trainBpe } from "../../src/data/tokenizers/bpe.ts";
import { encodeStream } from "../../src/data/tokenizers/encode-stream.ts";
import {
  byteTokenizer,
  continuationDecoder,
  loadTokenizer,
  type Tokenizer,
} from "../../src/data/tokenizers/tokenizer.ts";
import { InputError } from "../../src/errors.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import { collect, seeded, streamOf } from "../io/fixtures.ts";
import { AWKWARD_TEXTS, llamaStyle, smallBpe, tokenizerOf, withSections } from "./fixtures.ts";

const bytes = byteTokenizer();
const bpe = await smallBpe();
const llama = llamaStyle();
const all: [string, Tokenizer][] = [
  ["bytes", bytes],
  ["BPE", bpe],
  ["Llama's style", llama],
];

async function load(files: Record<string, string>, path = "model"): Promise<Tokenizer> {
  const store = new MemoryStore();
  for (const [name, text] of Object.entries(files)) await store.write(`model/${name}`, text);
  return loadTokenizer(store, path);
}

test("the byte tokenizer's ids are bytes, as are those of the file that it exports", () => {
  expect(bytes.encode("aÿ<|endoftext|>")).toEqual([97, 0xc3, 0xbf, 255]);
  const throughLibrary = withSections(bytes, {});
  expect([throughLibrary.vocabSize, throughLibrary.eosId, throughLibrary.bosId]).toEqual([256, 255, undefined]);
  fc.assert(
    fc.property(
      fc.oneof(fc.string({ unit: "binary" }), fc.constantFrom(...AWKWARD_TEXTS)),
      fc.array(fc.nat(300)),
      (text, ids) => {
        expect(bytes.encode(text)).toEqual(throughLibrary.encode(text));
        expect(bytes.decode(ids)).toBe(throughLibrary.decode(ids));
      },
    ),
    seeded,
  );
});

describe("loading", () => {
  test.each(["model", "model/tokenizer.json"])("%s gives the special tokens", async (path) => {
    const loaded = await load(llama.files, path);
    expect([loaded.bosId, loaded.eosId]).toEqual([1, 2]);
    expect(loaded.encode("a")).toEqual([1, 262]);
    expect(loaded.encode("a", { addSpecialTokens: false })).toEqual([262]);
  });

  test("a tokenizer.json alone has its usual end token, and exports a config that names it", async () => {
    const loaded = await load({ "tokenizer.json": bpe.files["tokenizer.json"] });
    expect(loaded.eosId).toBe(255);
    expect(JSON.parse(loaded.files["tokenizer_config.json"]).eos_token).toBe("<|endoftext|>");
  });

  test("added tokens count towards the vocabulary", () => {
    expect(withSections(bpe, { added_tokens: [{ id: 65536, content: "<x>", special: true }] }).vocabSize).toBe(65537);
  });

  test("what is missing, broken or unsupported is refused by name", async () => {
    await expect(load({ "config.json": "{}" })).rejects.toThrow("model/tokenizer.json: no such file");
    await expect(load({ "tokenizer.json": "{}" })).rejects.toThrow("is not a tokenizer.json");
    await expect(load({ ...bpe.files, "tokenizer_config.json": "{" })).rejects.toThrow("model/tokenizer_config.json");
    const split = (Regex: string, behavior: string): object => ({
      pre_tokenizer: { type: "Split", pattern: { Regex }, behavior },
    });
    expect(() => withSections(bpe, split("a", "MergedWithNext"))).toThrow("MergedWithNext is not supported");
    expect(() => withSections(bpe, split("(?~a)", "Isolated"))).toThrow(InputError);
  });
});

describe("streaming", () => {
  const unit = fc.constantFrom("a", "b", "b ", " ", "\n", "the", " cat", "'s", "😀", "ไทย", "12", ".");
  const texts = fc.string({ unit, minLength: 1 });

  test.each(all)("%s: the decoded pieces are exactly the continuation", (_, tokenizer) => {
    fc.assert(
      fc.property(texts, (text) => {
        const prompt = tokenizer.encode("é!");
        const decoder = continuationDecoder(tokenizer, prompt);
        const ids = tokenizer.encode(`é! ${text}`).slice(prompt.length);
        const pieces = [...ids, tokenizer.eosId ?? 0].map((id) => decoder.push(id));
        expect([pieces.join(""), decoder.flush()]).toEqual([` ${text}`, ""]);
      }),
      seeded,
    );
  });

  test("part of a character is held back, and invalid bytes do not stall the stream", () => {
    const decoder = continuationDecoder(bytes, []);
    const pieces = [0xc3, 0xa9, 0x80, 0x80, 97, 0xe2].map((id) => decoder.push(id));
    expect([...pieces, decoder.flush()]).toEqual(["", "é", "", "\uFFFD", "\uFFFDa", "", "\uFFFD"]);
  });

  test.each(all)("%s: a long text in pieces has the ids of the whole", async (_, tokenizer) => {
    const long = fc.array(fc.oneof(texts, fc.constantFrom("<|endoftext|>", "</s>")), {
      minLength: 150,
      maxLength: 200,
    });
    await fc.assert(
      fc.asyncProperty(long, async (pieces) => {
        const blocks = await collect(encodeStream(tokenizer, pieces, 200));
        expect(blocks.length).toBeGreaterThan(2);
        expect(blocks.flat()).toEqual(tokenizer.encode(pieces.join(""), { addSpecialTokens: false }));
      }),
      { ...seeded, numRuns: 25 },
    );
  });

  test.each(all)("%s: a text without words is still split, and none of it is lost", async (_, tokenizer) => {
    for (const text of ["😀".repeat(999), "ab".repeat(999), " ".repeat(1999)]) {
      const blocks = await collect(encodeStream(tokenizer, [text], 200));
      expect(blocks.length).toBeGreaterThan(2);
      expect(tokenizer.decode(blocks.flat())).toBe(text);
    }
  });
});

describe("training BPE", () => {
  /** The algorithm as it is taught: count every pair again before each merge. */
  function naiveMerges(words: string[], count: number): string[] {
    const names = Array.from({ length: 256 }, (_, byte) => String.fromCharCode(byte));
    const rows = words.map((word) => [...Buffer.from(word)]);
    const merges: string[] = [];
    while (merges.length < count) {
      const pairs = rows.flatMap((row) => row.slice(1).map((right, i) => [row[i], right]));
      const frequency = ([a, b]: number[]): number => pairs.filter(([c, d]) => a === c && b === d).length;
      const [best] = pairs.toSorted((p, q) => frequency(q) - frequency(p) || p[0] - q[0] || p[1] - q[1]);
      if (!best) break;
      for (const row of rows) {
        for (let i = 0; i < row.length; i++)
          if (row[i] === best[0] && row[i + 1] === best[1]) row.splice(i, 2, names.length);
      }
      merges.push(`${names[best[0]]} ${names[best[1]]}`);
      names.push(names[best[0]] + names[best[1]]);
    }
    return merges;
  }

  test("learns the merges of the naive algorithm", async () => {
    const word = fc.string({ unit: fc.constantFrom("a", "a", "b", "c"), minLength: 1 });
    await fc.assert(
      fc.asyncProperty(fc.array(word, { minLength: 1 }), async (words) => {
        const trained = await trainBpe(streamOf(words.join("<|endoftext|>")), 276);
        const expected = naiveMerges(words, 20);
        expect(JSON.parse(trained.files["tokenizer.json"]).model.merges).toEqual(expected);
        expect(trained.vocabSize).toBe(256 + expected.length);
      }),
      seeded,
    );
  });

  test("encodes any text without loss", () => {
    fc.assert(
      fc.property(fc.string({ unit: "binary" }), (text) => bpe.decode(bpe.encode(text)) === text),
      seeded,
    );
  });

  test("a run of one letter gives no token longer than a word may be", async () => {
    const trained = await trainBpe(streamOf("a".repeat(50_000)), 1000);
    const tokens = Object.keys(JSON.parse(trained.files["tokenizer.json"]).model.vocab);
    expect(Math.max(...tokens.map((token) => token.length))).toBe(1024);
  });

  test("the words that it holds are limited by their bytes, and those held are still counted", async () => {
    const words = await countWords(streamOf("你好\n世界\n再见\n你好"), 12);
    expect(Object.fromEntries(words)).toEqual({ 你好: 2, "\n": 3, 世界: 1 });
  });

  test("its ids are those of the library as it comes, without that library's slow look-up of pairs", () => {
    const plain = new library.Tokenizer(JSON.parse(bpe.files["tokenizer.json"]), {});
    const text =
      AWKWARD_TEXTS.join("")
        .replace(/[\s\p{White_Space}]/gu, "")
        .repeat(3) + " the quick brown foxes".replaceAll(" ", "").repeat(9);
    const stringify = vi.spyOn(JSON, "stringify");
    const ids = bpe.encode(text);
    const calls = stringify.mock.calls.length;
    stringify.mockRestore();
    expect([ids, calls]).toEqual([plain.encode(text).ids, 0]);
    expect(ids.some((id) => id > 255)).toBe(true);
  });

  test("refuses no text and too small a vocabulary", async () => {
    await expect(trainBpe(streamOf(""), 300)).rejects.toThrow("no text");
    await expect(trainBpe(streamOf("abc"), 100)).rejects.toThrow("from 256");
  });
});

function configured({ files }: Tokenizer, config: object, more: Record<string, string> = {}): Tokenizer {
  const loaded = tokenizerOf({ ...files, "tokenizer_config.json": JSON.stringify(config), ...more });
  expect(loaded.files["tokenizer.json"]).toBe(files["tokenizer.json"]);
  expect(tokenizerOf(loaded.files).files).toEqual(loaded.files);
  return tokenizerOf(loaded.files);
}

test.each([
  [{ added_tokens_decoder: { 256: { content: "<|stop|>", special: true } } }, {}],
  [{ eos_token: "<|stop|>" }, {}],
  [{ additional_special_tokens: ["<|stop|>"] }, {}],
  [{}, { "special_tokens_map.json": '{"pad_token": {"content": "<|stop|>"}}' }],
  [{}, { "added_tokens.json": '{"<|stop|>": 256}' }],
])("a token that only %j or %j adds is one token, also after export", (config, more) => {
  const tokenizer = configured(byteTokenizer(), config, more);
  expect([tokenizer.encode("a<|stop|>b"), tokenizer.vocabSize]).toEqual([[97, 256, 98], 257]);
});

test.each([
  [{}, [262, 2, 261]],
  [{ legacy: true }, [262, 2, 259, 261]],
  [{ add_prefix_space: false }, [260, 2, 261]],
])("with LlamaTokenizer and %j, EOS needs no space before it", (more, ids) => {
  const added_tokens_decoder = { 2: { content: "</s>", special: true, normalized: true } };
  const tokenizer = configured(llamaStyle(), { tokenizer_class: "LlamaTokenizer", added_tokens_decoder, ...more });
  expect(tokenizer.encode("a</s>b", { addSpecialTokens: false })).toEqual(ids);
});

test("a folder's other chat templates are among the tokenizer's files", async () => {
  const templates = { "chat_template.json": '{"chat_template": "A"}', "additional_chat_templates/tool_use.jinja": "B" };
  const store = new MemoryStore();
  for (const [name, text] of Object.entries({ ...byteTokenizer().files, ...templates }))
    await store.write(`m/${name}`, text);
  expect((await loadTokenizer(store, "m")).files).toMatchObject(templates);
});
