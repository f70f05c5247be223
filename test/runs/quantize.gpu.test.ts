// Runs whose frozen weights are quantized as they load. The model's widths, 16 and 24, are no multiples of a block.

import { expect, test } from "vitest";
import { decode, encode } from "../../src/gpu/number-types.ts";
import { CausalLM } from "../../src/hf/causal-lm.ts";
import { openModelSource } from "../../src/hf/model-source.ts";
import { loadModelOn } from "../../src/inference/language-model.ts";
import type { TrainOptions } from "../../src/runs/config/config.ts";
import { exportOn } from "../../src/runs/export.ts";
import { planOn } from "../../src/runs/plan.ts";
import { BASE, bytesOf, largestGap, memoryHost, runOn, SPECK, sharedDevice } from "./fixtures.ts";
import { runOnRanks } from "./in-one-process.ts";

const LORA: TrainOptions = { ...BASE, model: "first", loraR: 4, maxSteps: 4, quantize: "int4" };
const GPT2 = { model_type: "gpt2", n_embd: 12, n_layer: 1, n_head: 3, n_positions: 9 };

/** A host with a run in first/, whose model has not moved from its random initialization. */
async function withRun(config: object = SPECK) {
  const host = await memoryHost({ "speck.json": JSON.stringify(config) });
  await runOn(host, { ...BASE, maxSteps: 1, lr: 0, out: "first" });
  return host;
}

test.each([SPECK, GPT2])("each matrix of $model_type is its file's, quantized", async (config) => {
  const source = await openModelSource(await withRun(config), { model: "first" });
  const model = new CausalLM(await sharedDevice(), source, { quantize: "int4" });
  await model.load();
  for (const { name, shape, pieces } of model.weights) {
    const type = shape.length === 1 ? "f32" : /embed|wte|wpe/.test(name) ? "int8" : "int4";
    const words = encode((await source.weights?.readFloats(name)) as Float32Array, type);
    expect([name, pieces[0].dtype, await pieces[0].read()]).toEqual([name, type, decode(words as Uint32Array, type)]);
  }
});

test("a run learns, resumes exactly, and evaluates as the loaded model does", async () => {
  const host = await withRun();
  const job = { ...LORA, valData: "same.txt" };
  const { end } = await runOn(host, { ...job, out: "unbroken" });
  await runOn(host, job, 2);
  await expect(runOn(host, { ...job, quantize: "int8" })).rejects.toThrow("`quantize` was int4, and is now int8");
  await runOn(host, { resume: "run" });
  const adapterOf = (run: string) => bytesOf(host.store, `${run}/final/adapter_model.safetensors`);
  expect(await adapterOf("run")).toEqual(await adapterOf("unbroken"));

  const lossOf = async (model: string, quantize?: "int4") =>
    (await (await loadModelOn(host, { model, quantize })).evaluate({ valData: "same.txt", seqLen: 8, batchSize: 2 }))
      .eval_loss;
  const loss = await lossOf("run", "int4");
  expect(loss).toBe(end.metrics?.eval_loss);
  expect(loss).toBeLessThan((await lossOf("first", "int4")) - 0.005);
  expect(loss).not.toBe(await lossOf("run"));
});

test.each(["first", "speck.json"])(
  "the base that a run keeps from %s, and its merge, are not quantized",
  async (model) => {
    const host = await withRun();
    // The adapters stay at zero.
    await runOn(host, { ...LORA, model, maxSteps: 1, lr: 0 });
    await exportOn(host, { model: "run", out: "merged" });
    const original = await bytesOf(host.store, "first/final/model.safetensors");
    for (const copy of ["run/base", "merged"])
      expect(await bytesOf(host.store, `${copy}/model.safetensors`)).toEqual(original);
  },
);

test("three ranks that shard the weights give the losses of one", async () => {
  const host = await withRun();
  const alone = await runOn(host, { ...LORA, gradAccum: 3, out: "alone" });
  const sharded = await runOnRanks(host, 3, { ...LORA, gpus: 3, zero: 3 });
  for (const name of ["loss", "grad_norm"])
    expect(largestGap(sharded.column(name), alone.column(name))).toBeLessThan(1e-5);
});

test("the plan counts 9 and 5 bits a weight", async () => {
  const host = await memoryHost();
  const bytes = async (quantize: TrainOptions["quantize"]) =>
    (await planOn(host, { ...LORA, model: "speck.json", quantize })).gpuBytes;
  const [table, blocks] = [256 * 16, 2 * 16 * (32 + 16 + 48 + 24)];
  expect((await bytes(undefined)) - (await bytes("int8"))).toBe(((table + blocks) * (32 - 9)) / 8);
  expect((await bytes("int8")) - (await bytes("int4"))).toBe((blocks * (9 - 5)) / 8);
});

test("a run without LoRA is refused, and so is a model whose Q and K would share a block", async () => {
  const host = await memoryHost({ "odd.json": JSON.stringify({ ...SPECK, hidden_size: 12 }) });
  await expect(planOn(host, { ...BASE, quantize: "int8" })).rejects.toThrow("Add `loraR`");
  await expect(planOn(host, { ...LORA, model: "odd.json" })).rejects.toThrow("Leave out `quantize`");
});

test.each([
  ["int4", SPECK],
  ["int8", GPT2],
] as const)("an export in %s loads as quantizing at load does", async (quantize, config) => {
  const host = await withRun(config);
  await exportOn(host, { model: "first", quantize, out: "packed" });
  const load = async (model: string, options = {}) => {
    const loaded = new CausalLM(await sharedDevice(), await openModelSource(host, { model }), options);
    await loaded.load();
    const all: [string, string, Float32Array | Uint32Array][] = [];
    for (const { name, pieces } of loaded.weights)
      all.push([name, pieces[0].dtype, (await pieces[0].read()).slice(0, pieces[0].size)]);
    return all;
  };
  const expected = await load("first", { quantize });
  expect(await load("packed")).toEqual(expected);

  // Exported again, it gives those weights as floats.
  await exportOn(host, { model: "packed", out: "floats" });
  expect(await load("floats")).toEqual(expected.map(([name, , values]) => [name, "f32", values]));
  const { weights } = await openModelSource(host, { model: "packed" });
  const [name, , values] = expected[0];
  expect(await weights?.readFloats(name, 30, 40)).toEqual(values.subarray(30, 70));
});

test("a quantized export trains the adapter that its original does, and each fits the other's base", async () => {
  const host = await withRun();
  await exportOn(host, { model: "first", quantize: "int4", out: "packed" });
  await runOn(host, { ...LORA, out: "at-load" });
  await runOn(host, { ...LORA, model: "packed", quantize: undefined }, 2);
  await runOn(host, { resume: "run" });
  const adapterOf = (run: string) => bytesOf(host.store, `${run}/final/adapter_model.safetensors`);
  expect(await adapterOf("run")).toEqual(await adapterOf("at-load"));
  await exportOn(host, { model: "first", adapter: "run", out: "merged" });
  await exportOn(host, { model: "packed", adapter: "at-load", out: "as-trained" });

  // An adapter is merged before quantizing, which makes another base.
  await exportOn(host, { model: "at-load", quantize: "int4", out: "tuned" });
  await exportOn(host, { model: "merged", quantize: "int4", out: "in-two-steps" });
  const [tuned, twice] = await Promise.all(["tuned", "in-two-steps"].map((model) => openModelSource(host, { model })));
  const name = "model.layers.0.mlp.up_proj.weight";
  expect(await tuned.weights?.readFloats(name)).toEqual(await twice.weights?.readFloats(name));
  for (const model of ["tuned", "in-two-steps"])
    await expect(exportOn(host, { model, adapter: "run", out: "no" })).rejects.toThrow("its weights differ");
});

test("a quantized export is not trained in full, nor quantized again", async () => {
  const host = await withRun();
  await exportOn(host, { model: "first", quantize: "int4", out: "packed" });
  await expect(planOn(host, { ...BASE, model: "packed" })).rejects.toThrow("frozen int4 weights. Add `loraR`");
  await expect(loadModelOn(host, { model: "packed", quantize: "int8" })).rejects.toThrow("Leave out `quantize`");
  await expect(exportOn(host, { model: "packed", quantize: "int8", out: "no" })).rejects.toThrow("int4 already");
  await expect(exportOn(host, { model: "first", quantize: "int8", dtype: "f16", out: "no" })).rejects.toThrow(
    "Give one",
  );
});
