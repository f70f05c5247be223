// The rows of KTO: an answer, and whether it is a good one.

import { expect, test } from "vitest";
import { type ExampleOptions, loadExamples, loadPairs, loadSequences } from "../../src/data/datasets/examples.ts";
import { byteTokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import { bytesSource } from "../../src/io/store.ts";
import { assistant, spelled, system, user } from "./chat-fixtures.ts";

const tokenizer = byteTokenizer();
const csv = (...lines: string[]) => bytesSource("votes.csv", new TextEncoder().encode(lines.join("\n")));
const short = (ids: Uint32Array) => spelled(tokenizer, ids).replaceAll("<|endoftext|>", "$").replaceAll(":\n", ":");

async function load(source: object[] | ReturnType<typeof csv>, options: Partial<ExampleOptions> = {}) {
  const { rows, ...summary } = await loadExamples([source], { tokenizer, seqLen: 999, ...options }, "labelled");
  return { ...summary, rows: rows.map((row) => `${short(row.prompt)}«${short(row.completion)}» ${row.label}`) };
}

const [s, q, a, b] = [system("s"), user("q"), assistant("a"), assistant("b")];
const CHAT = "User:q\nAssistant:";

test.each<[string, object, string[]]>([
  ["plain", { prompt: "q", completion: "a", label: false }, ["q«a$» false"]],
  ["chat", { prompt: [s, q], completion: [a], label: true }, [`System:s\n${CHAT}«a$» true`]],
  [
    "messages, of which the last answer counts",
    { messages: [q, a, q, b], label: false },
    [`${CHAT}a$${CHAT}«b$» false`],
  ],
  [
    "Alpaca with history",
    { instruction: "q", output: "b", history: [["q", "a"]], kto_tag: false },
    [`${CHAT}a$${CHAT}«b$» false`],
  ],
  ["a pair", { prompt: "q", chosen: "xa", rejected: "xb" }, ["q«xa$» true", "q«xb$» false"]],
  ["a pair of chats", { chosen: [q, a], rejected: [q, b] }, [`${CHAT}«a$» true`, `${CHAT}«b$» false`]],
])("%s", async (_, row, expected) => {
  expect((await load([row])).rows).toEqual(expected);
});

test.each([
  ["TRUE", "false"],
  ["1", "0"],
  ["1.0", "0.0"],
  [" Yes", "No "],
  ["👍🏽", "👎"],
  ["thumbs_up", "Thumbs Down"],
  ["thumbs-up", "down"],
  ["WAHR", "FALSCH"],
])("labels may be %s and %s", async (good, bad) => {
  const expected = ["q«a$» true", "q«b$» false"];
  expect((await load(csv("prompt,completion,Label", `q,a,${good}`, `q,b,${bad}`))).rows).toEqual(expected);
  const renamed = csv("prompt,completion,Liked,label", `q,a,${good},false`, `q,b,${bad},7`);
  expect((await load(renamed, { columns: { label: "liked" } })).rows).toEqual(expected);
});

test.each(["4", "-1", "0.5", "maybe"])("a label of %s stops the run, since a 1 may then be bad", async (label) => {
  await expect(load(csv("prompt,completion,label", "q,a,1", `q,b,${label}`))).rejects.toThrow(
    `votes.csv, line 3: "label" is "${label}", and a label must be true or false`,
  );
});

test("a row with no label is skipped, and a file with none says how to name it", async () => {
  const { rows, skipped } = await load(csv("prompt,completion,label", "q,a,", "q,b,0"));
  expect(rows).toEqual(["q«b$» false"]);
  expect(skipped.examples).toEqual([expect.stringContaining('votes.csv, line 2: "label" is empty')]);
  await expect(load(csv("prompt,completion,vote", "q,a,1"))).rejects.toThrow(/"label" is missing.*label=liked/s);
});

test("each answer of a pair is truncated by itself", async () => {
  const row = { prompt: [q, a, q], chosen: "c", rejected: "r".repeat(30) };
  const { rows, truncated } = await load([row], { seqLen: 42 });
  expect(rows).toEqual([`${CHAT}a$${CHAT}«c$» true`, `${CHAT}«${"r".repeat(23)}» false`]);
  expect(truncated).toBe(1);
});

test("SFT and DPO point to kto when they are given labels", async () => {
  const options = { tokenizer, seqLen: 99 };
  const rows = [true, false, 0].map((label) => ({ prompt: "q", completion: "a", label }));
  const { skipped, notes } = await loadSequences([rows], options);
  expect(skipped.examples).toEqual([expect.stringMatching(/^Row 2: .*use kto/)]);
  expect(notes).toEqual([expect.stringContaining("use kto")]);
  await expect(loadPairs([rows], options)).rejects.toThrow(/Row 1: .*use kto/);
  await expect(loadSequences([rows], { ...options, columns: { label: "liked" } })).rejects.toThrow("Only kto");
});
