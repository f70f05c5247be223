// The rows of GRPO: a prompt to generate from, and the record for the reward.

import { expect, test } from "vitest";
import { chatPrompt } from "../../src/data/chat/chat.ts";
import { type ExampleOptions, loadExamples } from "../../src/data/datasets/examples.ts";
import { fromJson, toJson } from "../../src/data/datasets/prompts.ts";
import { byteTokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import { bytesSource } from "../../src/io/store.ts";
import { assistant, spelled, system, user } from "./chat-fixtures.ts";

const tokenizer = byteTokenizer();
const file = (name: string, ...lines: string[]) => bytesSource(name, new TextEncoder().encode(lines.join("\n")));
const short = (ids: Uint32Array) => spelled(tokenizer, ids).replaceAll("<|endoftext|>", "$").replaceAll(":\n", ":");
const load = (source: object[] | ReturnType<typeof file>, options: Partial<ExampleOptions> = {}) =>
  loadExamples([source], { tokenizer, seqLen: 999, ...options }, "prompts");

const [s, q, a, b] = [system("s"), user("q"), assistant("a"), assistant("b")];
const CHAT = "User:q\nAssistant:";
const ESSAY = "Many words. ".repeat(30);

test.each<[string, object, string, string?, Partial<ExampleOptions>?]>([
  ["a plain prompt", { prompt: "q " }, "q "],
  ["a prompt of messages", { prompt: [s, q], ground_truth: 7 }, `System:s\n${CHAT}`, "7"],
  ["`chat`", { prompt: "q", completion: "a" }, `System:s\n${CHAT}`, "a", { chat: true, systemPrompt: "s" }],
  ["GSM8K", { question: "q", answer: "a" }, CHAT, "a"],
  ["MATH", { problem: "q", solution: ESSAY, answer: "a" }, CHAT, "a"],
  ["Alpaca", { instruction: "q", input: "i", output: "a" }, "User:q\ni\nAssistant:", "a"],
  ["verl", { prompt: [q], reward_model: { style: "rule", ground_truth: "a" } }, CHAT, "a"],
  ["a finished chat", { messages: [q, a, q, b], reasoning: "why" }, `${CHAT}a$${CHAT}`, "b"],
  ["a finished chat with an answer beside it", { messages: [q, a], answer: 0 }, CHAT, "0"],
  ["an answer that is data", { prompt: "q", answer: [1, 2] }, "q", "[1, 2]"],
  ["columns for the reward", { prompt: "q", input: "i", passage: ESSAY, weight: 3, label: false }, "q", "false"],
  ["a context that is named", { prompt: "q", context: "c" }, "c\nq", undefined, { columns: { context: "context" } }],
  ["other names", { Task: "q", answer: "no", sum: 3 }, "q", "3", { columns: { prompt: "task", answer: "sum" } }],
  ["no answer, on request", { prompt: "q", answer: "a" }, "q", undefined, { columns: { answer: "none" } }],
])("%s", async (_, row, prompt, answer, options) => {
  const [{ source, ...read }] = (await load([row], options)).rows;
  expect([short(read.prompt), source.answer, source.row]).toEqual([prompt, answer, row]);
});

test("the ids and the stop ids are those of generation", async () => {
  const { rows } = await load([{ messages: [s, q, a] }, { prompt: "2+2=" }]);
  expect(rows.map(({ prompt, stopIds }) => ({ ids: [...prompt], stopIds }))).toEqual([
    chatPrompt(tokenizer, [s, q]),
    { ids: tokenizer.encode("2+2="), stopIds: [tokenizer.eosId] },
  ]);
  expect(rows.map(({ source }) => source.prompt)).toEqual([[s, q], "2+2="]);
});

test("a reward gets the record as its file has it, in plain values", async () => {
  const table = await load(file("codes.csv", "Prompt,Answer,Agent ID", "q,007,08"));
  const row = { Prompt: "q", Answer: "007", "Agent ID": "08" };
  expect(table.rows[0].source).toEqual({ prompt: "q", answer: "007", where: "codes.csv, line 2", row });
  const line = '{"prompt": "q", "answer": 72.0, "id": 12345678901234567890, "by": {"2024": [1.0, NaN]}}';
  const [{ source }] = (await load(file("sums.jsonl", line))).rows;
  expect(source.answer).toBe("72");
  const plain = { prompt: "q", answer: 72, id: 12345678901234567890n, by: { 2024: [1, Number.NaN] } };
  expect(structuredClone(source.row)).toStrictEqual(plain);
  expect(fromJson(toJson({ bytes: Buffer.from([1, 2]) }))).toStrictEqual({ bytes: Uint8Array.of(1, 2) });
});

test("a prompt that is too long loses its oldest turns or is skipped, and is never cut", async () => {
  const given = [{ messages: [q, a, q] }, { prompt: "x".repeat(19) }, { prompt: "x".repeat(20) }, { question: ESSAY }];
  const { rows, truncated, skipped } = await load(given, { seqLen: 19 });
  expect(rows.map(({ prompt }) => short(prompt))).toEqual([CHAT, "x".repeat(19)]);
  expect([truncated, skipped.count]).toEqual([1, 2]);
  expect(skipped.examples[0]).toBe("Row 3: its question alone takes 20 tokens. The row needs `seqLen: 20`.");
});

test.each<[object, string]>([
  [{ task: "q", answer: "a" }, '"prompt" is missing'],
  [{ prompt: " ", input: "i" }, '"prompt" is empty'],
  [{ question: "", answer: "a" }, '"question" is empty'],
  [{ problem: "", answer: "a" }, '"problem" is empty'],
  [{ messages: [] }, '"messages" is empty'],
  [{ messages: "q" }, '"messages" must be a list'],
  [{ messages: [s, a] }, "the messages ask nothing"],
])("%j is no prompt", async (row, problem) => {
  await expect(load([row])).rejects.toThrow(`Row 1: ${problem}`);
});
