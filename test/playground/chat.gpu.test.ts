// The worker's side of the chat: each model is prompted as it was trained, beside the one that it started from.

import { afterEach, expect, test } from "vitest";
import { type Speaker, samplesToRate, setUpChat, write } from "../../playground/src/chat/jobs.ts";
import { exampleFor } from "../../playground/src/inside/example.ts";
import { compareSamples, samplesToPick } from "../../playground/src/preferences/jobs.ts";
import { scoreOf } from "../../playground/src/preferences/scores.ts";
import { readSamples } from "../../playground/src/runs/annotations.ts";
import { TOYS } from "../../playground/src/toys/toys.ts";
import { train } from "../../playground/src/train/jobs.ts";
import { KTO_DEMO } from "../../playground/src/train/stages.ts";
import { freeModels } from "../../playground/src/worker/models.ts";
import type { Context } from "../../src/browser/internal.ts";
import { keyOf } from "../../src/io/memory-store.ts";
import { readText } from "../../src/io/text.ts";
import { runOn } from "../runs/fixtures.ts";
import { hostWithStarter, STARTER } from "./starter-host.ts";

const ANSWERS: Record<string, string> = { "Sky?": "Blue.", "Grass?": "Green.", "Snow?": "White.", "Coal?": "Black." };
const SFT = { ...TOYS.reviews.settings, task: "sft", model: STARTER, batchSize: 4, out: "runs/sft" } as const;
const FINAL = "runs/sft/final";

afterEach(() => freeModels());

async function workerContext(): Promise<Context> {
  const host = await hostWithStarter();
  return { host: { ...host, absolute: keyOf }, signal: new AbortController().signal } as Context;
}

async function answerOf(context: Context, speaker: Speaker, prompt: string, options = {}) {
  const answer = { text: "", ended: false };
  for await (const piece of write(context, speaker, prompt, { seed: 1, ...options }))
    Object.assign(answer, typeof piece === "string" ? { text: answer.text + piece } : piece);
  return answer;
}

test("a model that learned questions and answers is asked its questions through its template, everywhere", async () => {
  const context = await workerContext();
  const { store } = context.host;
  await store.write("qa.csv", ["question,answer", ...Object.entries(ANSWERS)].join("\n"));
  const job = { ...SFT, trainData: "qa.csv", systemPrompt: "Hue.", maxSteps: 100, saveEvery: 90, sampleEvery: 100 };
  const run = await runOn(context.host, job);
  const prompt = "System:\nHue.\nUser:\nSky?\nAssistant:\n";
  expect(run.all("sample")).toMatchObject([{ prompt, text: "Blue." }]);
  expect((await exampleFor(context, FINAL)).prompts).toEqual([prompt]);

  // Release 0.1 wrote only the stop ids.
  const old = "runs/sft/checkpoint-0000100";
  await store.write(`${old}/generation_config.json`, '{"eos_token_id": 255}');
  for (const model of [FINAL, "runs/sft/checkpoint-0000090", old]) {
    const training = { chat: true, systemPrompt: "Hue.", prompts: Object.keys(ANSWERS), isSingleTurn: true };
    expect(await setUpChat(context, model, STARTER, [])).toMatchObject(training);
    expect(await answerOf(context, { model }, "Grass?")).toEqual({ text: "Green.", ended: true });
    const samples = await samplesToPick(context, model, { seed: 0, round: 0 });
    expect(samples.filter(({ prompt, text }) => text === ANSWERS[prompt]).length).toBeGreaterThan(24);
  }
  const { tuned } = await compareSamples(context, [STARTER, FINAL], { seed: 0, round: 0 });
  expect(tuned.texts.filter((text) => Object.values(ANSWERS).includes(text)).length).toBeGreaterThan(24);
  expect(await answerOf(context, { model: FINAL }, "Grass?", { maxNewTokens: 3 })).toEqual({
    text: "Gre",
    ended: false,
  });
});

test("a plain run of release 0.1 stays plain, though its model has a chat template", async () => {
  const context = await workerContext();
  const { store } = context.host;
  await store.write(`${STARTER}/chat_template.jinja`, "{% for m in messages %}{{ m.content }}{% endfor %}");
  await store.write("rows.csv", "prompt,completion\na,b\n");
  await runOn(context.host, { ...SFT, trainData: "rows.csv", maxSteps: 1 });
  await store.write(`${FINAL}/generation_config.json`, '{"eos_token_id": 255}');
  const isChat = async (model: string) => (await setUpChat(context, model, undefined, []))?.chat;
  expect([await isChat(STARTER), await isChat(FINAL)]).toEqual([true, false]);
});

test("the second speaker is the model before the run, if it has weights and needs no other site", async () => {
  const context = await workerContext();
  const job = { ...SFT, trainData: [{ prompt: "The film was", completion: " zzz" }], maxSteps: 10, lr: 0.05 };
  await runOn(context.host, { ...job, loraR: 4 });
  const speakersOf = async (model: string, start: string) =>
    (await setUpChat(context, model, start, []))?.speakers ?? [];
  const [tuned, before] = await speakersOf(FINAL, STARTER);
  const say = (speaker: Speaker) => answerOf(context, speaker, "The film was", { maxNewTokens: 12 });
  expect(await say(before)).toEqual(await say({ model: STARTER }));
  expect(await say(tuned)).not.toEqual(await say(before));

  await runOn(context.host, { ...job, model: FINAL, maxSteps: 1, out: "runs/more" });
  expect(await speakersOf("runs/more/final", FINAL)).toEqual([{ model: "runs/more/final" }, { model: FINAL }]);
  for (const start of ["nano", "runs/deleted/final", "someone/model"])
    expect(await speakersOf(FINAL, start)).toEqual([tuned]);

  const path = `${FINAL}/adapter_config.json`;
  const config = JSON.parse(await readText(await context.host.store.open(path)));
  await context.host.store.write(path, JSON.stringify({ ...config, base_model_name_or_path: "someone/model" }));
  expect(await setUpChat(context, FINAL, undefined, [])).toBeUndefined();
});

test("twelve thumbs make the starter's fresh reviews kinder, and they stay reviews", async () => {
  const context = await workerContext();
  // The word list also rates "jokes" as good.
  const isKind = (text: string): boolean => scoreOf({ name: "sentiment", letter: "e" }, text.replace("jokes", "")) > 0;
  const { samples } = await samplesToRate(context, STARTER, 0, 0);
  const trainData = samples.slice(0, 12).map(({ prompt, text }) => ({ prompt, completion: text, label: isKind(text) }));
  await runOn(context.host, { ...KTO_DEMO, task: "kto", model: STARTER, trainData, out: "runs/kto" });

  const { reference, tuned } = await compareSamples(context, [STARTER, "runs/kto"], { seed: 0, round: 0 });
  expect(tuned.texts.filter(isKind).length).toBeGreaterThan(reference.texts.filter(isKind).length + 7);
  const words = new Set(TOYS.reviews.rows(0).flatMap(({ completion }) => completion.split(/\b/)));
  const sound = tuned.texts.filter((text) => text.endsWith(".") && text.split(/\b/).every((word) => words.has(word)));
  expect(sound.length / tuned.texts.length).toBeGreaterThan(0.9);
});

test.each([
  [true, "Sky?\n"],
  [false, "Sky?"],
])("a stored sample's answer has a line of its own only in a chat (chat: %s)", async (chat, prompt) => {
  const context = await workerContext();
  const { store } = context.host;
  await store.write("qa.csv", ["prompt,completion", ...Object.entries(ANSWERS)].join("\n"));
  const job = { ...SFT, trainData: "qa.csv", chat, maxSteps: 1, sampleEvery: 1, samplePrompt: "Sky?", sampleTokens: 2 };
  for await (const _ of train(context, job, {}));
  expect(await readSamples(store, SFT.out, 1)).toMatchObject([{ prompt }]);
});
