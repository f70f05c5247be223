import { CausalLM } from "../../src/hf/causal-lm.ts";
import { openModelSource } from "../../src/hf/model-source.ts";
import type { Store } from "../../src/io/store.ts";
import type { Decoder } from "../../src/models/decoder.ts";
import { packTokens } from "../../src/models/packing.ts";
import { sharedDevice } from "../runs/fixtures.ts";

export async function decoderIn(store: Store, model: string, adapter?: string): Promise<Decoder> {
  const loaded = new CausalLM(
    await sharedDevice(),
    await openModelSource({ store, openDevice: sharedDevice }, { model, adapter }),
  );
  await loaded.load();
  return loaded.decoder;
}

/** [ids, vocabulary], in one causal pass with no cache. */
export function logitsOf(model: Decoder, ids: number[], window = ids.length) {
  const tokens = packTokens(model, Uint32Array.from(ids), Uint32Array.from(ids.keys()), (i) => [
    Math.max(0, i + 1 - window),
    i + 1,
  ]);
  return model.logits(model.forward(tokens)).read();
}
