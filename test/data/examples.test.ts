import { expect, test } from "vitest";
import { withChatTemplate } from "../../src/data/chat/chat.ts";
import { loadPairs, loadSequences } from "../../src/data/datasets/examples.ts";
import { byteLevelFiles } from "../../src/data/tokenizers/byte-level.ts";
import { byteTokenizer, type Tokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import { bytesSource } from "../../src/io/store.ts";
import { marked, spelled, withTokens } from "./chat-fixtures.ts";
import { tokenizerOf } from "./fixtures.ts";

const bytes = byteTokenizer();
const EOS = "<|endoftext|>";
const sft = (rows: object[], seqLen = 99, tokenizer = bytes) => loadSequences([rows], { tokenizer, seqLen });
const dpo = (rows: object[], seqLen = 99, tokenizer = bytes) => loadPairs([rows], { tokenizer, seqLen });
const parts = (pair: object, tokenizer: Tokenizer = bytes) => Object.values(pair).map((ids) => spelled(tokenizer, ids));
const file = (...lines: string[]) => bytesSource("pairs.jsonl", new TextEncoder().encode(lines.join("\n")));

test("a token that spans the end of the prompt is a target, and both answers share the rest", async () => {
  const tokenizer = tokenizerOf(byteLevelFiles([[0x20, 0x24]]));
  const { rows } = await dpo([{ prompt: "a ", chosen: "4", rejected: "$4" }], 99, tokenizer);
  expect(Object.values(rows[0]).map((ids) => [...ids])).toEqual([[97], [32, 52, 255], [256, 52, 255]]);
});

test("the whole answer is a target, with one EOS, whatever BOS and the pad token are", async () => {
  const tokenizer = withTokens(bytes, [], { bos_token: null, pad_token: EOS });
  for (const completion of ["b\0", `b\0${EOS}`]) {
    const { rows, stopIds } = await sft([{ prompt: "\0a", completion }], 99, tokenizer);
    expect([...rows[0].ids]).toEqual([0, 97, 98, 0, 255]);
    expect([...rows[0].lossMask]).toEqual([0, 0, 1, 1, 1]);
    expect(stopIds).toEqual([255]);
  }
});

test("an answer with no prompt token follows BOS, or else EOS", async () => {
  const withBos = withTokens(bytes, ["<s>"], { bos_token: "<s>" });
  const row = { prompt: "", completion: "a" };
  expect(marked(withBos, (await sft([row], 99, withBos)).rows[0])).toBe(`<s>«a${EOS}»`);
  expect(marked(bytes, (await sft([row])).rows[0])).toBe(`${EOS}«a${EOS}»`);
  expect(parts((await dpo([{ chosen: "a", rejected: "b" }])).rows[0])).toEqual([EOS, `a${EOS}`, `b${EOS}`]);
});

test("unusable rows are skipped, counted and located", async () => {
  const source = file(
    '{"prompt": "q", "chosen": "a", "rejected": "b"}',
    '{"prompt": "q", "chosen": "a"}',
    '{"chosen": "a", "rejected": "b"}',
    '{"prompt": "q", "chosen": "a", "rejected": "a"}',
    '{"prompt": "q", "chosen": "0123456789a", "rejected": "0123456789b"}',
    ...Array(10).fill('{"prompt": "q"}'),
  );
  const { rows, skipped, truncated, notes } = await loadPairs([source], { tokenizer: bytes, seqLen: 8 });
  expect([rows.length, skipped.count, skipped.examples.length, truncated]).toEqual([3, 12, 5, 1]);
  expect(skipped.examples.slice(0, 2)).toEqual([
    'pairs.jsonl, line 2: "rejected" is missing (the row has "prompt", "chosen").',
    'pairs.jsonl, line 3: "prompt" is missing (the row has "chosen", "rejected").',
  ]);
  expect(notes).toEqual([expect.stringContaining("In 2 of 3 pairs, chosen and rejected are the same")]);
  const tie = [{ prompt: "q", chosen: "a", rejected: "a" }];
  await expect(loadPairs([tie], { tokenizer: bytes, seqLen: 8 })).rejects.toThrow("no preference to learn");
});

test("a template's date is not today's, so the ids stay the same from day to day", async () => {
  const tokenizer = withChatTemplate(
    bytes,
    "{{ date_string }}{% for m in messages %}{{ m.content + eos_token }}{% endfor %}",
  );
  const { rows } = await loadSequences([[{ question: "q", answer: "a" }]], { tokenizer, seqLen: 64 });
  expect(bytes.decode(rows[0].ids)).toBe("26 Jul 2024qa");
});

test("a file with no usable row is an error that shows its keys, even beside a good one", async () => {
  const sources = [[{ prompt: "q", chosen: "a", rejected: "b" }], file('{"prompt": "q", "good": "a", "bad": "b"}')];
  await expect(loadPairs(sources, { tokenizer: bytes, seqLen: 8 })).rejects.toThrow(
    /pairs.jsonl, line 1: "chosen" is missing \(the row has "prompt", "good", "bad"\).\nName your columns with `columns: /,
  );
  await expect(sft([])).rejects.toThrow("no usable row");
  await expect(sft([{ text: "a" }], 1)).rejects.toThrow("`seqLen`");
});

test("loading yields to the event loop, and stops when asked", async () => {
  const controller = new AbortController();
  setTimeout(() => controller.abort(new Error("stopped")));
  const rows = Array(1e6).fill({ question: "q", chosen: "a", rejected: "b" });
  await expect(loadPairs([rows], { tokenizer: bytes, seqLen: 99, signal: controller.signal })).rejects.toThrow(
    "stopped",
  );
});
