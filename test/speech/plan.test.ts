// What is settled about a speech run before it needs a GPU.

import { expect, test } from "vitest";
import { planningDevice } from "../../src/gpu/device.ts";
import { Ranks } from "../../src/gpu/distributed/ranks.ts";
import { bytesSource } from "../../src/io/store.ts";
import { learningRate } from "../../src/optim/schedules.ts";
import { resolveConfig } from "../../src/runs/config/config.ts";
import { planOn, rowOn } from "../../src/runs/plan.ts";
import { openAudio, writeWav } from "../../src/speech/audio/audio.ts";
import { segmentsOf } from "../../src/speech/audio/pauses.ts";
import { parakeetConfigFiles } from "../../src/speech/model/parakeet-config.ts";
import { speechPreset } from "../../src/speech/model/presets.ts";
import { Recognizer } from "../../src/speech/model/recognizer.ts";
import { speechWeights } from "../../src/speech/model/weight-names.ts";
import { openSpeech } from "../../src/speech/open.ts";
import { trainVocabulary } from "../../src/speech/tokenizer/vocabulary.ts";
import { DataLoader } from "../../src/trainers/data-loader.ts";
import { traceForward } from "../../src/trainers/model.ts";
import { tone } from "../support/audio.ts";
import { manifestOf, SPOKEN, spokenHost } from "./fixture.ts";

test("a clip that is too short for its labels is skipped, counted and named", async () => {
  const host = await spokenHost(["ab", "ab", "ab"]);
  // 0.64 s are 8 frames. Each word is one piece, and CTC needs a blank between two that are the same.
  await host.store.write("manifest.jsonl", manifestOf(["a b a b a b a b", "a a a a b", "a a a a a"]));
  const plan = await planOn(host, SPOKEN);
  expect(plan).toMatchObject({ rows: 2, skippedRows: 1, tokens: 128, scoredTokens: 13 });
  expect(plan.notes.join("\n")).toMatch(/manifest.jsonl, line 3: too short .* needs 9 frames where the clip gives 8/);
});

test("durations limit the clips, and leaving none is an error", async () => {
  const host = await spokenHost(["a", "abc", "abcdef"]);
  expect(await planOn(host, { ...SPOKEN, minDuration: 0.5, maxDuration: 1 })).toMatchObject({
    rows: 1,
    skippedRows: 2,
  });
  await expect(planOn(host, { ...SPOKEN, minDuration: 5 })).rejects.toThrow(/No clip is left for training.*line 1/s);
});

test("validation keeps the clips that are too long for training", async () => {
  const host = await spokenHost(["a", "abcdef"]);
  await host.store.write("held.jsonl", manifestOf(["a", "abcdef"]));
  const settings = resolveConfig({
    task: "asr",
    trainData: ["manifest.jsonl"],
    valData: ["held.jsonl"],
    maxDuration: 1,
  });
  const { train, validation } = await openSpeech(host, settings, {});
  expect([train.length, validation?.length]).toEqual([1, 2]);
});

test("the config's dropout applies in each of its places, unless the run has a rate of its own", async () => {
  const host = await spokenHost();
  const dropout = {
    residual: 0.1,
    input: 0.2,
    positions: 0.3,
    activation: 0.4,
    attention: 0.5,
    predictor: 0.6,
    joint: 0.7,
  };
  const files = parakeetConfigFiles({ ...speechPreset("conformer-tiny"), dropout }, "float32");
  await host.store.write("config.json", files["config.json"]);
  async function ratesOf(options: object, earlier?: object): Promise<number[]> {
    const settings = resolveConfig({ task: "asr", trainData: ["manifest.jsonl"], model: "config.json", ...options });
    const { makeModel, task, train } = await openSpeech(host, settings, { earlier });
    const { nodes } = traceForward(makeModel(planningDevice()), task, train);
    return [...new Set(nodes.flatMap(({ kernel }) => (kernel.name === "dropout" ? kernel.settings.rate : [])))].sort();
  }
  expect(await ratesOf({})).toEqual(Object.values(dropout));
  expect(await ratesOf({ dropout: 0.25 })).toEqual([0.25]);
  expect(await ratesOf({}, { config: { dropout: 0 } })).toEqual([]);
});

test("a micro-batch of very long clips is refused before its graph is built", async () => {
  const host = await spokenHost();
  await host.store.write("clips/0.wav", writeWav(new Float32Array(200 * 16_000), 16_000));
  await host.store.write("manifest.jsonl", manifestOf(["a b ".repeat(500)]).repeat(16));
  await expect(planOn(host, { ...SPOKEN, maxDuration: 200 })).rejects.toThrow("16 x 200 s with 1000 tokens is too");
});

test("--show-row gives the pieces", async () => {
  expect(await rowOn(await spokenHost(), SPOKEN, 6)).toContain("«▁în ▁zi»");
});

test.each([
  [{ loraR: 4 }, "`loraR` is for pretrain, sft, dpo, kto and grpo, not asr."],
  [{ seqLen: 64 }, "`seqLen` is for"],
  [{ task: "pretrain", ctcWeight: 0.5 }, "`ctcWeight` is for asr, not pretrain."],
  [{ noamDModel: 512 }, "`noamDModel` needs `schedule: noam`."],
  [{ minDuration: 30 }, "`minDuration` is above `maxDuration`."],
  [{ model: "tiny" }, "tiny is a language model"],
  [{ bestMetric: "wer" }, "eval_wer, eval_cer, eval_wer_ctc, eval_cer_ctc"],
  [{ tokenizer: "x", vocabSize: 30 }, "not both"],
])("%j is refused", async (options, message) => {
  await expect(planOn(await spokenHost(), { ...SPOKEN, ...options })).rejects.toThrow(message);
});

test("noam's real peak is told, and a warm-up that outlasts the run", async () => {
  const noam = { schedule: "noam", noamDModel: 512, lr: 2e-3, warmupSteps: 2500, maxSteps: 100 } as const;
  const notes = (await planOn(await spokenHost(), { ...SPOKEN, ...noam })).notes.join("\n");
  expect(notes).toContain("The rate peaks at 1.77e-6.");
  expect(notes).toContain("outlasts the run");
});

test("without `lr`, noam peaks where the other schedules do", async () => {
  const settings = resolveConfig({ task: "asr", trainData: ["manifest.jsonl"], schedule: "noam", maxSteps: 500 });
  const { schedule } = await openSpeech(await spokenHost(), settings, {});
  expect(learningRate(schedule, schedule.warmupSteps)).toBeCloseTo(2e-3, 9);
});

test("the 110M preset has 114.6 million parameters with its 1,024 pieces", () => {
  const weights = speechWeights(new Recognizer(planningDevice(), speechPreset("conformer-110m")));
  expect(weights.reduce((sum, { pieces }) => sum + pieces[0].size, 0) / 1e6).toBeCloseTo(114.6, 1);
});

test("an epoch takes each clip once, in steps of about one length and in no order of length", () => {
  const lengths = Array.from({ length: 1003 }, (_, i) => (i * 7919) % 1000);
  const options = { seed: 1, shuffle: true, globalBatchSize: 8, batchSize: 8 };
  const loader = new DataLoader({ length: 1003, lengths }, options, new Ranks());
  const epoch = (first: number) => Array.from({ length: 126 }, (_, step) => loader.indices(first + step));
  const steps = epoch(0);
  expect(steps.flat().sort((a, b) => a - b)).toEqual([...lengths.keys()]);
  expect(epoch(126)).not.toEqual(steps);
  const longest = steps.map((rows) => Math.max(...rows.map((row) => lengths[row])));
  // Rows drawn at random would be padded to 1.78 times their length.
  expect((8 * longest.reduce((a, b) => a + b)) / lengths.reduce((a, b) => a + b)).toBeLessThan(1.1);
  expect(longest.filter((length, step) => length < longest[step - 1]).length).toBeGreaterThan(40);
});

test("a long recording is cut in its pauses, and nothing of it is lost", async () => {
  const sound = tone(440, 100, 8000);
  for (const second of [33, 70]) sound.fill(0, second * 8000, (second + 0.3) * 8000);
  const lengths = [];
  for await (const piece of segmentsOf(await openAudio(bytesSource("long.wav", writeWav(sound, 8000))), 16_000))
    lengths.push(piece.length / 16_000);
  expect(lengths.map(Math.round)).toEqual([33, 37, 30]);
  expect(lengths.reduce((a, b) => a + b)).toBeCloseTo(100, 9);
});

test.each(["NFC", "NFD"])(
  "accents give the same tokens in both Unicode forms, with a vocabulary in %s",
  async (form) => {
    const [composed, decomposed] = ["șase", "șase".normalize("NFD")];
    const host = await spokenHost([decomposed, composed]);
    await host.store.write(
      "tokenizer.model",
      (await (await trainVocabulary([decomposed], 16)).nemoFiles())["tokenizer.model"],
    );
    const tokenizer = form === "NFD" ? "tokenizer.model" : undefined;
    const settings = resolveConfig({ task: "asr", trainData: ["manifest.jsonl"], tokenizer });
    const { train } = await openSpeech(host, settings, {});
    const [first, second] = [await train.read(0), await train.read(1)];
    expect([first.text, second.text]).toEqual([composed.normalize(form), composed.normalize(form)]);
    expect(first.ids).toEqual(second.ids);
    expect(first.ids).toHaveLength(1);

    // A resumed run learns from the fingerprint that its targets have changed, so it must be that of the targets.
    await host.store.write("manifest.jsonl", manifestOf([first.text, second.text]));
    expect((await openSpeech(host, settings, {})).train.fingerprint).toBe(train.fingerprint);
  },
);
