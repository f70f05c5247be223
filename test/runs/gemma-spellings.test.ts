// Small mocks of Gemma 3's files as they are published, and of LoRA adapters from each version of transformers.

import { describe, expect, test } from "vitest";
import { planningDevice } from "../../src/gpu/device.ts";
import { CausalLM } from "../../src/hf/causal-lm.ts";
import { configOf, openModelSource } from "../../src/hf/model-source.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import { openSafetensors, writeSafetensors } from "../../src/io/safetensors.ts";
import { readText } from "../../src/io/text.ts";
import { exportOn } from "../../src/runs/export.ts";
import { visionTokenizer } from "../../src/vision/rows/tokenizer.ts";

const SIZES = { hidden_size: 8, intermediate_size: 12, num_hidden_layers: 2 };
/** As the published one, it leaves out what has its default: the heads, their width and the vocabulary. */
const CONFIG = {
  ...{ architectures: ["Gemma3ForConditionalGeneration"], model_type: "gemma3", torch_dtype: "bfloat16" },
  ...{ boi_token_index: 255999, eoi_token_index: 256000, image_token_index: 262144, eos_token_id: [1, 106] },
  mm_tokens_per_image: 4,
  text_config: { ...SIZES, model_type: "gemma3_text", rope_scaling: { factor: 8, rope_type: "linear" } },
  vision_config: { ...SIZES, num_attention_heads: 2, image_size: 8, patch_size: 2, vision_use_head: false },
};
const PREPROCESSOR = {
  ...{ do_convert_rgb: null, do_pan_and_scan: null, pan_and_scan_max_num_crops: null, do_normalize: true },
  ...{ image_mean: [0.5, 0.5, 0.5], image_std: [0.25, 0.5, 0.5], resample: 3, rescale_factor: 0.00392156862745098 },
};

const ROOTS = {
  "4.50": ["language_model.model.", "vision_tower.vision_model."],
  "4.52": ["model.language_model.", "model.vision_tower.vision_model."],
  "5": ["model.language_model.", "model.vision_tower."],
};
const TEXT = [0, 1].map((layer) => `layers.${layer}.self_attn.q_proj`);
const TOWER = TEXT.map((path) => `encoder.${path}`);

function filled(name: string, shape: readonly number[], value: number) {
  const values = new Float32Array(shape.reduce((product, length) => product * length, 1)).fill(value);
  return { name, shape, dtype: "BF16" as const, chunks: () => [values] };
}

/** A base of zeros, in two shards. */
async function withBase() {
  const store = new MemoryStore();
  const host = { store, openDevice: async () => planningDevice() };
  const write = (name: string, json: object) => store.write(name, JSON.stringify(json));
  await write("base/config.json", { ...CONFIG, text_config: { ...CONFIG.text_config, vocab_size: 16 } });
  await write("base/preprocessor_config.json", PREPROCESSOR);
  await write("base/processor_config.json", { image_seq_length: 4, processor_class: "Gemma3Processor" });
  const { weights } = new CausalLM(planningDevice(), await openModelSource(host, { model: "base/config.json" }));
  const shardOf = (index: number) => `model-0000${1 + (index % 2)}-of-00002.safetensors`;
  for (const shard of [0, 1]) {
    const tensors = weights.filter((_, index) => index % 2 === shard).map(({ name, shape }) => filled(name, shape, 0));
    await store.write(`base/${shardOf(shard)}`, writeSafetensors(tensors));
  }
  const weight_map = Object.fromEntries(weights.map(({ name }, index) => [name, shardOf(index)]));
  await write("base/model.safetensors.index.json", { weight_map });
  return { host, write };
}

/** Each layer's B A is 1 everywhere. */
async function withAdapter(version: string, settings: object, text: string[], tower: string[]) {
  const { host, write } = await withBase();
  await write("adapter/adapter_config.json", { peft_type: "LORA", r: 1, lora_alpha: 1, ...settings });
  const tensors = [text, tower].flatMap((paths, stack) =>
    paths.flatMap((path) => {
      const key = `base_model.model.${ROOTS[version][stack]}${path}`;
      return [filled(`${key}.lora_A.weight`, [1, 8], 1), filled(`${key}.lora_B.weight`, [stack ? 8 : 2048, 1], 1)];
    }),
  );
  await host.store.write("adapter/adapter_model.safetensors", writeSafetensors(tensors));
  return host;
}

test("the published config and processor files are read", async () => {
  const { host } = await withBase();
  expect(configOf(await openModelSource(host, { model: "base" }))).toMatchObject({
    ...{ heads: 8, kvHeads: 4, headWidth: 256, tied: true, rope: { scaling: { factor: 8 } } },
    vision: { resample: "bicubic", std: [0.25, 0.5, 0.5], ids: { start: 255999, end: 256000, placeholder: 262144 } },
  });
});

test("an export has the chat template where a processor looks for it", async () => {
  const { host, write } = await withBase();
  const { "chat_template.jinja": chat_template, ...files } = (await visionTokenizer()).files;
  await host.store.write("base/tokenizer.json", files["tokenizer.json"]);
  await write("base/tokenizer_config.json", { ...JSON.parse(files["tokenizer_config.json"]), chat_template });
  await exportOn(host, { model: "base", out: "copy" });
  expect(await readText(await host.store.open("copy/chat_template.jinja"))).toBe(chat_template);
});

describe.each(Object.entries(ROOTS))("an adapter from transformers %s", (version, [decoder, tower]) => {
  const names = { model: "base", adapter: "adapter" };
  const lastOf = (root: string) => root.split(".").at(-2);

  test.each<[object, string[], string[]]>([
    [{ target_modules: ["q_proj"] }, TEXT, TOWER],
    [{ target_modules: [`${lastOf(decoder)}.${TEXT[0]}`] }, [TEXT[0]], []],
    [{ target_modules: [decoder + TEXT[1], tower + TOWER[0]] }, [TEXT[1]], [TOWER[0]]],
    [{ target_modules: `${decoder}layers.*q_proj` }, TEXT, []],
    [{ target_modules: `${tower}encoder.*q_proj` }, [], TOWER],
    [{ target_modules: `(?!${tower}encoder).*q_proj` }, TEXT, []],
    [{ target_modules: ["q_proj"], exclude_modules: `${tower}encoder.*` }, TEXT, []],
  ])("with %j is merged into just its layers, and written for today's", async (settings, inText, inTower) => {
    const host = await withAdapter(version, settings, inText, inTower);
    await exportOn(host, { ...names, out: "merged" });
    const merged = await openSafetensors(await host.store.open("merged/model.safetensors"));
    const changed = [];
    for (const name of merged.tensors.keys()) if ((await merged.readFloats(name)).includes(1)) changed.push(name);
    const pathsIn = ([first, second]: string[]) =>
      [...inText.map((path) => first + path), ...inTower.map((path) => second + path)].sort();
    expect(changed.sort()).toEqual(pathsIn(ROOTS["4.50"]).map((path) => `${path}.weight`));

    // PEFT's rules, on the names that transformers 5 has.
    const { targets, excluded = [] } = new CausalLM(planningDevice(), await openModelSource(host, names)).adapters
      .config;
    const matches = (rule, path: string) =>
      typeof rule === "string"
        ? new RegExp(`^${rule}$`).test(path)
        : rule.some((end) => `.${path}`.endsWith(`.${end}`));
    const layers = [TEXT, TOWER].flatMap((paths, stack) => paths.map((path) => ROOTS[5][stack] + path));
    expect(layers.filter((path) => matches(targets, path) && !matches(excluded, path))).toEqual(pathsIn(ROOTS[5]));
  });

  test("is refused if a matrix is missing, or has no target", async () => {
    for (const [target_modules, inTower] of [
      [["q_proj"], []],
      [".*language_model.*q_proj", TOWER],
    ] as const) {
      const host = await withAdapter(version, { target_modules }, TEXT, [...inTower]);
      await expect(exportOn(host, { ...names, out: "merged" })).rejects.toThrow(/vision_tower.*q_proj\.lora_A/);
    }
  });
});
