// SHADERGRAD_TEST_DATA names a folder with real inputs: preference/ and sft/.

import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { type ExampleOptions, loadPairs, loadSequences } from "../../src/data/datasets/examples.ts";
import { byteTokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import { readRecords } from "../../src/io/records/records.ts";
import { collect } from "../io/fixtures.ts";
import { assistant, marked, spelled, system, user } from "./chat-fixtures.ts";

const tokenizer = byteTokenizer();
const short = (text: string): string => text.replaceAll("<|endoftext|>", "$").replaceAll(":\n", ":");

async function sft(row: object, options: Partial<ExampleOptions> = {}): Promise<string> {
  return short(marked(tokenizer, (await loadSequences([[row]], { tokenizer, seqLen: 999, ...options })).rows[0]));
}

async function dpo(row: object, options: Partial<ExampleOptions> = {}): Promise<string[]> {
  const { rows } = await loadPairs([[row]], { tokenizer, seqLen: 999, ...options });
  return Object.values(rows[0]).map((ids) => short(spelled(tokenizer, ids)));
}

const [s, q, a, b] = [system("s"), user("q"), assistant("a"), assistant("b")];
const from = (speaker: string, value: string) => ({ from: speaker, value });
const typed = ({ role, content }: typeof q) => ({ role, content: [{ type: "text", value: content }] });
const CHAT = "User:q\nAssistant:«a$»";

test.each<[string, object, string]>([
  ["text", { text: "abc" }, "a«bc$»"],
  ["text that holds messages", { text: [q, a] }, CHAT],
  ["plain completion", { prompt: "q", completion: "a" }, "q«a$»"],
  ["numbers", { prompt: 12, completion: 0 }, "12«0$»"],
  ["an answer in JSON", { prompt: "q", completion: '[{"from":"x","value":1}]' }, 'q«[{"from":"x","value":1}]$»'],
  ["messages", { messages: [q, a] }, CHAT],
  ["messages in a CSV cell", { messages: JSON.stringify([q, a]) }, CHAT],
  ["conversational completion", { prompt: [q], completion: [a] }, CHAT],
  ["messages and a string", { prompt: [q], completion: "a" }, CHAT],
  ["odd keys", { " Messages ": [{ ROLE: "User", " content": "q" }, a] }, CHAT],
  ["OpenAI's parts", { messages: [{ role: "user", content: [{ type: "text", text: "q" }] }, a] }, CHAT],
  ["Alpaca", { instruction: "q", input: "", output: "a", text: "the same, formatted" }, CHAT],
  ["Alpaca with input", { instruction: "q", input: "i", output: "a" }, "User:q\ni\nAssistant:«a$»"],
  ["Alpaca with history", { instruction: "q", output: "a", history: [["q", "a"]] }, CHAT + CHAT],
  ["Dolly", { instruction: "q", context: "c", response: "a", category: "x" }, "User:q\nc\nAssistant:«a$»"],
  ["ShareGPT", { conversations: [from("human", "q"), from("gpt", "a")], system: "s" }, `System:s\n${CHAT}`],
  [
    "ShareGPT with tools",
    {
      conversations: [from("human", "q"), from("function_call", '{"name":"f"}'), from("observation", "1"), a],
      tools: '[{"name":"f"}]',
    },
    'Tools:[{"name": "f"}]\nUser:q\nAssistant:«{"name": "f"}$»Tool:1\nAssistant:«a$»',
  ],
  ["a completion beside a pair", { instruction: "q", output: "a", chosen: "b", rejected: "c" }, CHAT],
  ["a pair", { chosen: [q, b, q, a], rejected: [q, b, q, b] }, `User:q\nAssistant:b$${CHAT}`],
  ["a plain pair", { chosen: "q: a", rejected: "q: b" }, "q:« a$»"],
])("SFT reads %s", async (_, row, expected) => {
  expect(await sft(row)).toBe(expected);
});

test.each<[string, object]>([
  ["explicit", { prompt: [s, q], chosen: [a], rejected: [b] }],
  ["implicit", { chosen: [s, q, a], rejected: [s, q, b] }],
  ["repeated", { prompt: [s, q], chosen: [s, q, a], rejected: [s, q, b] }],
  ["partly repeated", { prompt: [s, q], chosen: [q, a], rejected: [q, b] }],
  ["UltraFeedback", { prompt: "q", chosen: [s, q, a], rejected: [s, q, b], messages: [s, q, a] }],
  ["Orca", { system: "s", question: "q", chosen: "a", rejected: "b" }],
  ["Alpaca", { system: "s", instruction: "q", output: "c", chosen: "a", rejected: "b" }],
  ["ShareGPT", { conversations: [from("system", "s"), q], chosen: from("gpt", "a"), rejected: from("gpt", "b") }],
  ["OpenAI", { input: { messages: [s, q], tools: [] }, preferred_output: [a], non_preferred_output: [b] }],
  ["typed", { chosen_messages: [s, q, a].map(typed), rejected_messages: [s, q, b].map(typed) }],
  ["CSV", { Prompt: JSON.stringify([s, q]), Chosen: JSON.stringify([a]), Rejected: JSON.stringify(b) }],
])("DPO reads a chat in the %s layout", async (_, row) => {
  expect(await dpo(row)).toEqual(["System:s\nUser:q\nAssistant:", "a$", "b$"]);
});

test.each([
  [{ prompt: "q", chosen: "a", rejected: "ab" }, ["q", "a$", "ab$"]],
  [{ chosen: "It is blue", rejected: "It is red" }, ["It is", " blue$", " red$"]],
  [{ chosen: "abc", rejected: "abcd" }, ["ab", "c$", "cd$"]],
  [{ chosen: "a😀", rejected: "a😁" }, ["a", "😀$", "😁$"]],
])("DPO splits the plain pair %o", async (row, expected) => {
  expect(await dpo(row)).toEqual(expected);
});

test("SFT on pairs says that it takes the chosen answers", async () => {
  const { notes } = await loadSequences([[{ prompt: "q", chosen: "a", rejected: "b" }]], { tokenizer, seqLen: 9 });
  expect(notes).toEqual([expect.stringContaining("chosen answers")]);
});

test("the system prompt is for chats that have none", async () => {
  const options = { systemPrompt: "t" };
  expect(await sft({ system: "", question: "q", answer: "a" }, options)).toBe(`System:t\n${CHAT}`);
  expect(await sft({ system: "s", question: "q", answer: "a" }, options)).toBe(`System:s\n${CHAT}`);
  expect(await sft({ system: "u", messages: [s, q, a] }, options)).toBe(`System:u\n\ns\n${CHAT}`);
  expect(await sft({ messages: [s, q, a] }, options)).toBe(`System:s\n${CHAT}`);
  expect(await sft({ prompt: "q", completion: "a" }, options)).toBe("t\n\nq«a$»");
  const plain = await loadSequences([[{ text: "abc" }]], { tokenizer, seqLen: 9, ...options });
  expect([plain.rows[0].ids.length, plain.notes]).toEqual([4, [expect.stringContaining("`systemPrompt`")]]);
});

test("columns map our names to theirs, and win over ours", async () => {
  const row = { prompt: "q", " Good": "a", bad: "b", chosen: "x" };
  expect(await dpo(row, { columns: { chosen: "good", Rejected: "BAD" } })).toEqual(["q", "a$", "b$"]);
  expect(await sft(row, { columns: { question: "prompt", completion: "good" } })).toBe(CHAT);
  expect(await sft({ prompt: "x", question: "y", ask: "q", output: "a" }, { columns: { question: "ask" } })).toBe(CHAT);
  expect(await sft({ prompt: "x", body: "ab" }, { columns: { text: "body" } })).toBe("a«b$»");
  await expect(dpo(row, { columns: { good: "chosen" } })).rejects.toThrow(/`columns: good=chosen`: .* one of text/);
  await expect(dpo(row, { columns: { prompt: "query", rejected: "bad" } })).rejects.toThrow('"query" is missing');
});

test.each<[object, string]>([
  [{ prompt: "q", chosen: " ", rejected: "b" }, '"chosen" is empty'],
  [{ prompt: null, chosen: "a", rejected: "b" }, '"prompt" is empty'],
  [{ question: "", chosen: "a", rejected: "b" }, '"question" is empty'],
  [{ chosen: [a], rejected: [b] }, '"prompt" is missing'],
  [{ chosen: [q, a], rejected: [user("r"), b] }, "different prompts"],
  [{ prompt: [q], chosen: [assistant("")], rejected: [b] }, "assistant message is empty"],
  [{ prompt: ["q"], chosen: "a", rejected: "b" }, '"prompt" must hold text, or messages'],
  [{ prompt: [{ role: "user", content: [{ type: "audio" }] }], chosen: "a", rejected: "b" }, "not text (audio)"],
  [{ prompt: [q], chosen: "a", rejected: "b", tools: "[oops" }, '"tools" must be a JSON list'],
])("the pair %j is unusable", async (row, reason) => {
  await expect(dpo(row)).rejects.toThrow(reason);
});

const data = process.env.SHADERGRAD_TEST_DATA ?? "";

test.skipIf(!data).each(["preference", "sft"])(
  "every real file of %s data loads, but for empty answers",
  async (kind) => {
    const paths = readdirSync(join(data, kind), { recursive: true }).map((name) => join(data, kind, String(name)));
    expect(paths).not.toEqual([]);
    for (const path of paths.filter((path) => statSync(path).isFile())) {
      const source = await new FileStore().open(path);
      const records = await collect(readRecords(source, expect.unreachable));
      const flawed = records.filter(({ value: { chosen, rejected } }) => chosen === "" || rejected === "").length;
      const load = kind === "sft" ? loadSequences : loadPairs;
      const { rows, skipped, truncated } = await load([source], { tokenizer, seqLen: 1e6 });
      expect.soft([rows.length, skipped.count, truncated], path).toEqual([records.length - flawed, flawed, 0]);
    }
  },
);
