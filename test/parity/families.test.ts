// A tiny random model of each family against transformers. To add a family, add its config to CONFIGS in
// tiny_models.py, and its name to FAMILIES.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { Compiler } from "../../src/autograd/compile.ts";
import type { Tensor } from "../../src/autograd/tensor.ts";
import { CausalLM } from "../../src/hf/causal-lm.ts";
import { openModelSource } from "../../src/hf/model-source.ts";
import { blockLinears } from "../../src/hf/weight-names.ts";
import { sampleGroups } from "../../src/models/generator.ts";
import { KvCache } from "../../src/models/kv-cache.ts";
import type { Packed } from "../../src/models/packing.ts";
import { GREEDY } from "../../src/models/sampling.ts";
import { AdamW } from "../../src/optim/adamw.ts";
import { exportOn } from "../../src/runs/export.ts";
import { decoderIn, logitsOf } from "../models/logits.ts";
import { from } from "../support/tiers.ts";
import { oracle } from "./oracle.ts";
import { expectClose, expectSameChange, host, IDS, newPath, ourLogits, tinyModel, tuned } from "./tiny-models.ts";

const ask = oracle("families_oracle.py");
/** These take every test. */
const FAMILIES = ["gemma3", "gpt2", "qwen3_5", "lfm2", "smollm3", "phi3-longrope", "granitemoehybrid"];
/** These differ little from one of those, and are checked in logits, gradients and export. */
const VARIANTS = ["lfm2-biased", "llama", "llama3", "llama-biased-untied", "qwen2", "qwen2-sliding", "qwen3"];
if (from("full")) FAMILIES.push("mistral", "granite", "phi3", "smollm3-sliding", "granitemoehybrid-nope");
else VARIANTS.push("mistral", "granite");
const SPELLINGS = [
  { spelling: "old", old: true },
  { spelling: "new", old: false },
];

/** Packed end to end. Answers share their prompt, and a prompt or an answer may be a single token. */
const ROWS = [
  { prompt: IDS.slice(0, 19), answers: [IDS.slice(19), IDS.slice(3, 12), IDS.slice(7, 8)] },
  { prompt: IDS.slice(9, 10), answers: [IDS.slice(30, 36), IDS.slice(12, 15)] },
  { prompt: IDS.slice(20, 25), answers: [IDS.slice(1, 12)] },
];

/** Each answer's log-probability, and by name the gradients of their sum. */
type Gradients = { logProbs: number[]; gradients: Record<string, number[]> };

async function ourGradients(folder: string): Promise<Gradients> {
  const model = new CausalLM(await host.openDevice(), await openModelSource(host, { model: folder }), { trains: true });
  await model.load();
  const optimizer = new AdamW(model.decoder.parameters());
  const program = new Compiler((batch: Packed) => {
    const logProbs = model.decoder.answerLogProbs(batch);
    optimizer.accumulate(logProbs.sum().backward());
    return { logProbs };
  });
  const logProbs = [...(await (await program.run([model.decoder.pack(ROWS)])).logProbs.read())];
  const gradients: Record<string, number[]> = {};
  for (const { name, pieces } of model.trained) {
    const parts = await Promise.all(pieces.map((piece) => (optimizer.mirror(piece, "gradients") as Tensor).read()));
    gradients[name] = parts.flatMap((part) => [...part]);
  }
  program.dispose();
  return { logProbs, gradients };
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

describe.each([...FAMILIES, ...VARIANTS])("%s", (family) => {
  test("has transformers' logits in both spellings, and so has its export", async () => {
    const [model, old] = [await tinyModel(ask, family), await tinyModel(ask, family, { old: true })];
    expect(readFileSync(join(old, "config.json"), "utf8")).not.toBe(readFileSync(join(model, "config.json"), "utf8"));
    await expectSameLogits(old);
    expectClose("logits", await ourLogits(model), await ask("logits", model, IDS));
  });

  test("has transformers' gradients, with packed rows and shared prompts", async () => {
    const model = await tinyModel(ask, family);
    const pairs = ROWS.flatMap(({ prompt, answers }) => answers.map((answer) => [prompt, answer]));
    const [ours, theirs] = [await ourGradients(model), await ask<Gradients>("gradients", model, pairs)];
    const perToken = ({ logProbs }: Gradients): number[] => logProbs.map((sum, i) => sum / pairs[i][1].length);
    expectClose("answers' mean log-probabilities", perToken(ours), perToken(theirs));
    expect(Object.keys(ours.gradients).sort()).toEqual(Object.keys(theirs.gradients).sort());
    for (const [name, gradient] of Object.entries(theirs.gradients)) {
      const largest = Math.max(...gradient.map(Math.abs));
      const relative = (values: number[]): number[] => values.map((value) => value / largest);
      expectClose("gradients, over their tensor's largest", relative(ours.gradients[name]), relative(gradient), name);
    }
  });
});

describe.each(FAMILIES)("%s", (family) => {
  test("generates transformers' greedy ids, in groups that share a prompt", async () => {
    const model = await tinyModel(ask, family);
    const decoder = await decoderIn(host.store, model);
    const prompts = [IDS, IDS.slice(8, 11)];
    const starts = prompts.map((prompt) => ({ prompt, seed: 0, stopIds: [] }));
    // Without a penalty a random model soon repeats itself. The second round finds the first one's cache.
    for (const repetitionPenalty of [1, 1.5]) {
      const groups = await sampleGroups(decoder, starts, { ...GREEDY, repetitionPenalty, maxNewTokens: 12, count: 2 });
      for (const [i, prompt] of prompts.entries()) {
        const theirs = await ask<number[]>("greedy_ids", model, prompt, 12, repetitionPenalty);
        expect(groups[i]).toEqual([theirs, theirs]);
      }
    }
  });

  test("has transformers' logits from a cache, where sequences part after a shared prompt", async () => {
    const model = await tinyModel(ask, family);
    const decoder = await decoderIn(host.store, model);
    const prompts = [IDS, IDS, IDS.slice(8, 11), IDS.slice(2, 3)];
    const answers = prompts.map((_, i) => IDS.slice(10 * i, 10 * i + 9));
    const sizes = [IDS.length + 12, 12, 15, 13];
    const cache = new KvCache(decoder, sizes);
    cache.restart(sizes, [undefined, { parent: 0, length: IDS.length }]);
    const ours = prompts.map((): number[] => []);
    for (const more of [prompts, ...answers[0].map((_, step) => answers.map((answer) => [answer[step]]))]) {
      for (const [sequence, logits] of await cache.extend(more)) ours[sequence].push(...logits);
    }
    cache.dispose();
    for (const [i, prompt] of prompts.entries()) {
      const whole = await ask<number[]>("logits", model, [...prompt, ...answers[i]]);
      expectClose("cached logits", ours[i], whole.slice((prompt.length - 1) * decoder.config.vocabSize));
    }
  });

  test("trains an adapter that PEFT loads, and loads PEFT's", async () => {
    const [model, theirs] = [await tinyModel(ask, family), newPath()];
    await expectSameChange(ask, model, await tuned(model, { loraR: 4 }));
    await ask("write_adapter", theirs, model, { r: 4, target_modules: "all-linear" }, true);
    await expectSameChange(ask, model, theirs);
  });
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

test("a multimodal Qwen3.5 gives its language model, and takes adapters made for the whole", async () => {
  const [model, adapter, byPattern] = [newPath(), newPath(), newPath()];
  const adapters = { [adapter]: "all-linear", [byPattern]: String.raw`.*language_model.*\.in_proj_(a|qkv)` };
  const [plain, ...adapted] = await ask<number[][]>("write_multimodal_qwen", model, adapters, IDS);
  expectClose("logits", await ourLogits(model), plain);
  await expectSameLogits(model);
  for (const [index, folder] of [adapter, byPattern].entries()) {
    expect(adapted[index]).not.toEqual(plain);
    expectClose("adapted logits", await ourLogits(model, folder), adapted[index]);
  }
  await expectSameChange(ask, model, await tuned(model, { loraR: 4 }));
  await expectSameChange(ask, model, await tuned(model, { adapter: byPattern }));
});
