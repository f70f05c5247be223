// Speech through the one loop: learning, resuming, new vocabularies, precision and several ranks.

import { beforeAll, describe, expect, test } from "vitest";
import type { Host } from "../../src/host.ts";
import { openSafetensors } from "../../src/io/safetensors.ts";
import { checkpointSteps } from "../../src/runs/folder/checkpoints.ts";
import { planOn } from "../../src/runs/plan.ts";
import { NO_DROPOUT } from "../../src/speech/model/dropout.ts";
import { parakeetConfigFiles } from "../../src/speech/model/parakeet-config.ts";
import { speechPreset } from "../../src/speech/model/presets.ts";
import { loadSpeechModelOn } from "../../src/speech/speech-model.ts";
import { bytesOf, largestGap, metricsOf, runOn } from "../runs/fixtures.ts";
import { runOnRanks } from "../runs/in-one-process.ts";
import { TEN_TEXTS } from "../support/audio.ts";
import { from } from "../support/tiers.ts";
import { manifestOf, SPOKEN, spokenHost } from "./fixture.ts";

const weightsIn = async ({ store }: Host, run: string) =>
  openSafetensors(await store.open(`${run}/final/model.safetensors`));
const RUNNING = "encoder.layers.1.conv.norm.running_var";

describe.runIf(from("full"))("conformer-tiny after 300 steps on ten clips", () => {
  let [host, run] = [] as unknown as [Host, Awaited<ReturnType<typeof runOn>>];
  beforeAll(async () => {
    host = await spokenHost();
    await host.store.write("same.jsonl", manifestOf(TEN_TEXTS));
    run = await runOn(host, { ...SPOKEN, valData: "same.jsonl", maxSteps: 300, evalEvery: 50, logEvery: 50 });
  });

  test("has memorised them with each head, Romanian letters and all", async () => {
    expect(run.end.metrics).toMatchObject({ eval_wer: 0, eval_cer: 0, eval_wer_ctc: 0, eval_cer_ctc: 0 });
    const model = await loadSpeechModelOn(host, { model: "run" });
    for (const head of ["tdt", "ctc"] as const)
      expect(await Promise.all(TEN_TEXTS.map((_, i) => model.transcribe(`clips/${i}.wav`, { head })))).toEqual(
        TEN_TEXTS,
      );
  });

  test("keeps the best three by WER, besides the newest two", async () => {
    const best = run.all("eval").toSorted((a, b) => a.metrics.eval_wer - b.metrics.eval_wer);
    expect(await checkpointSteps(host.store, "run")).toEqual(
      expect.arrayContaining(best.slice(0, 3).map(({ step }) => step)),
    );
    expect(await checkpointSteps(host.store, "run")).not.toContain(50);
  });

  test("counts errors over all words, not as a mean of clips", async () => {
    await host.store.write("wrong.jsonl", manifestOf(["da", "nu da una", "una"]));
    const model = await loadSpeechModelOn(host, { model: "run" });
    const metrics = await model.evaluate({ valData: "wrong.jsonl", batchSize: 2 });
    expect(metrics).toMatchObject({ eval_wer: 2 / 5, eval_wer_ctc: 2 / 5, eval_cer: 7 / 14, eval_clips: 3 });
  });

  test("counts no error for what the tokenizer folds away", async () => {
    await host.store.write("spaced.jsonl", manifestOf([" da  ", "nu\t"]));
    const metrics = await (await loadSpeechModelOn(host, { model: "run" })).evaluate({ valData: "spaced.jsonl" });
    expect(metrics).toMatchObject({ eval_cer: 0, eval_cer_ctc: 0, eval_clips: 2 });
  });

  test("names the letters that its tokenizer lacks", async () => {
    await host.store.write("other.jsonl", manifestOf(["da", "kö"]));
    await expect(planOn(host, { ...SPOKEN, model: "run", trainData: "other.jsonl", out: "x" })).rejects.toThrow(
      /lacks these characters of the transcripts: k ö \("k" is in other.jsonl, line 2\)/,
    );
  });

  test("with a new vocabulary keeps its encoder, and both new heads learn", async () => {
    for (const name of ["new.jsonl", "new-again.jsonl"]) await host.store.write(name, manifestOf(["kö"]));
    const data = { trainData: "new.jsonl", valData: "new-again.jsonl" };
    const options = { ...SPOKEN, ...data, model: "run", vocabSize: 4, specAugment: false };
    await runOn(host, { ...options, out: "still", lr: 0, maxSteps: 1 });
    const [before, after] = [await weightsIn(host, "run"), await weightsIn(host, "still")];
    const name = "encoder.layers.1.self_attn.v_proj.weight";
    expect(await after.readFloats(name)).toEqual(await before.readFloats(name));
    expect(after.tensors.get("joint.head.weight")?.shape).toEqual([10, 96]);
    expect(after.tensors.get("ctc_head.weight")?.shape).toEqual([5, 96, 1]);
    const { end } = await runOn(host, { ...options, out: "new", lr: 2e-3, maxSteps: 80 });
    expect(end.metrics).toMatchObject({ eval_wer: 0, eval_wer_ctc: 0 });
  });

  test.each([0, 3])("has the same error rates on three ranks at ZeRO %i", async (zero) => {
    await host.store.write("mixed.jsonl", manifestOf(TEN_TEXTS.with(2, "da da").with(8, "nu")));
    const options = { ...SPOKEN, model: "run", valData: "mixed.jsonl", lr: 0, maxSteps: 1, batchSize: 4, zero };
    const { end } = await runOnRanks(host, 3, { ...options, out: `ranks-${zero}` });
    const alone = await (await loadSpeechModelOn(host, { model: `ranks-${zero}` })).evaluate({
      valData: "mixed.jsonl",
    });
    expect(alone.eval_wer).toBeGreaterThan(0);
    for (const [name, value] of Object.entries(end.metrics)) expect(value, name).toBeCloseTo(alone[name], 4);
  });
});

const SHORT = { ...SPOKEN, batchSize: 4, maxSteps: 5, dropout: 0.1 };

test("a resumed run has the bytes of an unbroken one, and refuses other settings", async () => {
  const host = await spokenHost();
  await runOn(host, { ...SHORT, out: "whole" });
  await runOn(host, SHORT, 2);
  await expect(runOn(host, { ...SHORT, specAugment: false })).rejects.toThrow("`specAugment` was true");
  await runOn(host, { resume: "run" });
  const [ours, whole] = await Promise.all(
    ["run", "whole"].map((run) => bytesOf(host.store, `${run}/final/model.safetensors`)),
  );
  expect(ours.equals(whole)).toBe(true);
  expect(await metricsOf(host.store)).toEqual(await metricsOf(host.store, "whole"));
});

test("a run with its config's dropout resumes to the same losses, also when it computes blocks twice", async () => {
  const host = await spokenHost();
  const dropout = Object.fromEntries(Object.keys(NO_DROPOUT).map((place) => [place, 0.2]));
  const files = parakeetConfigFiles({ ...speechPreset("conformer-tiny"), dropout }, "float32");
  await host.store.write("config.json", files["config.json"]);
  const job = { ...SPOKEN, model: "config.json", batchSize: 3, maxSteps: 3 };
  const whole = (await runOn(host, { ...job, out: "whole" })).column("loss");
  const without = (await runOn(host, { ...job, dropout: 0, out: "without" }, 1)).column("loss");
  expect(without[0]).not.toBeCloseTo(whole[0], 2);
  await runOn(host, job, 1);
  await expect(runOn(host, { ...job, dropout: 0 })).rejects.toThrow("has the dropout of its model's config");
  const rest = (await runOn(host, { resume: "run", gradCheckpoint: true })).column("loss");
  expect(largestGap(rest, whole.slice(1))).toBeLessThan(1e-4);
});

test("computing blocks twice changes neither the losses nor the running statistics", async () => {
  const host = await spokenHost();
  const [plain, twice] = [
    await runOn(host, SHORT),
    await runOn(host, { ...SHORT, out: "twice", gradCheckpoint: true }),
  ];
  expect(largestGap(plain.column("loss"), twice.column("loss"))).toBeLessThan(1e-4);
  const [a, b] = [await weightsIn(host, "run"), await weightsIn(host, "twice")];
  expect(largestGap(await a.readFloats(RUNNING), await b.readFloats(RUNNING))).toBeLessThan(1e-5);
});

test.runIf(from("full"))("bf16 follows f32", async () => {
  const host = await spokenHost();
  const [wide, narrow] = [await runOn(host, SHORT), await runOn(host, { ...SHORT, out: "narrow", precision: "bf16" })];
  const ratios = narrow.column("loss").map((loss, step) => loss / wide.column("loss")[step]);
  expect(largestGap(ratios, Array(5).fill(1))).toSatisfy((gap) => gap > 0 && gap < 0.02);
});

// A micro-batch is the same rows whichever rank takes it, so only the running statistics may differ.
test.each([0, 2, 3])("two ranks at ZeRO %i follow one that accumulates, on clips of other lengths", async (zero) => {
  const host = await spokenHost();
  const one = await runOn(host, { ...SHORT, batchSize: 2, gradAccum: 2, out: "one" });
  const two = await runOnRanks(host, 2, { ...SHORT, batchSize: 2, zero });
  expect(largestGap(one.column("loss"), two.column("loss"))).toBeLessThan(1e-3);
});

test("running statistics are the mean over the ranks that have rows", async () => {
  const host = await spokenHost(["da", "pâine"]);
  const options = { ...SPOKEN, batchSize: 1, maxSteps: 1, shuffle: false, specAugment: false };
  const moved = async (run: string) => (await (await weightsIn(host, run)).readFloats(RUNNING)).map((v) => v - 0.9);
  await runOnRanks(host, 3, { ...options, out: "both" });
  await runOn(host, { ...options, out: "first" });
  await runOn(host, { ...options, out: "in turn", gradAccum: 2 });
  // In turn, the first clip's share has decayed once: 0.81 + 0.9 a + b.
  const [a, inTurn] = [await moved("first"), await moved("in turn")];
  const b = inTurn.map((value, i) => value + 0.09 - 0.9 * a[i]);
  expect(largestGap(a, b)).toBeGreaterThan(1e-3);
  expect(
    largestGap(
      await moved("both"),
      a.map((value, i) => (value + b[i]) / 2),
    ),
  ).toBeLessThan(1e-6);
});
