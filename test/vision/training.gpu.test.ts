// Images through SFT and DPO: learning, the frozen tower, resuming, and several ranks.

import { beforeAll, describe, expect, test } from "vitest";
import { isOfTower } from "../../src/hf/weight-names.ts";
import type { Host } from "../../src/host.ts";
import { loadModelOn } from "../../src/inference/language-model.ts";
import { openSafetensors } from "../../src/io/safetensors.ts";
import { planOn } from "../../src/runs/plan.ts";
import { bytesOf, largestGap, memoryHost, runOn } from "../runs/fixtures.ts";
import { runOnRanks } from "../runs/in-one-process.ts";
import { captionedFiles, captionedImage } from "../support/images.ts";
import { from } from "../support/tiers.ts";

const SFT = { task: "sft", model: "vision-tiny", trainData: "pictures", out: "run", logEvery: 1, tune: "off" } as const;
const lines = (rows: object[]): string => rows.map((row) => `${JSON.stringify(row)}\n`).join("");
const weightsIn = async ({ store }: Host, run: string, file = "model") =>
  openSafetensors(await store.open(`${run}/final/${file}.safetensors`));

const STEPS = from("full") ? 250 : 25;

describe(`vision-tiny after ${STEPS} steps on ten pictures`, () => {
  let host: Host;
  const tuned = { ...SFT, model: "run", lr: 1e-3, maxSteps: 3, batchSize: 2 };
  beforeAll(async () => {
    const files = [...captionedFiles(10)].map(([name, bytes]) => [`pictures/${name}`, bytes]);
    // Two pictures, one or none, so that the ranks' batches differ.
    const mixed = Array.from({ length: 70 }, (_, i) => ({
      images: [`pictures/${i % 10}.png`, `pictures/${(i + 3) % 10}.png`].slice(0, i % 3),
      question: `Which is ${i}?`,
      chosen: captionedImage(i % 10).caption,
      rejected: "No idea",
    }));
    host = await memoryHost({ ...Object.fromEntries(files), "mixed.jsonl": lines(mixed) });
    await runOn(host, { ...SFT, maxSteps: STEPS, logEvery: 50 });
  });

  test.runIf(from("full"))("has memorised them, and needs no prompt", async () => {
    const model = await loadModelOn(host, { model: "run" });
    for (let i = 0; i < 10; i++) {
      let text = "";
      for await (const piece of model.generate("", { images: [`pictures/${i}.png`], temperature: 0 })) text += piece;
      expect(text).toBe(captionedImage(i).caption);
    }
  });

  test.each([undefined, true])("fine-tuning changes its tower only on request: %s", async (trainVision) => {
    const { all } = await runOn(host, { ...tuned, trainVision, out: `tower-${trainVision}` });
    expect(all("note").some(({ message }) => message.includes("tower is frozen"))).toBe(!trainVision);
    const [before, after] = [await weightsIn(host, "run"), await weightsIn(host, `tower-${trainVision}`)];
    expect([...after.tensors.keys()]).toEqual([...before.tensors.keys()]);
    for (const name of before.tensors.keys()) {
      const isSame = largestGap(await before.readFloats(name), await after.readFloats(name)) === 0;
      expect(isSame, name).toBe(isOfTower(name) && !trainVision);
    }
  });

  test("resumes with its frozen tower to the bytes of an unbroken run", async () => {
    await runOn(host, { ...tuned, out: "whole" });
    await runOn(host, { ...tuned, out: "broken" }, 1);
    await expect(runOn(host, { resume: "broken", trainVision: true })).rejects.toThrow("`trainVision` was not set");
    await runOn(host, { resume: "broken" });
    const [a, b] = await Promise.all(
      ["whole", "broken"].map((run) => bytesOf(host.store, `${run}/final/model.safetensors`)),
    );
    expect(a.equals(b)).toBe(true);
  });

  test("refuses `trainVision` where it would do nothing", async () => {
    const plan = (options: object) => planOn(host, { ...tuned, trainVision: true, out: "none", ...options });
    await expect(plan({ trainData: [{ prompt: "a", completion: "b" }] })).rejects.toThrow("this data has no images");
    await runOn(host, { ...tuned, loraR: 2, maxSteps: 1, out: "adapted" });
    await expect(plan({ model: "adapted" })).rejects.toThrow("The adapter has no matrices for a vision tower");
  });

  test("DPO starts at ln 2, and learns from pairs with pictures", async () => {
    const options = {
      task: "dpo",
      trainData: "mixed.jsonl",
      loraR: 4,
      maxSteps: 10,
      batchSize: 3,
      out: "dpo",
    } as const;
    const losses = (await runOn(host, { ...tuned, ...options })).column("loss");
    expect(losses[0]).toBeCloseTo(Math.LN2, 5);
    expect(losses[9]).toBeLessThan(0.65);
  });

  test.runIf(from("full")).each([{ task: "kto" }, { task: "dpo", lossType: "orpo" }] as const)(
    "%j learns from them too",
    async (method) => {
      const options = { ...method, trainData: "mixed.jsonl", loraR: 4, maxSteps: 4, batchSize: 3, gradAccum: 4 };
      const losses = (await runOn(host, { ...tuned, ...options, out: `${method.task}-2` })).column("loss");
      expect(losses[3]).toBeLessThan(losses[0]);
    },
  );

  test.each([2, 3])(
    "a tower that is trained at ZeRO %i follows one rank, where some batches have no picture",
    async (zero) => {
      const options = { ...tuned, trainData: "mixed.jsonl", trainVision: true, batchSize: 1, shuffle: false };
      const one = await runOn(host, { ...options, gradAccum: 3, out: `one-${zero}` });
      const three = await runOnRanks(host, 3, { ...options, zero, out: `three-${zero}` });
      for (const name of ["loss", "grad_norm"])
        expect(largestGap(one.column(name), three.column(name))).toBeLessThan(1e-4);
    },
  );

  // Over a thousand micro-batches, each of which gathers every weight.
  test.runIf(from("full"))("the whole recipe on four ranks follows one", async () => {
    const recipe = {
      ...{ ...tuned, trainData: "mixed.jsonl", valSplit: 0.08, loraR: 64, loraInit: "gaussian" },
      ...{ precision: "bf16", gradCheckpoint: true, schedule: "cosine_with_restarts", warmupRatio: 0.1 },
      ...{ batchSize: 1, maxSteps: 33, evalEvery: 32, loadBest: true },
    } as const;
    const one = await runOn(host, { ...recipe, batchSize: 8, gradAccum: 4, out: "recipe-1" });
    const four = await runOnRanks(host, 4, { ...recipe, gradAccum: 8, zero: 3, out: "recipe-4" });
    const losses = one.column("loss");
    expect(losses[32]).toBeLessThan(losses[0] / 2);
    const evaluations = [one, four].map((run) => run.all("eval").map(({ metrics }) => metrics.eval_loss));
    const gaps = [largestGap(losses, four.column("loss")), largestGap(...evaluations)];
    console.log("The largest gaps in the recipe's loss and evaluation:", gaps, losses[0], losses[32]);
    // A sum in another order can round to the next bf16, whose steps are 0.4% apart.
    expect(Math.max(...gaps)).toBeLessThan(0.004 * losses[0]);
    expect(four.all("eval").map(({ step }) => step)).toEqual([32, 33]);
    expect(four.end.metrics?.eval_loss).toBe(Math.min(...evaluations[1]));
    expect((await weightsIn(host, "recipe-4", "adapter_model")).tensors.size).toBe(2 * 7 * 2);
  });
});
