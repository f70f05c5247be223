// A Hugging Face folder with a very small Llama of made-up weights, written without a GPU.

import { join } from "node:path";
import { FileStore } from "../../server-runner/host/file-store.ts";
import { byteTokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import { writeSafetensors } from "../../src/io/safetensors.ts";

const WIDTH = 16;

export async function writeTinyModel(folder: string): Promise<void> {
  const tokenizer = byteTokenizer();
  const config = {
    model_type: "llama",
    vocab_size: tokenizer.vocabSize,
    hidden_size: WIDTH,
    intermediate_size: WIDTH,
    num_hidden_layers: 1,
    num_attention_heads: 2,
    tie_word_embeddings: false,
  };
  const linear = ["q", "k", "v", "o"].map((name) => `self_attn.${name}`).concat("mlp.gate", "mlp.up", "mlp.down");
  const norms = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"];
  const noise = (index: number): number => 0.1 * Math.sin(index ** 2);
  const letters = new Set(tokenizer.encode("abcdefghijklmnopqrstuvwxyz"));
  const table = [tokenizer.vocabSize, WIDTH];
  const tensors = [
    ...linear.map((name) => tensor(`model.layers.0.${name}_proj`, [WIDTH, WIDTH], noise)),
    ...norms.map((name) => tensor(`model.${name}`, [WIDTH], () => 1)),
    // Every embedding is near all ones, and only the letters' rows of the head agree with that: it writes letters.
    tensor("model.embed_tokens", table, (index) => 1 + noise(index)),
    tensor("lm_head", table, (index) => Number(letters.has(Math.floor(index / WIDTH))) * 2 + noise(index)),
  ];
  const files = {
    ...tokenizer.files,
    "config.json": JSON.stringify(config),
    "model.safetensors": writeSafetensors(tensors),
  };
  for (const [name, content] of Object.entries(files)) await new FileStore().write(join(folder, name), content);
}

function tensor(name: string, shape: number[], valueAt: (index: number) => number) {
  return {
    name: `${name}.weight`,
    shape,
    dtype: "F32" as const,
    async *chunks() {
      yield Float32Array.from({ length: shape[0] * (shape[1] ?? 1) }, (_, index) => valueAt(index));
    },
  };
}
