import { expect, test } from "vitest";
import { byteLevelFiles } from "../../src/data/tokenizers/byte-level.ts";
import { tokenLabel } from "../../src/data/tokenizers/token-labels.ts";
import { byteTokenizer, type Tokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import { tokenizerOf } from "./fixtures.ts";

const labels = (tokenizer: Tokenizer, ids: number[]): string => ids.map((id) => tokenLabel(tokenizer, id)).join(" ");

test("spaces, control characters, parts of a character, special tokens and spare ids can all be read", () => {
  const bytes = byteTokenizer();
  const ids = [...bytes.encode("a \n\t\0é<|endoftext|>"), 300];
  expect(labels(bytes, ids)).toBe("a ␣ ↵ ⇥ <U+0000> <C3> <A9> <|endoftext|> #300");
});

test("a merged token shows its whole characters, and the bytes that are left", () => {
  const tokenizer = tokenizerOf(
    byteLevelFiles([
      [0xc3, 0xa9],
      [256, 0xe2],
      [32, 257],
    ]),
  );
  expect(labels(tokenizer, [256, 257, 258])).toBe("é é<E2> ␣é<E2>");
});

test("a SentencePiece token keeps its leading space, and a fallback byte is shown as one", () => {
  const decoders = [
    { type: "Replace", pattern: { String: "▁" }, content: " " },
    { type: "ByteFallback" },
    { type: "Fuse" },
    { type: "Strip", content: " ", start: 1, stop: 0 },
  ];
  const model = { type: "BPE", byte_fallback: true, vocab: { a: 0, "▁a": 1, "<0xE2>": 2, "<0x0A>": 3 }, merges: [] };
  const json = JSON.stringify({ model, decoder: { type: "Sequence", decoders } });
  expect(labels(tokenizerOf({ "tokenizer.json": json }), [0, 1, 2, 3])).toBe("a ␣a <E2> ↵");
});
