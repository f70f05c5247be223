import { expect, test } from "vitest";
import { type Tensor, withRecording } from "../../src/autograd/tensor.ts";
import { attachAdapters } from "../../src/hf/peft.ts";
import { Decoder } from "../../src/models/decoder.ts";
import { parseModelConfig } from "../../src/models/families/index.ts";
import { attentionMaps, causalTokens, logitsAfter, tokenLogProbs } from "../../src/profiling/inspect.ts";
import { logitsOf } from "../models/logits.ts";
import { largestGap, SPECK, sharedDevice } from "../runs/fixtures.ts";

const device = await sharedDevice();
const ids = Array.from({ length: 37 }, (_, i) => (i * i) % 50);

function decoderOf(json: object): Decoder {
  const common = { vocab_size: 50, initializer_range: 0.3, max_position_embeddings: 64 };
  return new Decoder(device, parseModelConfig({ ...common, ...json }, "config"), { seed: 7 });
}

const GROUPED = { ...SPECK, num_attention_heads: 4, num_key_value_heads: 2, head_dim: 8 };
const FAMILIES = {
  "Llama, with grouped heads": GROUPED,
  "Qwen 3, with head norms": { ...GROUPED, model_type: "qwen3" },
  "Gemma 3, with its own scale and a window": {
    ...GROUPED,
    model_type: "gemma3_text",
    query_pre_attn_scalar: 3,
    sliding_window: 5,
    layer_types: ["sliding_attention", "full_attention"],
  },
  "GPT-2": { model_type: "gpt2", n_embd: 16, n_head: 2, n_layer: 2, n_positions: 64 },
};

test.each(Object.entries(FAMILIES))("the maps times V give what attention gave: %s", async (_, json) => {
  const model = decoderOf(json);
  const { heads, kvHeads, headWidth, local } = model.config;
  const seen: Record<string, Tensor>[] = [];
  withRecording(false, () => model.forward(causalTokens(model, ids), { observe: (tensors) => seen.push(tensors) }));
  const maps = await attentionMaps(model, ids);
  expect(maps.map(({ length }) => length)).toEqual([heads, heads]);

  for (const [layer, { v, mixed }] of seen.entries()) {
    const values = await v.read();
    const actual = (await mixed.read()).subarray(0, ids.length * heads * headWidth);
    const product = Array.from(actual, (_, at) => {
      const [query, head] = [Math.floor(at / headWidth / heads), Math.floor(at / headWidth) % heads];
      const start = Math.floor((head * kvHeads) / heads) * headWidth + (at % headWidth);
      const term = (key: number) =>
        maps[layer][head][query * ids.length + key] * values[key * kvHeads * headWidth + start];
      return ids.reduce((sum, _, key) => sum + term(key), 0);
    });
    expect(largestGap(product, actual)).toBeLessThan(1e-5);

    const row = [...maps[layer][1].subarray(20 * ids.length, 21 * ids.length)];
    expect(row.reduce((sum, share) => sum + share)).toBeCloseTo(1, 5);
    const keysSeen = [row.findIndex((share) => share > 0), row.findLastIndex((share) => share > 0)];
    expect(keysSeen).toEqual([local?.layers.includes(layer) ? 16 : 0, 20]);
  }
});

test("a layer without attention has no maps, and the others keep their places", async () => {
  const lfm2 = { ...GROUPED, model_type: "lfm2", block_auto_adjust_ff_dim: false };
  const model = decoderOf({ ...lfm2, num_hidden_layers: 3, full_attn_idxs: [1] });
  const maps = await attentionMaps(model, ids);
  expect(maps.map(({ length }) => length)).toEqual([0, 4, 0]);
  expect(maps[1][3].reduce((sum, share) => sum + share)).toBeCloseTo(ids.length, 3);
});

test("the maps follow a LoRA adapter", async () => {
  const model = decoderOf(GROUPED);
  const [[before]] = await attentionMaps(model, ids);
  const lora = { rank: 2, alpha: 4, targets: ["q_proj"], dropout: 0, init: "default", rslora: false } as const;
  const [b] = attachAdapters(model, lora, 1).tensors[1].pieces;
  expect(largestGap((await attentionMaps(model, ids))[0][0], before)).toBeLessThan(1e-6);
  await b.write(Float32Array.from({ length: b.size }, (_, i) => Math.sin(i)));
  expect(largestGap((await attentionMaps(model, ids))[0][0], before)).toBeGreaterThan(0.05);
});

test("the tokens' probabilities and the next logits are those of a plain pass, also past the context", async () => {
  const model = decoderOf({ ...GROUPED, max_position_embeddings: 20 });
  const whole = await logitsOf(model, ids, 20);
  const rowOf = (position: number) => [...whole.subarray(50 * position, 50 * (position + 1))];
  const expected = ids
    .slice(1)
    .map((id, at) => rowOf(at)[id] - Math.log(rowOf(at).reduce((sum, x) => sum + Math.exp(x), 0)));
  expect(largestGap(await tokenLogProbs(model, ids), expected)).toBeLessThan(1e-4);
  for (const count of [1, 33]) {
    expect(largestGap(await logitsAfter(model, ids.slice(0, count)), rowOf(count - 1))).toBeLessThan(1e-4);
  }
});

test("at a vocabulary of 150,000, the logits of all tokens never exist together", async () => {
  const config = parseModelConfig({ ...GROUPED, vocab_size: 150_000 }, "config");
  const model = new Decoder(device.lend(), config);
  const long = Array.from({ length: 128 }, (_, i) => 1000 * i);
  expect(await tokenLogProbs(model, long)).toHaveLength(127);
  expect(await logitsAfter(model, long)).toHaveLength(150_000);
  const [table, allLogits] = [150_000 * 16 * 4, 150_000 * 128 * 4];
  expect(model.device.memory.peak - table).toBeLessThan(allLogits / 5);
  model.device.destroy();
});
