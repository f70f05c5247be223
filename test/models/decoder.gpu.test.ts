import { expect, test } from "vitest";
import { namedWeights } from "../../src/hf/weight-names.ts";
import { saveTensors } from "../../src/hf/weights.ts";
import { loadModelOn } from "../../src/inference/language-model.ts";
import { Decoder } from "../../src/models/decoder.ts";
import { parseModelConfig } from "../../src/models/families/index.ts";
import { KvCache } from "../../src/models/kv-cache.ts";
import type { NamedTensor } from "../../src/nn/named-tensor.ts";
import { BASE, largestGap, memoryHost, runOn, SPECK, sharedDevice } from "../runs/fixtures.ts";
import { decoderIn, logitsOf } from "./logits.ts";

const json = { ...SPECK, vocab_size: 50, initializer_range: 0.3, max_position_embeddings: 40 };
const model = new Decoder(await sharedDevice(), parseModelConfig(json, "config"), { seed: 7 });
const ids = Array.from({ length: 70 }, (_, i) => (i * i) % 50);

test("the KV cache gives the logits of a whole pass, and slides past the context", async () => {
  const whole = await logitsOf(model, ids, 40);
  const cache = new KvCache(model, [ids.length]);
  let read = 0;
  for (const end of [35, 36, 37, 69, 70]) {
    const [logits] = (await cache.extend([ids.slice(read, end)])).values();
    expect(largestGap(logits, whole.slice((end - 1) * 50, end * 50))).toBeLessThan(1e-4);
    read = end;
  }
});

async function reload(change: (weights: NamedTensor[]) => NamedTensor[], config: object = {}) {
  const { store } = await memoryHost({ "m/config.json": JSON.stringify({ ...json, ...config }) });
  await store.write("m/model.safetensors", saveTensors(change(namedWeights(model))));
  return logitsOf(await decoderIn(store, "m"), ids);
}

test("a tied matrix loads from either name or both", async () => {
  const expected = await logitsOf(model, ids);
  const head = ([table]: NamedTensor[]) => ({ ...table, name: "lm_head.weight" });
  expect(await reload((weights) => weights)).toEqual(expected);
  expect(await reload((weights) => weights.with(0, head(weights)))).toEqual(expected);
  expect(await reload((weights) => [...weights, head(weights)])).toEqual(expected);
});

test("weights that do not fit their config are refused by name", async () => {
  const other = namedWeights(new Decoder(model.device, model.config, { seed: 8 }))[0];
  await expect(reload((weights) => [...weights, { ...other, name: "lm_head.weight" }])).rejects.toThrow(
    "the two differ",
  );
  await expect(reload((weights) => weights, { tie_word_embeddings: false })).rejects.toThrow(
    'no tensor "lm_head.weight"',
  );
  await expect(reload((weights) => weights, { num_hidden_layers: 1 })).rejects.toThrow("model.layers.1.");
  await expect(reload((weights) => weights, { intermediate_size: 8 })).rejects.toThrow(
    "is [24,16], but its config says [8,16]",
  );
});

test("shards load like one file, and none may lie outside the folder", async () => {
  const { store } = await memoryHost({ "m/config.json": JSON.stringify(json) });
  const weights = namedWeights(model);
  await store.write("m/a.safetensors", saveTensors(weights.slice(0, 3)));
  await store.write("m/b.safetensors", saveTensors(weights.slice(3)));
  await expect(decoderIn(store, "m")).rejects.toThrow("but no model.safetensors");
  const index = (b: string) =>
    store.write("m/model.safetensors.index.json", JSON.stringify({ weight_map: { a: "a.safetensors", b } }));
  await index("../m/b.safetensors");
  await expect(decoderIn(store, "m")).rejects.toThrow("in the same folder");
  await index("b.safetensors");
  expect(await logitsOf(await decoderIn(store, "m"), ids)).toEqual(await logitsOf(model, ids));
});

test("a model that has learnt a document writes it and stops, and a seed fixes a sample", async () => {
  const host = await memoryHost({ "text.txt": "né 안녕<|endoftext|>".repeat(30) });
  await runOn(host, { ...BASE, seqLen: 16, maxSteps: 150, lr: 2e-2, logEvery: 0 });
  const loaded = await loadModelOn(host, { model: "run" });
  const write = async (options: object) => {
    const pieces: string[] = [];
    for await (const piece of loaded.generate("n", { maxNewTokens: 20, ...options })) pieces.push(piece);
    return pieces;
  };
  expect(await write({ temperature: 0 })).toEqual(["é", " ", "안", "녕"]);
  expect(await write({ temperature: 5, seed: 1 })).toEqual(await write({ temperature: 5, seed: 1 }));
  expect(await write({ temperature: 5, seed: 1 })).not.toEqual(await write({ temperature: 5, seed: 2 }));
});
