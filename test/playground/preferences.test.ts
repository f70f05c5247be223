import { expect, test } from "vitest";
import { pairUp } from "../../playground/src/preferences/pairing.ts";
import { segmentsOf } from "../../playground/src/preferences/rewards.ts";
import { scoreOf } from "../../playground/src/preferences/scores.ts";
import { installStarter, STARTER } from "../../playground/src/preferences/starter.ts";
import { byteTokenizer, continuationDecoder } from "../../src/data/tokenizers/tokenizer.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import { serveStarter } from "./starter-host.ts";

test.each([
  ["sentiment", "Superb, but a DULL constructor.", 5 - 2],
  ["letter", "Été😀", -50],
  ["letter", "", -0],
  ["brevity", "né😀", -3],
] as const)("%s gives %j the score %d", (name, text, score) => {
  expect(scoreOf({ name, letter: "é" }, text)).toBe(score);
});

test("a pair shares its prompt, and is never a tie or empty", () => {
  const samples = Object.entries({ a: ["1234", "1", "", "123", "12"], b: ["xx", "yy"], c: ["alone"] }).flatMap(
    ([prompt, texts]) => texts.map((text) => ({ prompt, text, chat: false })),
  );
  const pairs = pairUp(samples, { name: "brevity", letter: "e" });
  expect(pairs.map(({ prompt, chosen, rejected }) => [prompt, chosen, rejected])).toEqual([
    ["a", "1", "123"],
    ["a", "12", "1234"],
  ]);
});

test("an answer that was cut off is never chosen over a whole one", () => {
  const answers = (short, long) => [
    { prompt: "a", text: "1", chat: false, ended: short },
    { prompt: "a", text: "12", chat: false, ended: long },
  ];
  const count = (...ended) => pairUp(answers(...ended), { name: "brevity", letter: "e" }).length;
  expect([count(false, true), count(true, false), count(false, false)]).toEqual([0, 1, 1]);
});

test("a character that spans tokens gets the sum of their rewards", () => {
  const tokenizer = byteTokenizer();
  const reader = continuationDecoder(tokenizer, [65]);
  const pieces = [...tokenizer.encode("a안é").map((id) => reader.push(id)), ""];
  expect(segmentsOf({ pieces, ended: true }, [1, 2, 4, 8, 16, 32, 64])).toEqual([
    { text: "a", logRatio: 1 },
    { text: "안", logRatio: 14 },
    { text: "é", logRatio: 48 },
    { text: "∎", logRatio: 64 },
  ]);
});

test("the starter is installed whole or not at all, by two tabs at once, and only once", async () => {
  const [store, fetch] = [new MemoryStore(), serveStarter()];
  fetch.mockResolvedValueOnce(new Response("", { status: 404 }));
  await expect(installStarter(store)).rejects.toThrow("could not be downloaded");
  expect(await store.list("models")).toEqual([]);

  await Promise.all([installStarter(store), installStarter(store)]);
  expect((await store.list("models")).map((name) => `models/${name}`)).toEqual([STARTER]);
  expect(await store.list(STARTER)).toContain("model.safetensors");
  fetch.mockClear();
  await installStarter(store);
  expect(fetch).not.toHaveBeenCalled();
});
