// Our ids against the Rust library's and AutoTokenizer's, both reading the files that we export.
// SHADERGRAD_TEST_DATA names a folder with real inputs: models/*/tokenizer.json and text/*.txt.

import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { trainBpe } from "../../src/data/tokenizers/bpe.ts";
import { encodeStream } from "../../src/data/tokenizers/encode-stream.ts";
import { byteTokenizer, loadTokenizer, type Tokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import { AWKWARD_TEXTS, llamaStyle, smallBpe, tokenizerOf, withSections } from "../data/fixtures.ts";
import { collect, streamOf } from "../io/fixtures.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { runPython } from "./python.ts";

interface Reference {
  ids: number[][];
  autoIds: number[][];
  decoded: string[];
  vocabSize: number;
  eosId: number;
}

async function compare(tokenizers: Record<string, Tokenizer>, texts: string[]): Promise<void> {
  const root = temporaryFolder();
  writeFileSync(join(root, "texts.json"), JSON.stringify(texts));
  for (const [name, tokenizer] of Object.entries(tokenizers)) {
    mkdirSync(join(root, name));
    // AutoTokenizer also looks at the type of the model beside it.
    const files = { ...tokenizer.files, "config.json": '{"model_type": "llama"}' };
    for (const [file, text] of Object.entries(files)) writeFileSync(join(root, name, file), text);
  }
  const paths = ["texts.json", ...Object.keys(tokenizers)].map((name) => join(root, name));
  const references: Record<string, Reference> = JSON.parse(
    runPython(new URL("tokenizer_oracle.py", import.meta.url), paths),
  );

  for (const [name, tokenizer] of Object.entries(tokenizers)) {
    const reference = references[join(root, name)];
    expect.soft([tokenizer.vocabSize, tokenizer.eosId], name).toEqual([reference.vocabSize, reference.eosId]);
    for (const [i, text] of texts.entries()) {
      const label = `${name} on ${JSON.stringify(text.slice(0, 30))}`;
      const ids = tokenizer.encode(text);
      const streamed = [...tokenizer.encode(""), ...(await collect(encodeStream(tokenizer, [text], 500))).flat()];
      expect.soft(firstDifference(ids, reference.ids[i]), `${label}, Rust`).toBeUndefined();
      expect.soft(firstDifference(ids, reference.autoIds[i]), `${label}, AutoTokenizer`).toBeUndefined();
      expect.soft(firstDifference(ids, streamed), `${label}, in pieces`).toBeUndefined();
      expect.soft(firstDifference(tokenizer.decode(ids), reference.decoded[i]), `${label}, decoded`).toBeUndefined();
    }
  }
}

/** A full diff of two long sequences would take minutes. */
function firstDifference<T extends string | number[]>(a: T, b: T): string | undefined {
  for (let at = 0; at < Math.max(a.length, b.length); at++) {
    if (a[at] !== b[at]) return `at ${at}: ${a.slice(at, at + 5)} against ${b.slice(at, at + 5)}`;
  }
  return undefined;
}

function withConfig({ files }: Tokenizer, more: object): Tokenizer {
  const config = { ...JSON.parse(files["tokenizer_config.json"]), ...more };
  return tokenizerOf({ ...files, "tokenizer_config.json": JSON.stringify(config) });
}

const BYTE_LEVEL = { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: false };
const inTurn = (...pretokenizers: object[]): object => ({ pre_tokenizer: { type: "Sequence", pretokenizers } });

/** One byte-level vocabulary under the rules of each family. GPT-2's are those that it was trained with. */
function families(bpe: Tokenizer): Record<string, Tokenizer> {
  const split = (digits: string): object => {
    const Regex = String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|${digits}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
    return inTurn({ type: "Split", pattern: { Regex }, behavior: "Isolated", invert: false }, BYTE_LEVEL);
  };
  // Without the later merges, the longer tokens can be reached only through ignore_merges.
  const { model } = JSON.parse(bpe.files["tokenizer.json"]);
  const whole = { ...model, merges: model.merges.slice(0, model.merges.length / 2), ignore_merges: true };
  return {
    gpt2: bpe,
    llama3: withSections(bpe, { ...split(String.raw`\p{N}{1,3}`), model: whole }),
    qwen: withSections(bpe, { ...split(String.raw`\p{N}`), normalizer: { type: "NFC" } }),
    smollm2: withSections(bpe, inTurn({ type: "Digits", individual_digits: true }, { ...BYTE_LEVEL, use_regex: true })),
  };
}

test("our tokenizers, and each pre-tokenizer that we correct, give the ids of transformers", async () => {
  const bpe = await smallBpe();
  const after = (first: object): Tokenizer => withSections(bpe, inTurn(first, BYTE_LEVEL));
  const metaspace = { type: "Metaspace", replacement: "▁", prepend_scheme: "first", split: true };
  await compare(
    {
      bytes: byteTokenizer(),
      ...families(bpe),
      llama2: llamaStyle(),
      llamaClass: withConfig(llamaStyle(), { tokenizer_class: "LlamaTokenizer" }),
      addedByConfig: withConfig(bpe, { added_tokens_decoder: { 9999: { content: "<|stop|>" } }, pad_token: "<pad>" }),
      prefixSpace: withSections(bpe, inTurn({ ...BYTE_LEVEL, add_prefix_space: true, use_regex: true })),
      digits: after({ type: "Digits", individual_digits: true }),
      whitespace: after({ type: "Whitespace" }),
      whitespaceSplit: after({ type: "WhitespaceSplit" }),
      metaspace: withSections(llamaStyle(), { normalizer: null, pre_tokenizer: metaspace }),
    },
    [
      ...AWKWARD_TEXTS,
      "ab ab b ab",
      "a</s>b <s>a<|stop|> <pad>",
      "it'ſtrue I'Mthe",
      "ăș 안녕".normalize("NFD"),
      AWKWARD_TEXTS.join(" ").repeat(20),
    ],
  );
});

const data = process.env.SHADERGRAD_TEST_DATA ?? "";

test.skipIf(!data)("real tokenizers, and one trained here, give the ids of transformers on real text", async () => {
  const texts = readdirSync(join(data, "text")).map((name) =>
    readFileSync(join(data, "text", name), "utf8").slice(0, 12_000),
  );
  const tokenizers = families(await trainBpe(streamOf(...texts), 4096));
  for (const name of readdirSync(join(data, "models"))) {
    const path = join(data, "models", name, "tokenizer.json");
    if (existsSync(path)) tokenizers[name] = await loadTokenizer(new FileStore(), path);
  }
  const decomposed = texts.map((text) => text.slice(0, 2000).normalize("NFD"));
  await compare(tokenizers, [...AWKWARD_TEXTS, ...texts, ...decomposed]);
});
