// The model families. A family is one file with a function from its config.json to a ModelConfig, which has its sizes,
// its layers and its weights' names. An absent key has transformers' default. To add a family, add a line to FAMILIES.
// A new field of the config also goes in `describeDecoder` (hf/fingerprint.ts).

import { InputError } from "../../errors.ts";
import { MAX_PARAMETERS } from "../../limits.ts";
import type { Json, ModelConfig } from "../config.ts";
import { rotaryWidth } from "../rope.ts";
import { gemma3, gemma3TextPart } from "./gemma.ts";
import { gpt2 } from "./gpt2.ts";
import { granite, graniteMoeHybrid } from "./granite.ts";
import { lfm2 } from "./lfm2.ts";
import { llama } from "./llama.ts";
import { mistral } from "./mistral.ts";
import { phi3 } from "./phi3.ts";
import { qwen2, qwen3 } from "./qwen.ts";
import { qwen3_5, qwen3_5TextPart } from "./qwen3-5.ts";
import { smollm3 } from "./smollm3.ts";

/** By model_type. */
const FAMILIES = new Map<unknown, (json: Json, where: string) => ModelConfig>([
  ["llama", llama],
  ["qwen2", qwen2],
  ["qwen3", qwen3],
  ["qwen3_5_text", qwen3_5],
  ["gemma3_text", gemma3],
  ["gpt2", gpt2],
  ["mistral", mistral],
  ["smollm3", smollm3],
  ["phi3", phi3],
  ["granite", granite],
  ["granitemoehybrid", graniteMoeHybrid],
  ["lfm2", lfm2],
]);

/** The model_types of multimodal models, whose config.json has the language model's inside it. */
const TEXT_PARTS = new Map<unknown, (json: Json) => Json>([
  ["gemma3", gemma3TextPart],
  ["qwen3_5", qwen3_5TextPart],
]);

/** The language model's config, which for a text-only model is `json` itself. */
export function textPart(json: Json): Json {
  return TEXT_PARTS.get(json.model_type)?.(json) ?? json;
}

/** `where` is what errors call the file. */
export function parseModelConfig(json: Json, where: string): ModelConfig {
  const refusal = (why: string): InputError => new InputError(`${where}: ${why}.`);
  const family = FAMILIES.get(json.model_type);
  if (!family) {
    const known = [...FAMILIES.keys()].join(", ");
    throw refusal(`the model_type ${JSON.stringify(json.model_type)} is not supported. These are: ${known}`);
  }
  const other = [json.architectures ?? []].flat().find((name) => !/(ForCausalLM|LMHeadModel)$/.test(String(name)));
  if (other) throw refusal(`the architecture ${other} is not supported. It must be a causal language model`);

  const config = family(json, where);
  const { width, layers, heads, kvHeads, headWidth, hidden, vocabSize, rope, context } = config;
  if (heads % kvHeads !== 0) throw refusal("num_attention_heads must be a multiple of num_key_value_heads");
  if (headWidth % 2 !== 0) throw refusal("a head's width (head_dim, or the model's width over its heads) must be even");
  const rotated = rope ? rotaryWidth(rope, headWidth) : headWidth;
  if (rotated === 0 || rotated % 2 !== 0) throw refusal("partial_rotary_factor must select an even number of channels");
  const rows = layers * (2 * (heads + kvHeads) * headWidth + 3 * hidden) + 2 * vocabSize + (rope ? 0 : context);
  if (width * rows > MAX_PARAMETERS) {
    throw refusal(`its sizes come to over ${MAX_PARAMETERS / 1e9} billion parameters, which is the limit`);
  }
  return config;
}
