// A pretrained model as a module, in a loop of the user's own.

import { expect, onTestFinished, test } from "vitest";
import type { Host } from "../../src/host.ts";
import { AdamW, compile } from "../../src/index.ts";
import { fromPretrainedOn, type Packed, type PretrainedModel, type PretrainedOptions } from "../../src/pretrained.ts";
import { largestGap, sharedDevice } from "../runs/fixtures.ts";
import { logSoftmax, noise } from "../support/reference.ts";
import { hostWithBase, writeBase } from "./pretrained-fixture.ts";

const ROW = { prompt: [5, 6, 7], answers: [[8, 9], [10]] };

async function load(host: Host, options?: PretrainedOptions, name = "base"): Promise<PretrainedModel> {
  const model = await fromPretrainedOn(host, await sharedDevice(), name, options);
  onTestFinished(() => model.dispose());
  return model;
}

const scores = (model: PretrainedModel) => model.answerLogProbs(model.pack([ROW])).read();

/** A model whose adapter is far from zero. */
async function withAdapter(host: Host, options: PretrainedOptions, seed: number): Promise<PretrainedModel> {
  const model = await load(host, options);
  for (const [index, each] of model.parameters().entries()) await each.write(noise(each.size, seed + index));
  return model;
}

test("packed log-probabilities are those of each sequence's own logits", async () => {
  const model = await load(await hostWithBase());
  const logits = model.logits([5, 6, 7, 8]);
  expect(logits.shape).toEqual([4, 256]);
  const { data } = logSoftmax({ shape: [4, 256], data: Float64Array.from(await logits.read()) });
  const expected = [data[2 * 256 + 8], data[3 * 256 + 9], data[2 * 256 + 10]];
  const batch = model.pack([ROW]);
  const perToken = await model.logProbs(batch).read();
  expect(largestGap(perToken.slice(0, 4), [...expected, 0])).toBeLessThan(1e-5);
  expect(largestGap(await scores(model), [expected[0] + expected[1], expected[2]])).toBeLessThan(1e-5);
  const ofBatch = await model.logits(batch).read();
  expect(largestGap(ofBatch.slice(256, 512), (await logits.read()).slice(768))).toBeLessThan(1e-5);
});

test("QLoRA trains only the adapter, which can be switched off, saved and merged", async () => {
  const host = await hostWithBase();
  const model = await load(host, { loraR: 2, quantize: "int8" });
  const before = await scores(model);
  const optimizer = new AdamW(model.parameters(), { lr: 0.03 });
  const step = compile((batch: Packed) => optimizer.step(model.answerLogProbs(batch).sum().neg().backward()));
  for (let i = 0; i < 3; i++) await step(model.pack([ROW]));
  const after = await scores(model);
  expect(after[0]).toBeGreaterThan(before[0] + 0.5);
  expect(
    largestGap(await model.withoutAdapter(() => model.answerLogProbs(model.pack([ROW]))).read(), before),
  ).toBeLessThan(1e-5);

  await model.save("adapter");
  expect(await scores(await load(host, { quantize: "int8" }, "adapter"))).toEqual(after);
  await model.save("merged", { merged: true });
  const [merged, beside] = [await load(host, {}, "merged"), await load(host, { frozen: true }, "adapter")];
  expect(largestGap(await scores(merged), await scores(beside))).toBeLessThan(1e-4);
  expect(beside.parameters()).toEqual([]);
  expect((await model.files()).map(({ name }) => name)).toContain("adapter_model.safetensors");
});

test("a swapped adapter takes effect in a compiled function, whatever its rank, scale and layers", async () => {
  const host = await hostWithBase();
  const [low, high] = [
    await withAdapter(host, { loraR: 1, loraAlpha: 0.5, loraTargets: ["v_proj", "down_proj"] }, 1),
    await withAdapter(host, { loraR: 2, loraAlpha: 0.3 }, 50),
  ];
  await low.save("low");
  await high.save("high");
  const model = await withAdapter(host, { loraR: 2 }, 100);
  const compiled = compile((batch: Packed) => model.answerLogProbs(batch));
  const now = async () => (await compiled(model.pack([ROW]))).read();
  for (const [name, own] of Object.entries({ low, high })) {
    const expected = await scores(own);
    expect(largestGap(await now(), expected)).toBeGreaterThan(0.01);
    await model.loadAdapter(name);
    expect(largestGap(await now(), expected)).toBeLessThan(1e-4);
  }

  const kept = await scores(low);
  await expect(low.loadAdapter("high")).rejects.toThrow("its rank is 2, and the model's is 1");
  await expect(low.loadAdapter("base")).rejects.toThrow("base has no adapter_config.json");
  expect(await scores(low)).toEqual(kept);
  const narrow = await load(host, { loraR: 2, loraTargets: ["v_proj"] });
  await expect(narrow.loadAdapter("low")).rejects.toThrow("it adapts model.layers.0.mlp.down_proj.weight");
  await writeBase(host, "other", 9);
  await expect((await load(host, { loraR: 2 }, "other")).loadAdapter("low")).rejects.toThrow("its weights differ");
});

test("samples follow their prompt's key alone, and end with the stop id that they drew", async () => {
  const model = await load(await hostWithBase());
  const options = { count: 3, maxNewTokens: 4 };
  const [first, second] = await model.sampleGroups([[1, 2], [3]], { ...options, keys: [7, 8] });
  expect(new Set(first.map(String)).size).toBe(3);
  expect(await model.sampleGroups([[3]], { ...options, keys: [8] })).toEqual([second]);
  const [[stopped]] = await model.sampleGroups([[3]], { ...options, keys: [8], stopIds: [second[0][1]] });
  expect(stopped).toEqual(second[0].slice(0, 2));
  const [[[greedy]]] = await model.sampleGroups([[3]], { temperature: 0, maxNewTokens: 1 });
  const logits = [...(await model.logits([3]).read())];
  expect(greedy).toBe(logits.indexOf(Math.max(...logits)));
});

test("the tokenizer has the model's chat template, and its end of turn is a stop id", async () => {
  const host = await hostWithBase();
  const template = "{% for m in messages %}[{{ m.content }}<|endoftext|>{% endfor %}{{ '[' if add_generation_prompt }}";
  await host.store.write("base/chat_template.jinja", template);
  const { tokenizer, stopIds } = await load(host);
  const chat = [{ role: "user", content: "Hi" }];
  expect(tokenizer.applyChatTemplate(chat)).toEqual([91, 72, 105, 255]);
  expect(tokenizer.decode(tokenizer.applyChatTemplate(chat, { addGenerationPrompt: true }))).toBe("[Hi[");
  expect(stopIds).toEqual([255]);
});

test("mistakes are named", async () => {
  const host = await hostWithBase();
  const model = await load(host);
  const pack = (row: object) => () => model.pack([row as never]);
  expect(pack({ prompt: "Hi", answers: [[1]] })).toThrow("row 0: prompt must be a list of token ids");
  expect(pack({ prompt: [], answers: [[1]] })).toThrow("row 0: prompt is empty");
  expect(pack({ prompt: [1], answers: [1, 2] })).toThrow("an answer must be a list of token ids");
  expect(pack({ prompt: [1], answers: [[2, -100]] })).toThrow("has -100 at index 1, and the ids are 0 to 255");
  expect(pack({ ids: [1, 2], lossMask: [1] })).toThrow("or { ids, lossMask } of one length");
  expect(() => model.logProbs([1] as never)).toThrow("needs what model.pack() gives");
  expect(() => model.withoutAdapter(() => 1)).toThrow("withoutAdapter needs a model with LoRA");
  await expect(model.sampleGroups([[1]], { keys: [] })).rejects.toThrow("1 prompts and 0 keys");
  await expect(load(host, { loraRank: 2, lorAlpha: 1 } as never)).rejects.toThrow('Did you mean "lora_alpha"');
  await expect(load(host, {}, "nano")).rejects.toThrow("nano has no weights");
  const adapted = await load(host, { loraR: 1 });
  expect(() => adapted.withoutAdapter(async () => 1)).toThrow("cannot be async");
});
