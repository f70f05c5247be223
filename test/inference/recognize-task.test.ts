import { expect, test } from "vitest";
import { comparisonText } from "../../server-runner/cli/compare-command.ts";
import type { Host } from "../../src/host.ts";
import { recognizeTask } from "../../src/inference/evaluation/index.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";

test.each([
  ["pretrain", "a.txt", "prompt,completion\nHi,Hello\n"],
  ["pretrain", "a.bin", "PK\x03\x04"],
  ["pretrain", "a.jsonl", '{"text":"Hi Hello","prompt":"Hi","completion":"Hello"}'],
  ["sft", "a.jsonl", '{"text":"Hello","prompt":"Hi"}', { completion: "text" }],
  ["sft", "a.csv", "\ufeffQuestion;Answer;Label\r\nHi;Hello;greeting\r\n"],
  ["sft", "a.json", '[{"conversations":[{"from":"human","value":"Hi"}],"chosen":null}]'],
  ["sft", "metadata.jsonl", '{"file_name":"a.png","text":"A cat"}'],
  ["dpo", "a.jsonl", '\n{"prompt":"Hi","chosen":"Hello","rejected":"No"}'],
  ["dpo", "a.csv", "Ask,Good,Bad\nHi,Hello,No\n", { prompt: "Ask", chosen: "Good", rejected: "Bad" }],
  ["kto", "a.jsonl", '{"prompt":"Hi","completion":"No","label":false}'],
  ["sft", "a.jsonl", '{"prompt":"Hi","completion":"No","label":1}', { label: "none" }],
  ["grpo", "a.jsonl", '{"problem":"1+1","solution":"2"}'],
  ["asr", "a.jsonl", '{"audio_filepath":"a.wav","text":"hi"}'],
  ["asr", "a.tsv", "path\tsentence\na.mp3\thi\n"],
])("%s is recognised in %s: %j", async (task, name, content, columns?: Record<string, string>) => {
  const store = new MemoryStore();
  await store.write(name, content);
  expect(await recognizeTask({ store } as Host, { valData: [name], columns })).toBe(task);
});

test("a folder's clips are passed over", async () => {
  const store = new MemoryStore();
  await store.write("set/a.wav", Uint8Array.of(255, 0, 254, 128));
  await store.write("set/metadata.csv", "file_name,text\na.wav,hi\n");
  expect(await recognizeTask({ store } as Host, { valData: ["set"] })).toBe("asr");
});

test("answers stand in two columns, wrapped, with their control characters spelled out", () => {
  const answers = [{ where: "a, line 1", prompt: "Hi", completions: ["one two three four\n안녕\x1b[2J", "Hello"] }];
  const text = comparisonText({ task: "sft", models: ["a", "b"], metrics: [{ x: 2 }, { x: 3, y: 1 }], answers }, 35);
  expect(text.split("\n").slice(3)).toEqual([
    "   A  B  Change",
    "x  2  3      +1",
    "y  -  1       -",
    "",
    'a, line 1: "Hi"',
    "A                │ B",
    "one two three    │ Hello",
    "four             │",
    "안녕\\x1b[2J      │",
  ]);
});
