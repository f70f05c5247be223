// A tiny random model of each family against transformers.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Compiler } from "../../src/autograd/compile.ts";
import type { Tensor } from "../../src/autograd/tensor.ts";
import { CausalLM } from "../../src/hf/causal-lm.ts";
import { openModelSource } from "../../src/hf/model-source.ts";
import { blockLinears } from "../../src/hf/weight-names.ts";
import { generateIds } from "../../src/models/generator.ts";
import { KvCache } from "../../src/models/kv-cache.ts";
import { GREEDY } from "../../src/models/sampling.ts";
import { AdamW } from "../../src/optim/adamw.ts";
import { exportOn } from "../../src/runs/export.ts";
import { sftTask } from "../../src/trainers/tasks/sft.ts";
import { decoderIn, logitsOf } from "../models/logits.ts";
import { oracle } from "./oracle.ts";
import { expectClose, host, IDS, newPath, ourLogits, tinyModel } from "./tiny-models.ts";

const ask = oracle("families_oracle.py");
const FAMILIES = ["llama", "llama3", "llama-biased-untied", "qwen2", "qwen2-sliding", "qwen3", "gemma3", "gpt2"];
const SPELLINGS = [
  { spelling: "old", old: true },
  { spelling: "new", old: false },
];

/** Of the mean cross-entropy, by name. */
async function ourGradients(folder: string): Promise<Record<string, number[]>> {
  const model = new CausalLM(await host.openDevice(), await openModelSource(host, { model: folder }), { trains: true });
  await model.load();
  const optimizer = new AdamW(model.decoder.parameters());
  const task = sftTask();
  const row = { ids: Uint32Array.from(IDS), lossMask: new Uint8Array(IDS.length).fill(1, 1) };
  const batch = task.batch(model.device, [row], { model: model.decoder, batchSize: 1 });
  const program = new Compiler((packed: typeof batch) => {
    const loss = task.loss(model.decoder, packed);
    optimizer.accumulate(loss.div(IDS.length - 1).backward());
  });
  await program.run([batch]);
  const gradients: Record<string, number[]> = {};
  for (const { name, pieces } of model.trained) {
    const parts = await Promise.all(pieces.map((piece) => (optimizer.mirror(piece, "gradients") as Tensor).read()));
    gradients[name] = parts.flatMap((part) => [...part]);
  }
  program.dispose();
  return gradients;
}

/** Our logits, and those of our export in transformers and here, are transformers' for the folder. */
async function expectSameLogits(model: string): Promise<string> {
  const theirs = await ask<number[]>("logits", model, IDS);
  expectClose("logits", await ourLogits(model), theirs);
  const exported = await exportOn(host, { model, out: newPath() });
  expectClose("logits of an export", await ask("logits", exported, IDS), theirs);
  expectClose("logits", await ourLogits(exported), theirs);
  return exported;
}

test.each(FAMILIES.flatMap((family) => SPELLINGS.map((spelling) => ({ family, ...spelling }))))(
  "$family in the $spelling spelling has transformers' logits and gradients",
  async ({ family, old }) => {
    const model = await tinyModel(ask, family, { old });
    expect(readFileSync(join(model, "config.json"), "utf8").includes("rope_parameters")).toBe(
      !old && family !== "gpt2",
    );
    await expectSameLogits(model);

    const [ours, theirs] = [await ourGradients(model), await ask<Record<string, number[]>>("gradients", model, IDS)];
    expect(Object.keys(ours).sort()).toEqual(Object.keys(theirs).sort());
    for (const [name, gradient] of Object.entries(theirs)) {
      const largest = Math.max(...gradient.map(Math.abs));
      const relative = (values: number[]): number[] => values.map((value) => value / largest);
      expectClose("gradients, over their tensor's largest", relative(ours[name]), relative(gradient), name);
    }
  },
);

test.each(["gemma3", "gpt2"])("%s with a KV cache has transformers' greedy ids and logits", async (family) => {
  const model = await tinyModel(ask, family);
  const theirs = await ask<number[]>("greedy_ids", model, IDS, 24);
  const options = { ...GREEDY, maxNewTokens: 24, seed: 0, stopIds: [] };
  const ours: number[] = [];
  const decoder = await decoderIn(host.store, model);
  for await (const id of generateIds(decoder, IDS, options)) ours.push(id);
  expect(ours).toEqual(theirs);
  const varied: number[] = [];
  for await (const id of generateIds(decoder, IDS, { ...options, repetitionPenalty: 1.5 })) varied.push(id);
  expect(varied).toEqual(await ask<number[]>("greedy_ids", model, IDS, 24, 1.5));
  expect(varied).not.toEqual(ours);

  // A random model soon repeats itself, so its ids alone could hide a fault of the cache.
  const [cache, read] = [new KvCache(decoder, [IDS.length]), 35];
  const cached: number[] = [];
  for (const ids of [IDS.slice(0, read), ...IDS.slice(read).map((id) => [id])]) {
    for (const logits of (await cache.extend([ids])).values()) cached.push(...logits);
  }
  cache.dispose();
  const whole = await ask<number[]>("logits", model, IDS);
  expectClose("logits", cached, whole.slice((read - 1) * decoder.config.vocabSize));
});

test.each([
  ["gemma3", "bfloat16", "bf16"],
  ["llama-biased-untied", "float16", "f16"],
  ["gpt2", "bfloat16", "bf16"],
  ["gpt2", "float16", "f16"],
] as const)("%s in %s stays in 16 bits when frozen, and computes in f32", async (family, dtype, stored) => {
  const model = await tinyModel(ask, family, { dtype });
  const decoder = await decoderIn(host.store, model);
  const linears = blockLinears(decoder).map(({ linear }) => linear.weight);
  const matrices = [...decoder.embedding.shards, ...decoder.head.shards, ...linears];
  expect(new Set(matrices.map((matrix) => matrix.dtype))).toEqual(new Set([stored]));
  expectClose("logits", await logitsOf(decoder, IDS), await ask("logits", model, IDS));
});

test("a sharded checkpoint has transformers' logits", async () => {
  const model = await tinyModel(ask, "qwen3", { shard: "20KB" });
  expect(readdirSync(model).filter((name) => name.endsWith(".safetensors")).length).toBeGreaterThan(3);
  await expectSameLogits(model);
});

test.each(SPELLINGS)(
  "the text part of a Gemma 3 that reads images loads in the $spelling spelling",
  async ({ old }) => {
    const exported = await expectSameLogits(await tinyModel(ask, "gemma3-images", { old }));
    expect(JSON.parse(readFileSync(join(exported, "generation_config.json"), "utf8")).eos_token_id).toEqual([2, 4]);
  },
);

test("the outer config of a Gemma 3 that reads images can untie its head", async () => {
  const exported = await expectSameLogits(await tinyModel(ask, "gemma3-images-untied"));
  expect(JSON.parse(readFileSync(join(exported, "config.json"), "utf8")).tie_word_embeddings).toBe(false);
});
