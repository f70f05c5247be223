// What a GGUF export writes beside the file, and what it refuses. test/parity/gguf.test.ts runs the files in llama.cpp.

import { expect, test } from "vitest";
import { withChatTemplate } from "../../src/data/chat/chat.ts";
import { byteTokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import { planningDevice } from "../../src/gpu/device.ts";
import { presetConfig } from "../../src/hf/presets.ts";
import { namedWeights } from "../../src/hf/weight-names.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import { writeSafetensors } from "../../src/io/safetensors.ts";
import { readText } from "../../src/io/text.ts";
import { Decoder } from "../../src/models/decoder.ts";
import { parseModelConfig } from "../../src/models/families/index.ts";
import { exportOn } from "../../src/runs/export.ts";

/** A model of zeros. */
async function withModel(config: object = {}, tokenizer: object = {}) {
  const store = new MemoryStore();
  const json = { ...presetConfig("nano"), vocab_size: 256, ...config };
  const tensors = namedWeights(new Decoder(planningDevice(), parseModelConfig(json, ""), { seed: 0 })).map(
    ({ name, shape }) => ({
      ...{ name, shape, dtype: "F32" as const },
      chunks: () => [new Float32Array(shape.reduce((product, size) => product * size))],
    }),
  );
  const { files } = withChatTemplate(byteTokenizer());
  for (const [name, text] of Object.entries(files)) await store.write(`m/${name}`, text);
  await store.write("m/tokenizer.json", JSON.stringify({ ...JSON.parse(files["tokenizer.json"]), ...tokenizer }));
  await store.write("m/config.json", JSON.stringify(json));
  await store.write("m/model.safetensors", writeSafetensors(tensors));
  const host = { store, openDevice: async () => planningDevice() };
  return { store, write: (options: object) => exportOn(host, { model: "m", out: "out/a.gguf", ...options }) };
}

test("the Modelfile has the chat template and the stop token, and nothing is overwritten", async () => {
  const { store, write } = await withModel();
  await write({});
  expect(await readText(await store.open("out/a.Modelfile"))).toBe(
    String.raw`FROM "./a.gguf"
TEMPLATE """{{ if .System }}{{ "System:\n" }}{{ .System }}{{ "\nUser:\n" }}{{ else }}{{ "User:\n" }}{{ end }}
{{- $later := false }}{{ range .Messages }}
{{- if eq .Role "user" }}{{ if $later }}{{ "<|endoftext|>User:\n" }}{{ end }}{{ $later = true }}{{ .Content }}{{ "\nAssistant:\n" }}
{{- else if eq .Role "assistant" }}{{ .Content }}{{ end }}{{ end }}"""
PARAMETER stop "<|endoftext|>"
`,
  );
  await expect(write({})).rejects.toThrow("out/a.gguf already exists");
  await store.write("out/b.Modelfile", "mine");
  await write({ out: "out/b.gguf", dtype: "Q4_0" });
  expect(await readText(await store.open("out/b.Modelfile"))).toBe("mine");
  expect((await store.open("out/b.gguf")).size).toBeLessThan((await store.open("out/a.gguf")).size / 4);
});

test.for<[string, { config?: object; tokenizer?: object; options?: object }]>([
  ["export writes no .onnx file", { options: { out: "out/a.onnx" } }],
  ["export writes no .safetensors file", { options: { out: "out/model.safetensors" } }],
  ["q8_0 is a type of GGUF", { options: { out: "out/a", dtype: "q8_0" } }],
  ["this activation function", { config: { hidden_act: "gelu" } }],
  ["no_rope_layers", { config: { model_type: "smollm3", no_rope_layer_interval: 2, pad_token_id: 0 } }],
  ["Lowercase, ByteLevel", { tokenizer: { normalizer: { type: "Lowercase" } } }],
  ["add_prefix_space", { tokenizer: { pre_tokenizer: { type: "ByteLevel", add_prefix_space: true } } }],
])("it is refused, and nothing is written: %s", async ([words, { config, tokenizer, options = {} }]) => {
  const { store, write } = await withModel(config, tokenizer);
  await expect(write(options)).rejects.toThrow(words);
  expect(await store.list("out")).toEqual([]);
});
