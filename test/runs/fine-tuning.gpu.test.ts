import { describe, expect, test } from "vitest";
import type { Host } from "../../src/host.ts";
import { loadModelOn } from "../../src/inference/language-model.ts";
import { openSafetensors } from "../../src/io/safetensors.ts";
import { readJson, readText } from "../../src/io/text.ts";
import type { TrainOptions } from "../../src/runs/config/config.ts";
import { exportOn } from "../../src/runs/export.ts";
import { trainOn } from "../../src/runs/train.ts";
import { decoderIn, logitsOf } from "../models/logits.ts";
import { BASE, bytesOf, largestGap, memoryHost, metricsOf, runOn, SPECK } from "./fixtures.ts";

const PAIRS = [
  { prompt: "One", chosen: " yes", rejected: " no, not at all" },
  { prompt: "A longer prompt than the others are:", chosen: " yes indeed", rejected: "n" },
  { prompt: "3", chosen: " yes", rejected: " no" },
  { prompt: "Four", chosen: " yes!", rejected: " never" },
  { prompt: "Five?", chosen: " y", rejected: " nope" },
];
const DPO: TrainOptions = { ...BASE, task: "dpo", model: "base", trainData: PAIRS, seqLen: 64, dropout: 0 };
const SFT: TrainOptions = {
  ...DPO,
  task: "sft",
  trainData: [
    { prompt: "a", completion: "b" },
    { prompt: "hello", completion: " wide world" },
  ],
};
const IDS = [104, 101, 108, 108, 111];

/** The training rows under another name, which a run then takes for validation. */
function copyOf(rows: object[]): File {
  return new File([rows.map((row) => JSON.stringify(row)).join("\n")], "same.jsonl");
}

/** A host with a briefly trained bf16 model in base/. */
async function withBase(): Promise<Host> {
  const host = await memoryHost({
    "speck.json": JSON.stringify({ ...SPECK, attention_dropout: 0.5, max_position_embeddings: 64 }),
  });
  await runOn(host, { ...BASE, maxSteps: 2, dropout: 0, exportDtype: "bf16", out: "pretrained" });
  await host.store.rename("pretrained/final", "base");
  return host;
}

async function answer(
  host: Host,
  model: string,
  prompt: string | { role: string; content: string }[],
): Promise<string> {
  let text = "";
  for await (const piece of (await loadModelOn(host, { model })).generate(prompt, { temperature: 0, maxNewTokens: 20 }))
    text += piece;
  return text;
}

describe("sft", () => {
  test("rows of 2 and 12 targets give one loss and gradient, together or apart", async () => {
    const host = await withBase();
    const together = await runOn(host, { ...SFT, maxSteps: 3, out: "together" });
    const apart = await runOn(host, { ...SFT, maxSteps: 3, batchSize: 1, gradAccum: 2, gradCheckpoint: true });
    expect(together.all("start")[0].plan.scoredTokens).toBe(14);
    for (const name of ["loss", "grad_norm"])
      expect(largestGap(together.column(name), apart.column(name))).toBeLessThan(1e-5);
  });

  test("a model that has learnt its rows gives the answer and stops, in plain text and in chat", async () => {
    const host = await withBase();
    const learning = { maxSteps: 120, lr: 2e-2, logEvery: 0 };
    await runOn(host, { ...SFT, ...learning });
    expect([await answer(host, "run", "a"), await answer(host, "run", "hello")]).toEqual(["b", " wide world"]);
    expect(await host.store.list("run/final")).not.toContain("chat_template.jinja");

    await runOn(host, { ...SFT, ...learning, trainData: [{ question: "Hi", answer: "Ho" }], out: "chat" });
    expect(await answer(host, "chat", [{ role: "user", content: "Hi" }])).toBe("Ho");
    expect(await readText(await host.store.open("chat/final/chat_template.jinja"))).toContain("messages");
  });
});

describe("dpo", () => {
  test.each([
    [{}, Math.LN2],
    [{ gradAccum: 2, labelSmoothing: 0.1 }, Math.LN2],
    [{ loraR: 2, loraDropout: 0.5, lossType: "sigmoid_norm" }, Math.LN2],
    [{ lossType: "robust", labelSmoothing: 0.2 }, Math.LN2],
    [{ lossType: "hinge" }, 1],
    [{ lossType: "ipo" }, 25],
  ] as const)("%j starts at %d with no reward, and learns the preference", async (change, first) => {
    const { all, end } = await runOn(await withBase(), { ...DPO, valData: copyOf(PAIRS), maxSteps: 12, ...change });
    const { metrics } = all("step")[0];
    expect(metrics.loss).toBeCloseTo(first, 5);
    expect(metrics).toMatchObject({ "rewards/chosen": 0, "rewards/rejected": 0, "rewards/accuracies": 0 });
    expect(metrics.grad_norm).toBeGreaterThan(0);
    expect(end.metrics?.["eval_rewards/margins"]).toBeGreaterThan(0);
    expect(end.metrics?.eval_loss).toBeLessThan(first);
  });

  test("each loss follows its formula", async () => {
    const surprise = (x: number) => Math.log1p(Math.exp(-x));
    for (const [change, formula] of [
      [{ labelSmoothing: 0.1 }, (margin: number) => 0.9 * surprise(margin) + 0.1 * surprise(-margin)],
      [
        { lossType: "robust", labelSmoothing: 0.1 },
        (margin: number) => (0.9 * surprise(margin) - 0.1 * surprise(-margin)) / 0.8,
      ],
    ] as const) {
      const { column } = await runOn(await withBase(), { ...DPO, trainData: [PAIRS[0]], maxSteps: 4, ...change });
      expect(column("rewards/margins")[3]).toBeGreaterThan(0.1);
      expect(largestGap(column("loss"), column("rewards/margins").map(formula))).toBeLessThan(1e-5);
    }
  });

  test.each(["full", "adapter"])(
    "the reference stays the %s model that the run began with, across stops",
    async (kind) => {
      const [unbroken, host] = [await withBase(), await withBase()];
      for (const each of [unbroken, host]) await runOn(each, { ...SFT, loraR: 2, maxSteps: 4, out: "sft" });
      const job = {
        ...DPO,
        maxSteps: 7,
        schedule: "constant",
        valData: copyOf(PAIRS),
        ...(kind === "adapter" && { adapter: "sft" }),
      } as const;
      const { column } = await runOn(unbroken, job);
      expect(column("loss")[0]).toBeCloseTo(Math.LN2, 6);

      // The first run scores only its two pairs, and the second is left while it scores the others.
      await runOn(host, { ...job, maxSteps: 1 });
      const scored = await (await openSafetensors(await host.store.open("run/reference.safetensors"))).readFloats(
        "train",
      );
      expect(scored.filter(Number.isFinite)).toHaveLength(4);
      for await (const event of trainOn(host, job)) if (event.type === "preparing") break;
      await runOn(host, job, 3);
      await runOn(host, job);
      const file = `run/final/${kind === "adapter" ? "adapter_" : ""}model.safetensors`;
      expect((await bytesOf(host.store, file)).equals(await bytesOf(unbroken.store, file))).toBe(true);
      expect((await metricsOf(host.store)).at(-1)).toEqual((await metricsOf(unbroken.store)).at(-1));
      await expect(runOn(host, { ...job, beta: 0.2 })).rejects.toThrow("`beta` was 0.1");
    },
  );

  test("the export keeps the config's dropout", async () => {
    const host = await withBase();
    await runOn(host, { ...DPO, maxSteps: 1 });
    expect(await readJson(await host.store.open("run/final/config.json"))).toMatchObject({ attention_dropout: 0.5 });
  });
});

describe("LoRA", () => {
  test("the base stays in 16 bits, and the adapter, its run and its merge all give the same logits", async () => {
    const host = await withBase();
    const { all } = await runOn(host, { ...SFT, loraR: 3, loraTargets: ["v_proj", "down_proj"], maxSteps: 5 });
    expect(all("start")[0].plan.trainableParameters).toBe(2 * 3 * (16 + 8 + 24 + 16));
    const tuned = await decoderIn(host.store, "base", "run/final");
    expect([tuned.blocks[0].mixer.qkv.weight.dtype, tuned.embedding.shards[0].region.size]).toEqual([
      "bf16",
      (256 * 16) / 2,
    ]);
    const logits = await logitsOf(tuned, IDS);
    expect(largestGap(logits, await logitsOf(await decoderIn(host.store, "base"), IDS))).toBeGreaterThan(0.01);
    expect(await logitsOf(await decoderIn(host.store, "run"), IDS)).toEqual(logits);

    await exportOn(host, { model: "run", out: "merged" });
    expect(largestGap(logits, await logitsOf(await decoderIn(host.store, "merged"), IDS))).toBeLessThan(1e-5);
    await expect(exportOn(host, { model: "run", out: "base" })).rejects.toThrow("already exists");
  });

  test("dropout changes training, and repeats when blocks are computed again", async () => {
    const host = await withBase();
    const losses = async (out: string, change: object) =>
      (await runOn(host, { ...SFT, loraR: 2, maxSteps: 4, out, ...change })).column("loss");
    const dropped = await losses("a", { loraDropout: 0.5 });
    expect(largestGap(dropped, await losses("b", { loraDropout: 0.5, gradCheckpoint: true }))).toBeLessThan(1e-6);
    expect(largestGap(dropped, await losses("c", {}))).toBeGreaterThan(1e-4);
  });

  test.each([
    ["default", 16 ** -0.5 / Math.sqrt(3)],
    ["gaussian", 1 / 32],
  ] as const)(
    "the %s start has PEFT's spread, and fresh base weights are kept with the run",
    async (loraInit, deviation) => {
      const host = await memoryHost();
      await runOn(host, { ...SFT, model: "speck.json", loraR: 32, loraInit, maxSteps: 1, lr: 0 });
      const file = await openSafetensors(await host.store.open("run/final/adapter_model.safetensors"));
      const a = await file.readFloats("base_model.model.model.layers.1.self_attn.k_proj.lora_A.weight");
      expect(Math.hypot(...a) / Math.sqrt(a.length) / deviation).toBeCloseTo(1, 1);
      expect(await logitsOf(await decoderIn(host.store, "run"), IDS)).toEqual(
        await logitsOf(await decoderIn(host.store, "run/base"), IDS),
      );
    },
  );

  test("an adapter keeps its base when the run that it started from goes on, and when it is moved", async () => {
    const host = await memoryHost();
    await runOn(host, { ...BASE, maxSteps: 2, out: "first" });
    const { end } = await runOn(host, {
      ...SFT,
      model: "first",
      valData: copyOf(SFT.trainData as object[]),
      loraR: 2,
      maxSteps: 2,
    });
    await runOn(host, { resume: "first", maxSteps: 5 });
    await host.store.rename("run", "moved");
    const again = await (await loadModelOn(host, { model: "moved" })).evaluate({
      task: "sft",
      valData: copyOf(SFT.trainData as object[]),
      seqLen: 64,
    });
    expect(again).toMatchObject({ eval_loss: expect.closeTo(end.metrics?.eval_loss as number, 5), eval_tokens: 14 });
  });

  test("an adapter that does not fit is refused by name", async () => {
    const host = await withBase();
    await runOn(host, { ...SFT, loraR: 2, loraTargets: ["q_proj", "v_proj"], maxSteps: 1 });
    await expect(runOn(host, { ...SFT, adapter: "run", loraR: 4, out: "other" })).rejects.toThrow("the adapter's is 2");
    const path = "run/final/adapter_config.json";
    const config = (await readJson(await host.store.open(path))) as object;
    for (const [change, message] of [
      [{ target_modules: ["q_proj"] }, "v_proj.lora_A.weight"],
      [{ target_modules: ["q_proj", "v_proj", "k_proj"] }, "has no tensor"],
      [{ target_modules: ["lm_head"] }, '"lm_head" is no linear layer'],
      [{ r: 4 }, "its config says [4,16]"],
      [{ use_dora: true }, "use_dora"],
      [{ modules_to_save: ["lm_head"] }, "modules_to_save"],
      [{ base_model_name_or_path: "gone" }, "Give the base as `model`"],
    ] as const) {
      await host.store.write(path, JSON.stringify({ ...config, ...change }));
      await expect(decoderIn(host.store, "run")).rejects.toThrow(message);
    }
  });
});
