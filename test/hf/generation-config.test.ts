import { expect, test } from "vitest";
import { promptFormOf, samplingOf, withPromptForm } from "../../src/hf/generation-config.ts";
import { dropoutOf, type ModelSource } from "../../src/hf/model-source.ts";

const sourceOf = (generation = {}, json = {}): ModelSource => ({ name: "config.json", origin: "m", json, generation });
const OURS = { temperature: 0.8, topK: 0, topP: 1, minP: 0, repetitionPenalty: 1, maxNewTokens: 200 };

test.for([
  [{ eos_token_id: 2, top_k: null }, {}, {}],
  [{ repetition_penalty: 1.1, max_new_tokens: 9 }, {}, { repetitionPenalty: 1.1, maxNewTokens: 9 }],
  [{ do_sample: true }, {}, { temperature: 1, topK: 50 }],
  [
    { do_sample: true, temperature: 0.6, top_k: -1, top_p: 0.9, min_p: 0.1 },
    {},
    { temperature: 0.6, topP: 0.9, minP: 0.1 },
  ],
  [
    { do_sample: true, top_k: 20, max_new_tokens: 9 },
    { topK: 0, maxNewTokens: 3 },
    { temperature: 1, maxNewTokens: 3 },
  ],
  [{ temperature: 0.6 }, {}, { temperature: 0, topK: 50 }],
  [{ do_sample: false }, { temperature: 0.5 }, { temperature: 0.5, topK: 50 }],
  [{ do_sample: false }, { topP: 0.5 }, { temperature: 1, topK: 50, topP: 0.5 }],
])("the file %j with the options %j", ([file, given, expected]) => {
  expect(samplingOf(sourceOf(file), given)).toEqual({ ...OURS, ...expected });
});

test("a wrong value names the file", () => {
  expect(() => samplingOf(sourceOf({ top_p: 2 }), {})).toThrow(/generation_config.json: `topP` must be/);
});

test("a later run replaces the form of an earlier one", () => {
  const chat = withPromptForm(sourceOf(), { chat: true, systemPrompt: "Be brief." });
  expect(promptFormOf(sourceOf())).toEqual({});
  expect(promptFormOf(chat)).toEqual({ chat: true, systemPrompt: "Be brief." });
  expect(promptFormOf(withPromptForm(chat, { chat: true }))).toEqual({ chat: true });
  expect(withPromptForm(chat, { chat: false }).generation.shadergrad_chat).toBe(false);
});

test("a config's residual dropout applies, and attention dropout alone is refused", () => {
  expect(dropoutOf(sourceOf({}, { model_type: "gpt2", resid_pdrop: 0.2, attn_pdrop: 0.1 }))).toBe(0.2);
  expect(dropoutOf(sourceOf({}, { model_type: "phi3", resid_pdrop: 0.3 }))).toBe(0.3);
  expect(dropoutOf(sourceOf({}, { model_type: "llama", attention_dropout: 0 }))).toBe(0);
  expect(() => dropoutOf(sourceOf({}, { attention_dropout: 0.1 }))).toThrow(/attention_dropout is 0.1.*`dropout: 0`/s);
});
