import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { planOn, rowOn } from "../../src/runs/plan.ts";
import { BASE, memoryHost, SPECK } from "./fixtures.ts";

const host = await memoryHost();
const DPO = {
  ...BASE,
  task: "dpo",
  seqLen: 16,
  trainData: [{ prompt: "Say: ", chosen: "yes", rejected: "no" }],
} as const;

test("a pair is one row, and both its answers are scored with their end token", async () => {
  const trainData = [
    ...DPO.trainData,
    { prompt: "Say: ", chosen: "yes" },
    { prompt: "x", chosen: "a".repeat(30), rejected: "b" },
  ];
  expect(await planOn(host, { ...DPO, trainData })).toMatchObject({
    rows: 2,
    skippedRows: 1,
    truncatedRows: 1,
    scoredTokens: 7 + (DPO.seqLen - 1) + 2,
  });
  expect((await rowOn(host, DPO, 0)).split("\n")).toEqual([
    "--- chosen: 9 tokens, 4 in the loss",
    "Say: «yes<|endoftext|>»",
    "--- rejected: 8 tokens, 3 in the loss",
    "Say: «no<|endoftext|>»",
  ]);
});

test("what would be lost in silence is trained on, and a bad answer is skipped", async () => {
  const trainData = [
    { prompt: "Translate", input: "le chat", output: "the cat", label: "True" },
    { prompt: "Translate", output: "BAD", label: "False" },
    { system: [{ type: "text", text: "Be brief" }], question: "Why?", answer: "So" },
  ];
  const options = { ...DPO, task: "sft", trainData, seqLen: 64, maxSteps: -1 } as const;
  const { notes, ...plan } = await planOn(host, options);
  expect(plan).toMatchObject({ rows: 2, skippedRows: 1, totalSteps: 1 });
  expect(notes).toContainEqual(expect.stringContaining('"label" marks the answer'));
  expect(await rowOn(host, options, 0)).toContain("Translate\nle chat");
  expect(await rowOn(host, options, 1)).toContain("Be brief");
});

test("a folder in splits brings its own validation rows", async () => {
  const rows = (count: number) => `${JSON.stringify({ Q: "q", good: "a", bad: "b" })}\n`.repeat(count);
  const host = await memoryHost({ "set/train.jsonl": rows(3), "set/validation.jsonl": rows(2) });
  const options = { ...DPO, trainData: "set", patience: 1, columns: "prompt=Q, chosen=good,rejected=bad" };
  expect(await planOn(host, options as object)).toMatchObject({ rows: 3 });
});

test.each([
  [{ beta: 0 }, "`beta` must be above 0 for dpo"],
  [{ model: undefined }, "dpo starts from a model"],
  [{ dropout: 0.1 }, "`dropout` is for pretrain, sft and asr, not dpo"],
  [{ task: "sft", beta: 0.2 }, "`beta` is for dpo"],
  [{ lossType: "ipo", labelSmoothing: 0.1 }, "no meaning for the ipo loss"],
  [{ labelSmoothing: 0.5 }, "below 0.5"],
  [{ loraAlpha: 8 }, "`loraAlpha` needs `loraR`"],
  [{ loraR: 2, loraTargets: "q_proj,c_attn" }, '"c_attn" is no linear layer'],
  [{ batchSize: 5e9 }, "more than any GPU holds"],
  [{ valSplit: 0.5 }, "leaves none"],
  [{ columns: "chosen" }, "`columns` must be pairs"],
  [{ vocabSize: 100 }, "outside the model's vocabulary of 100"],
])("%j is refused", (change, message) =>
  expect(planOn(host, { ...DPO, ...change } as object)).rejects.toThrow(message),
);

test.each([
  [{ ...SPECK, architectures: ["LlamaForSequenceClassification"] }, "LlamaForSequenceClassification"],
  [{ ...SPECK, model_type: "gemma3_text", final_logit_softcapping: 30 }, "final_logit_softcapping"],
  [{ model_type: "gpt2", scale_attn_by_inverse_layer_idx: true }, "scale_attn_by_inverse_layer_idx"],
  [{ model_type: "gpt2", n_positions: 8 }, "only 8 positions"],
])("the config %j is refused", async (config, message) => {
  await expect(planOn(await memoryHost({ "speck.json": JSON.stringify(config) }), DPO)).rejects.toThrow(message);
});

const configs = join(process.env.SHADERGRAD_TEST_DATA ?? "", "models/configs");

test.skipIf(!existsSync(configs)).each([
  ["Llama-3.2-1B-Instruct", 1_235_814_400],
  ["Qwen2.5-0.5B", 494_032_768],
  ["Qwen3-0.6B", 596_049_920],
  ["SmolLM2-135M", 134_515_008],
  ["gemma-3-1b-it", 999_885_952],
  ["gemma-3-27b-it", 27_432_406_640],
])("%s plans, with %i parameters at about two bytes each under LoRA", async (name, parameters) => {
  const plan = await planOn(
    { ...host, store: new FileStore() },
    { ...DPO, model: join(configs, name), loraR: 1, out: undefined },
  );
  expect(plan.parameters - plan.trainableParameters).toBe(parameters);
  expect(plan.gpuBytes / parameters).toBeGreaterThan(2);
  expect(plan.gpuBytes / parameters).toBeLessThan(2.5);
});
