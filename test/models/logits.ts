import { tensor } from "../../src/autograd/create.ts";
import type { Store } from "../../src/formats/store.ts";
import { encodeMask } from "../../src/kernels/attention-mask.ts";
import { Decoder } from "../../src/models/decoder.ts";
import { loadWeights } from "../../src/models/weight-names.ts";
import { configOf, openModelSource } from "../../src/trainers/model-source.ts";
import { sharedDevice } from "../trainers/fixtures.ts";

export async function decoderIn(store: Store, folder: string): Promise<Decoder> {
  const source = await openModelSource(store, folder);
  const model = new Decoder(await sharedDevice(), configOf(source));
  if (source.weights) await loadWeights(model, source.weights);
  return model;
}

/** [ids, vocabulary], in one causal pass with no cache. */
export function logitsOf(model: Decoder, ids: number[], window = ids.length) {
  const column = (values: Iterable<number>) => tensor(model.device, Uint32Array.from(values));
  const mask = encodeMask(ids.length, ids.length, (i) => [Math.max(0, i + 1 - window), i + 1]);
  return model.logits(model.forward({ ids: column(ids), positions: column(ids.keys()), mask: column(mask) })).read();
}
