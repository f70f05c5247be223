import { trainBpe } from "../../src/data/tokenizers/bpe.ts";
import { buildTokenizer, type Tokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import * as library from "../../src/lazy/tokenizers.ts";
import { streamOf } from "../io/fixtures.ts";

/** `tokenizerFromFiles`, with no promise to wait for. */
export function tokenizerOf(files: Record<string, string>, path?: string): Tokenizer {
  return buildTokenizer(library, files, path);
}

/** Texts on which regular expressions in JavaScript and in Rust are known to part ways. */
export const AWKWARD_TEXTS = [
  "שלום עולם",
  "สวัสดีครับ ภาษาไทย",
  "안녕하세요, 세계",
  "ăș ĂȘ țară",
  "I'M sure it's THEY'LL",
  "😀 👨‍👩‍👧!",
  "one\r\ntwo\r\n\r\nthree",
  "a \u0085b!\u0085\u0085 c",
  "\uFEFFa \uFEFFb!\uFEFF\uFEFF c",
  "12345 ١٢٣ x²½",
  "  the   cat \n\n\tsat.\n ",
  "the end<|endoftext|> ÿ <|endoftext|><|endoftext",
  "",
];

export function smallBpe(): Promise<Tokenizer> {
  return trainBpe(streamOf(...AWKWARD_TEXTS, ...AWKWARD_TEXTS), 420);
}

/** In Llama 2's style: BOS, a space put before the text, no splitting into words, bytes for unknown characters. */
export function llamaStyle(): Tokenizer {
  const merges = ["▁ a", "a b", "b ▁", "b▁ ab", "▁a b"];
  const bytes = Array.from({ length: 256 }, (_, byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`);
  const special = ["<unk>", "<s>", "</s>"];
  const tokens = [...special, ...bytes, "▁", "a", "b", ...merges.map((merge) => merge.replace(" ", ""))];
  const replace = (from: string, content: string): object => ({ type: "Replace", pattern: { String: from }, content });
  const template = [{ SpecialToken: { id: "<s>", type_id: 0 } }, { Sequence: { id: "A", type_id: 0 } }];
  const matching = { single_word: false, lstrip: false, rstrip: false, normalized: false };
  const json = {
    added_tokens: special.map((content, id) => ({ id, content, ...matching, special: true })),
    normalizer: { type: "Sequence", normalizers: [{ type: "Prepend", prepend: "▁" }, replace(" ", "▁")] },
    post_processor: {
      type: "TemplateProcessing",
      single: template,
      pair: [...template, { Sequence: { id: "B", type_id: 1 } }],
      special_tokens: { "<s>": { id: "<s>", ids: [1], tokens: ["<s>"] } },
    },
    decoder: {
      type: "Sequence",
      decoders: [
        replace("▁", " "),
        { type: "ByteFallback" },
        { type: "Fuse" },
        { type: "Strip", content: " ", start: 1, stop: 0 },
      ],
    },
    model: {
      type: "BPE",
      unk_token: "<unk>",
      byte_fallback: true,
      vocab: Object.fromEntries(tokens.map((token, id) => [token, id])),
      merges,
    },
  };
  return tokenizerOf({
    "tokenizer.json": JSON.stringify(json),
    "tokenizer_config.json": JSON.stringify({ bos_token: { content: "<s>" }, eos_token: "</s>" }),
  });
}

/** The same vocabulary with some sections of its tokenizer.json replaced. */
export function withSections(tokenizer: Tokenizer, sections: object): Tokenizer {
  const json = { ...JSON.parse(tokenizer.files["tokenizer.json"]), ...sections };
  return tokenizerOf({ ...tokenizer.files, "tokenizer.json": JSON.stringify(json) });
}
