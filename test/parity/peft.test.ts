// Adapters on their way to PEFT and back, merged exports, and the chat template that travels with them.

import { writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { chatPrompt } from "../../src/data/chat/chat.ts";
import { loadTokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import type { TrainOptions } from "../../src/runs/config/config.ts";
import { exportOn } from "../../src/runs/export.ts";
import { oracle } from "./oracle.ts";
import { expectSameChange, host, MESSAGES, newPath, tinyModel, tuned } from "./tiny-models.ts";

const ask = oracle("peft_oracle.py");

test.each<[string, TrainOptions]>([
  ["llama", {}],
  ["llama", { loraTargets: ["q_proj", "v_proj"] }],
  ["llama", { loraTargets: ["k_proj"] }],
  ["llama", { loraTargets: ["up_proj"], loraInit: "gaussian", loraDropout: 0.1 }],
  ["llama-biased-untied", { loraRslora: true, loraAlpha: 3 }],
  ["gemma3-images", {}],
  ["gemma3-images", { loraTargets: ["q_proj", "v_proj"] }],
  ["gpt2", { loraTargets: ["attn.c_proj"] }],
])("our adapter for %s with %j loads in PEFT", async (family, options) => {
  const model = await tinyModel(ask, family);
  await expectSameChange(ask, model, await tuned(model, { loraR: 4, ...options }));
});

test("our adapter for a base in bf16 loads in PEFT", async () => {
  const model = await tinyModel(ask, "llama", { dtype: "bfloat16" });
  await expectSameChange(ask, model, await tuned(model, { loraR: 4 }));
});

test.each<[string, object]>([
  ["llama", {}],
  ["llama", { target_modules: "all-linear" }],
  ["llama", { target_modules: ["k_proj"], use_rslora: true, r: 3 }],
  ["llama", { target_modules: String.raw`.*\.1\.mlp\.(gate|down)_proj` }],
  // A list that is written for many families at once.
  ["llama", { target_modules: ["q_proj", "c_attn", "query_key_value"] }],
  ["llama", { target_modules: "all-linear", exclude_modules: ["k_proj", "layers.0.mlp.up_proj"] }],
  ["qwen3", { target_modules: "all-linear", lora_alpha: 5 }],
  ["gemma3-images", { target_modules: String.raw`.*language_model.*\.(q|v)_proj` }],
  ["gemma3-images", { target_modules: "all-linear" }],
  ["gpt2", {}],
])("PEFT's adapter for %s with %j loads here", async (family, settings) => {
  const [model, adapter] = [await tinyModel(ask, family), newPath()];
  await ask("write_adapter", adapter, model, { r: 4, ...settings }, true);
  await expectSameChange(ask, model, adapter);
});

const GIVEN = `{% for m in messages %}{{ m.role + "> " + m.content }}<|im_end|>{% endfor %}
{%- if add_generation_prompt %}assistant> {% endif %}`;

test.each([
  { template: "own", opening: "<|im_start|>assistant\n", stop: [2, 4] },
  { template: "default", opening: "Assistant:\n", stop: 2 },
  { template: "given", opening: "assistant> ", stop: [2, 4] },
])("the $template chat template and its stop tokens load in transformers", async ({ template, opening, stop }) => {
  const model = await tinyModel(ask, "llama", { template: template !== "default" });
  const chatTemplate = template === "given" ? newPath() : undefined;
  if (chatTemplate) writeFileSync(chatTemplate, GIVEN);
  const adapter = await tuned(model, { chatTemplate, loraR: 4 });
  const merged = await exportOn(host, { model: adapter, out: newPath() });
  const messages = [...MESSAGES, { role: "user", content: "Sigur?" }];
  for (const folder of [await tuned(model, { chatTemplate }), adapter, merged]) {
    const tokenizer = await loadTokenizer(host.store, folder);
    const { ids } = chatPrompt(tokenizer, messages);
    const ending = tokenizer.encode(opening, { addSpecialTokens: false });
    expect(ids.slice(-ending.length)).toEqual(ending);
    expect(await ask("chat", folder, messages)).toEqual({ ids, stop });
  }
});
