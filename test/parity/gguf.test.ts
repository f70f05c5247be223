// Our GGUF files in llama.cpp: the same token ids, probabilities and greedy text as here.

import { readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { Readable } from "node:stream";
import { describe, expect, test } from "vitest";
import { nodeHost } from "../../server-runner/host/host.ts";
import { chatPrompt } from "../../src/data/chat/chat.ts";
import { trainBpe } from "../../src/data/tokenizers/bpe.ts";
import type { Tokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import { openModelSource } from "../../src/hf/model-source.ts";
import { loadModelOn } from "../../src/inference/language-model.ts";
import { generateIds } from "../../src/models/generator.ts";
import { GREEDY } from "../../src/models/sampling.ts";
import { exportOn } from "../../src/runs/export.ts";
import { decoderIn } from "../models/logits.ts";
import { runOn } from "../runs/fixtures.ts";
import { hasLlamaCpp, llamaServer, type Post } from "../support/llama-cpp.ts";
import { from } from "../support/tiers.ts";
import { oracle } from "./oracle.ts";
import { host, IDS, newPath, ourLogits, tinyModel } from "./tiny-models.ts";

const ask = oracle("families_oracle.py");
const TEXTS = [
  "The sea's blue, and in 1948 they'd said:\n\n  \"All are born free.\"",
  "모든 인간은 태어날 때부터 자유로우며 그 존엄과 권리에 있어 동등하다.",
  "เราทุกคนเกิดมาอย่างอิสระ เราทุกคนมีความคิดและความเข้าใจเป็นของเราเอง",
];
const QUESTION = [{ role: "user", content: "Who are you?" }];

async function served(model: string, dtype = "f32", on = host): Promise<Post> {
  return llamaServer(await exportOn(on, { model, dtype, out: `${newPath()}.gguf` }));
}

async function expectSameIds(post: Post, model: string, on = host): Promise<Tokenizer> {
  const tokenizer = (await openModelSource(on, { model })).tokenizer as Tokenizer;
  for (const content of TEXTS)
    expect(await post("/tokenize", { content, add_special: true })).toEqual({ tokens: tokenizer.encode(content) });
  return tokenizer;
}

async function theirChatIds(post: Post): Promise<number[]> {
  const { prompt } = await post<{ prompt: string }>("/apply-template", { messages: QUESTION });
  return (await post<{ tokens: number[] }>("/tokenize", { content: prompt, add_special: true })).tokens;
}

async function likeliestAfter(post: Post, prompt: number[]) {
  type Reply = { completion_probabilities: { top_logprobs: { id: number; logprob: number }[] }[] };
  // The server fails on a reply that is not UTF-8, so a letter is forced. The probabilities are from before that.
  const body = { prompt, n_predict: 1, n_probs: 50, temperature: 0, logit_bias: [["a", 100]], cache_prompt: false };
  return (await post<Reply>("/completion", body)).completion_probabilities[0].top_logprobs;
}

/** The largest gap between our log-probabilities and llama.cpp's, for the token after IDS. */
async function logProbGap(post: Post, model: string): Promise<number> {
  const all = Array.from(await ourLogits(model));
  const logits = all.slice(-all.length / IDS.length);
  const logSum = Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit), 0));
  const top = await likeliestAfter(post, IDS);
  expect(top).toHaveLength(50);
  return Math.max(...top.map(({ id, logprob }) => Math.abs(logprob - (logits[id] - logSum))));
}

/** A random model writes broken UTF-8, so its greedy text is compared as ids. */
async function expectSameGreedyIds(post: Post, model: string): Promise<void> {
  const ours: number[] = [];
  const settings = { ...GREEDY, maxNewTokens: 6, seed: 0, stopIds: [] };
  for await (const id of generateIds(await decoderIn(host.store, model), IDS, settings)) ours.push(id);
  const theirs: number[] = [];
  while (theirs.length < settings.maxNewTokens) theirs.push((await likeliestAfter(post, [...IDS, ...theirs]))[0].id);
  expect(theirs).toEqual(ours);
}

async function expectSameAnswer(post: Post, model: string, on = host): Promise<string> {
  const loaded = await loadModelOn(on, { model });
  let ours = "";
  for await (const piece of loaded.generate(QUESTION, { temperature: 0, maxNewTokens: 60 })) ours += piece;
  await loaded.dispose();
  const body = { messages: QUESTION, temperature: 0, max_tokens: 60 };
  const { choices } = await post<{ choices: object[] }>("/v1/chat/completions", body);
  expect(choices).toMatchObject([{ finish_reason: "stop", message: { content: ours } }]);
  return ours;
}

// Where a tiny model has what no published one has, and llama.cpp lacks, it is changed.
const FAMILIES: Record<string, object> = {
  llama3: {},
  mistral: { sliding_window: 128 },
  smollm3: { num_hidden_layers: 4, no_rope_layer_interval: 4 },
  "phi3-longrope": {},
  granite: {},
  granitemoehybrid: {},
  qwen2: {},
  qwen3: {},
  qwen3_5: { linear_value_head_dim: 8 },
  gemma3: {},
  gpt2: {},
  lfm2: {},
  ...(from("full") && {
    "llama-biased-untied": {},
    phi3: { sliding_window: 128 },
    "granitemoehybrid-nope": {},
    "gemma3-images-untied": {},
  }),
};

describe.skipIf(!hasLlamaCpp && !process.env.CI)("in llama.cpp", () => {
  test.for(Object.keys(FAMILIES))("%s has our ids, probabilities and greedy text", async (family) => {
    const model = await tinyModel(ask, family, { changes: FAMILIES[family] });
    const post = await served(model);
    const tokenizer = await expectSameIds(post, model);
    expect(await theirChatIds(post)).toEqual(chatPrompt(tokenizer, QUESTION).ids);
    // ggml looks GELU up in a table of f16.
    expect(await logProbGap(post, model)).toBeLessThan(/gemma|gpt2/.test(family) ? 1e-2 : 1e-3);
    await expectSameGreedyIds(post, model);
    const endOfTurn = { prompt: IDS, n_predict: 3, logit_bias: [[4, 100]], cache_prompt: false };
    expect(await post("/completion", endOfTurn)).toMatchObject({ stop_type: "eos", tokens_predicted: 1 });
  });

  test("each type is as close as its bits allow", async () => {
    const model = await tinyModel(ask, "llama");
    for (const [dtype, limit] of Object.entries({ f16: 0.02, bf16: 0.1, q8_0: 0.15, q4_0: 1 }))
      expect(await logProbGap(await served(model, dtype), model), dtype).toBeLessThan(limit);
  });

  test.for(["bytes", "bpe"])("a model from scratch with the %s tokenizer answers, and stops", async (name) => {
    const text = join(dirname(newPath()), "text.txt");
    writeFileSync(text, TEXTS.join("\n").repeat(20));
    const shared = { batchSize: 1, tune: "off" } as const;
    const folder = dirname(text);
    const trained = await trainBpe(Readable.from([readFileSync(text, "utf8")]), 320);
    for (const [file, content] of Object.entries(trained.files)) writeFileSync(join(folder, file), content);
    const vocabulary = { tokenizer: name === "bpe" ? folder : name };
    const first = { ...shared, ...vocabulary, model: "nano", trainData: text, maxSteps: 1, out: newPath() };
    const base = (await runOn(host, first)).end.model as string;
    const trainData = [{ prompt: QUESTION[0].content, completion: "A cat." }];
    const settings = {
      ...shared,
      task: "sft",
      chat: true,
      systemPrompt: 'Be "brief".',
      lr: 4e-3,
      maxSteps: 50,
    } as const;
    const model = (await runOn(host, { ...settings, model: base, trainData, out: newPath() })).end.model as string;
    const post = await served(model);
    const tokenizer = await expectSameIds(post, model);
    const system = { role: "system", content: settings.systemPrompt };
    expect(await theirChatIds(post)).toEqual(chatPrompt(tokenizer, [system, ...QUESTION]).ids);
    expect(await expectSameAnswer(post, model)).toBe("A cat.");
  });

  test("SentencePiece's BPE with byte fallback has our ids", async () => {
    const model = await tinyModel(ask, "llama");
    const file = join(model, "tokenizer.json");
    const json = JSON.parse(readFileSync(file, "utf8"));
    const merges = ["▁ s", "e a", "▁s ea", "h e", "▁ a", "r e", "▁a re"];
    const bytes = Array.from({ length: 256 }, (_, byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`);
    const added = json.added_tokens.map(({ content }: { content: string }) => content);
    const tokens = [...added, ...bytes, ..."▁seahr인", ...merges.map((merge) => merge.replace(" ", ""))];
    const vocab = Object.fromEntries(tokens.map((token, id) => [token, id]));
    const normalizer = { type: "Replace", pattern: { String: " " }, content: "▁" };
    const bpe = { type: "BPE", byte_fallback: true, vocab, merges };
    writeFileSync(file, JSON.stringify({ ...json, normalizer, pre_tokenizer: null, model: bpe }));
    const post = await served(model);
    const tokenizer = await expectSameIds(post, model);
    expect(await theirChatIds(post)).toEqual(chatPrompt(tokenizer, QUESTION).ids);
  });

  test.runIf(from("full"))("SmolLM2-135M with LoRA answers as it does here", { timeout: 900_000 }, async () => {
    const on = nodeHost();
    const trainData = [{ messages: [...QUESTION, { role: "assistant", content: "I am a cat." }] }];
    const settings = { task: "sft", loraR: 4, lr: 3e-3, maxSteps: 4, batchSize: 1, tune: "off" } as const;
    const run = { ...settings, model: "HuggingFaceTB/SmolLM2-135M-Instruct", trainData, out: newPath() };
    const model = (await runOn(on, run)).end.model as string;
    const post = await served(model, "f32", on);
    await expectSameIds(post, model, on);
    expect(await expectSameAnswer(post, model, on)).toContain("cat");
  });
});
