// A trained model is prompted and evaluated in the form that its run used.

import { expect, test } from "vitest";
import { type LanguageModel, loadModelOn } from "../../src/inference/index.ts";
import { BASE, memoryHost, runOn } from "../runs/fixtures.ts";

const ROWS = [{ prompt: "Hi", completion: "Yo" }];
const SFT = { ...BASE, task: "sft", trainData: ROWS, seqLen: 96, maxSteps: 1, lr: 0.3 } as const;
const USER = { role: "user", content: "Hi" };

async function textOf(model: LanguageModel, ...[prompt, options]: Parameters<LanguageModel["generate"]>) {
  let text = "";
  for await (const piece of model.generate(prompt, { seed: 1, maxNewTokens: 12, ...options })) text += piece;
  return text;
}

test("a chat run prompts with its template and its system prompt, unless told otherwise", async () => {
  const host = await memoryHost();
  const run = await runOn(host, {
    ...SFT,
    chat: true,
    systemPrompt: "Be brief.",
    sampleEvery: 1,
    samplePrompt: "Hi",
    sampleTokens: 12,
    seed: 1,
  });
  const model = await loadModelOn(host, { model: "run" });
  const text = await textOf(model, [{ role: "system", content: "Be brief." }, USER]);
  expect([await textOf(model, "Hi"), await textOf(model, [USER]), run.all("sample")[0].text]).toEqual([
    text,
    text,
    text,
  ]);
  expect(await textOf(model, "Hi", { chat: false })).not.toBe(text);
  expect(await textOf(model, "Hi", { systemPrompt: "" })).not.toBe(text);
  await expect(textOf(model, [USER], { chat: false })).rejects.toThrow("Leave out `chat: false`");
  await expect(model.generate("Hi", 5 as never).next()).rejects.toThrow("options as an object");

  const lossOf = async (options = {}) => (await model.evaluate({ task: "sft", valData: ROWS, ...options })).eval_loss;
  expect(await lossOf()).toBe(await lossOf({ chat: true, systemPrompt: "Be brief." }));
  expect(await lossOf()).not.toBe(await lossOf({ chat: false }));
});

test("a plain run stays plain, and evaluation reports the rows that it skips or truncates", async () => {
  const host = await memoryHost();
  await runOn(host, SFT);
  const notes: string[] = [];
  const model = await loadModelOn(host, { model: "run", onNote: (note) => notes.push(note) });
  expect(await textOf(model, "Hi")).toBe(await textOf(model, "Hi", { chat: false }));
  expect(await textOf(model, "Hi", { chat: true })).toBe(await textOf(model, [USER]));

  const valData = [...ROWS, ...ROWS, { prompt: "Hi", completion: "o".repeat(30) }, { prompt: "No answer" }];
  const metrics = await model.evaluate({ task: "sft", valData, seqLen: 16 });
  expect(metrics).toMatchObject({ eval_skipped_rows: 1, eval_truncated_rows: 1 });
  expect(notes.join("\n")).toMatch(/Skipped 1 .*line 4/s);
  expect(notes.join("\n")).toMatch(/truncated/);
});
