// What stored runs depend on in each family. test/parity/families.test.ts compares the numbers with transformers'.

import { expect, test } from "vitest";
import { planningDevice } from "../../src/gpu/device.ts";
import { CausalLM } from "../../src/hf/causal-lm.ts";
import { fingerprintOf } from "../../src/hf/fingerprint.ts";
import { openModelSource } from "../../src/hf/model-source.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import { generateIds } from "../../src/models/generator.ts";
import { GREEDY } from "../../src/models/sampling.ts";

const SIZES = {
  vocab_size: 50,
  hidden_size: 16,
  intermediate_size: 24,
  num_hidden_layers: 3,
  num_attention_heads: 4,
  num_key_value_heads: 2,
};

async function sourceOf(config: object) {
  const store = new MemoryStore();
  await store.write("config.json", JSON.stringify(config));
  return openModelSource({ store, openDevice: async () => planningDevice() }, { model: "config.json" });
}

test.each([
  [
    "Llama with biases and linear RoPE scaling",
    {
      model_type: "llama",
      ...SIZES,
      attention_bias: true,
      mlp_bias: true,
      pad_token_id: -1,
      hidden_act: "gelu",
      rope_scaling: { type: "linear", factor: 2 },
      sliding_window: 4,
    },
    "28f58205b02d6172",
  ],
  [
    "Llama 3",
    {
      model_type: "llama",
      ...SIZES,
      tie_word_embeddings: true,
      rope_scaling: null,
      rope_parameters: { rope_type: "llama3", rope_theta: 5e5, factor: 32 },
    },
    "025343946a10ab19",
  ],
  [
    "Qwen 2 with its window off",
    { model_type: "qwen2", ...SIZES, sliding_window: 4, max_window_layers: 1 },
    "f2974d1029476d7f",
  ],
  [
    "Qwen 2 with a window",
    { model_type: "qwen2", ...SIZES, use_sliding_window: true, sliding_window: 4, max_window_layers: 1 },
    "e3b2edbe24ca5e2f",
  ],
  ["Qwen 3", { model_type: "qwen3", ...SIZES, mlp_bias: true, attention_bias: true }, "7fc60b851a01b630"],
  [
    "Qwen 3 with layer_types",
    {
      model_type: "qwen3",
      ...SIZES,
      head_dim: null,
      use_sliding_window: true,
      layer_types: ["sliding_attention", "full_attention", "sliding_attention"],
    },
    "0aa9bb66608ef4ea",
  ],
  [
    "Gemma 3 from transformers 4",
    {
      model_type: "gemma3_text",
      ...SIZES,
      sliding_window: 4,
      sliding_window_pattern: 2,
      rope_local_base_freq: 500,
      rope_scaling: { rope_type: "linear", factor: 8 },
    },
    "4b20ab064c3c6a83",
  ],
  [
    "Gemma 3 from transformers 5",
    {
      model_type: "gemma3_text",
      ...SIZES,
      pad_token_id: null,
      rope_parameters: {
        full_attention: { rope_type: "linear", factor: 8, rope_theta: 7e5 },
        sliding_attention: { rope_type: "default", rope_theta: 300 },
      },
    },
    "9df62bb4df07b658",
  ],
  [
    "Gemma 3 with a vision tower",
    {
      model_type: "gemma3",
      tie_word_embeddings: false,
      text_config: { ...SIZES, sliding_window: 3 },
      vision_config: { ...SIZES, image_size: 8, patch_size: 2 },
      mm_tokens_per_image: 4,
    },
    "64de77ecefeb27ec",
  ],
  [
    "GPT-2, untied and unscaled",
    {
      model_type: "gpt2",
      vocab_size: 50,
      n_embd: 16,
      n_layer: 2,
      n_head: 2,
      n_inner: 20,
      scale_attn_weights: false,
      tie_word_embeddings: false,
    },
    "303475a4f0d841e4",
  ],
])("%s keeps its fingerprint", async (_, config, start) => {
  expect((await fingerprintOf(await sourceOf(config))).slice(0, 16)).toBe(start);
});

test("LFM2-350M's config gives its published count of parameters", async () => {
  const source = await sourceOf({
    ...{ model_type: "lfm2", vocab_size: 65_536, hidden_size: 1024, num_hidden_layers: 16, num_attention_heads: 16 },
    ...{ block_ff_dim: 6656, block_auto_adjust_ff_dim: true, full_attn_idxs: [2, 5, 8, 10, 12, 14] },
  });
  const { decoder } = new CausalLM(planningDevice(), source, { trains: true });
  expect(decoder.parameters().reduce((sum, { size }) => sum + size, 0)).toBe(354_483_968);
});

test("parameters keep their order", async () => {
  const source = await sourceOf({ model_type: "gemma3_text", ...SIZES, num_hidden_layers: 1 });
  const { decoder, weights } = new CausalLM(planningDevice(), source, { trains: true });
  // A fused matrix goes by the name of its first part.
  const names = decoder.parameters().map(({ region }) => {
    const weight = weights.find(
      ({ pieces: [piece] }) => piece.region.storage === region.storage && piece.region.offset === region.offset,
    );
    return weight?.name.split(".").at(-2);
  });
  expect(names.join(" ")).toBe(
    "norm embed_tokens input_layernorm q_proj o_proj pre_feedforward_layernorm gate_proj down_proj " +
      "q_norm k_norm post_attention_layernorm post_feedforward_layernorm",
  );
});

test.each([
  [{ model_type: "constructor" }, "These are: llama, "],
  [{ model_type: "lfm2", layer_types: ["conv"] }, "one entry for each layer"],
  [{ model_type: "qwen3_5_text", linear_num_value_heads: 24 }, "a multiple of linear_num_key_heads"],
  [{ model_type: "qwen3_5", text_config: { layer_types: ["linear_attention"] } }, "one entry for each layer"],
  [{ model_type: "llama", hidden_act: "relu" }, '"hidden_act" is not supported'],
  [{ model_type: "qwen2", rope_scaling: { type: "yarn", factor: 4 } }, '"yarn" is not default, linear or llama3'],
  [{ model_type: "qwen3", num_key_value_heads: 5 }, "must be a multiple of num_key_value_heads"],
  [{ model_type: "mistral", partial_rotary_factor: 0.5 }, '"partial_rotary_factor" is not supported'],
  [{ model_type: "smollm3", no_rope_layers: [1, 0] }, '"no_rope_layers" is not supported'],
  [{ model_type: "phi3", partial_rotary_factor: 0.1 }, "an even number of channels"],
  [{ model_type: "phi3", rope_scaling: { type: "linear", factor: 2 } }, "It must be default or longrope"],
  [{ model_type: "phi3", rope_scaling: { type: "su", short_factor: [1] } }, "each of the 48 rotated pairs"],
  [{ model_type: "granitemoehybrid", num_local_experts: 0 }, "and none Mamba"],
  [{ model_type: "granitemoehybrid", num_local_experts: 0, layer_types: ["attention", "mamba"] }, "and none Mamba"],
  [{ model_type: "granitemoehybrid", layer_types: ["attention"] }, '"num_local_experts" is not supported'],
  [{ model_type: "llama", hidden_size: 2 ** 30 }, "1000 billion parameters"],
])("the config %j is refused", async (config, message) => {
  await expect(async () => fingerprintOf(await sourceOf(config))).rejects.toThrow(message);
});

test("a sequence that would need LongRoPE's long factors is refused", async () => {
  const rope_scaling = { type: "longrope", short_factor: [1, 2], long_factor: [3, 4] };
  const source = await sourceOf({ model_type: "phi3", ...SIZES, original_max_position_embeddings: 8, rope_scaling });
  const { decoder } = new CausalLM(planningDevice(), source);
  const ids = (length: number): number[] => Array(length).fill(1);
  const message = "has 8 positions, since LongRoPE's long_factor is not supported";
  // An answer's last token is no input.
  decoder.pack([{ prompt: ids(5), answers: [ids(4), ids(4)] }]);
  expect(() => decoder.pack([{ prompt: ids(5), answers: [ids(5)] }])).toThrow(message);
  const tokens = generateIds(decoder, ids(9), { ...GREEDY, maxNewTokens: 1, seed: 0, stopIds: [] });
  await expect(tokens.next()).rejects.toThrow(message);
});
