// A host whose base/ holds a tiny pretrained model, written without a GPU.

import { byteTokenizer } from "../../src/data/tokenizers/tokenizer.ts";
import { planningDevice } from "../../src/gpu/device.ts";
import { namedWeights } from "../../src/hf/weight-names.ts";
import type { Host } from "../../src/host.ts";
import { MemoryStore } from "../../src/io/memory-store.ts";
import { writeSafetensors } from "../../src/io/safetensors.ts";
import { Decoder } from "../../src/models/decoder.ts";
import { parseModelConfig } from "../../src/models/families/index.ts";
import { SPECK, sharedDevice } from "../runs/fixtures.ts";
import { count, noise } from "../support/reference.ts";

export const PAIRS = [
  { prompt: "One", chosen: " yes", rejected: " no, no" },
  { prompt: "A longer one:", chosen: " yes!", rejected: "n" },
  { prompt: "3", chosen: " yes", rejected: " no" },
  { prompt: "Four", chosen: " y", rejected: " never" },
];

export async function writeBase({ store }: Pick<Host, "store">, folder: string, seed = 0, layers = 1): Promise<void> {
  const config = { ...SPECK, num_hidden_layers: layers, vocab_size: 256, max_position_embeddings: 64 };
  const weights = namedWeights(new Decoder(planningDevice(), parseModelConfig(config, "config.json")));
  const tensors = weights.map(({ name, shape }, index) => ({
    name,
    shape,
    dtype: "F32" as const,
    async *chunks() {
      yield noise(count(shape), seed + index).map((value) => (shape.length === 1 ? 1 : 0) + 0.3 * value);
    },
  }));
  const files = { ...byteTokenizer().files, "config.json": JSON.stringify(config) };
  for (const [name, content] of Object.entries({ ...files, "model.safetensors": writeSafetensors(tensors) }))
    await store.write(`${folder}/${name}`, content);
}

export async function hostWithBase(): Promise<Host> {
  const host = { store: new MemoryStore(), openDevice: sharedDevice };
  await writeBase(host, "base");
  return host;
}
