// Hot-swapping a LoRA adapter, as PEFT calls it: another adapter's values are written into the matrices that the model
// has, so nothing is compiled again. A lower rank, or a layer that it does not adapt, becomes zeros in B, and another
// scale is multiplied into B.

import { write } from "../autograd/parameters.ts";
import { InputError } from "../errors.ts";
import { planningDevice } from "../gpu/device.ts";
import type { Host } from "../host.ts";
import type { SafetensorsFile } from "../io/safetensors.ts";
import { CausalLM } from "./causal-lm.ts";
import { asSpelledIn } from "./match-weights.ts";
import { type ModelSource, withOtherAdapter } from "./model-source.ts";
import { type Adapters, loraScale } from "./peft.ts";
import { isEmbeddingOrHead } from "./saved-embeddings.ts";

/** `model` has adapters. It changes only once the whole of the new one has been read. */
export async function hotswapAdapter(
  host: Host,
  model: CausalLM,
  name: string,
  options: { otherBase?: boolean; signal?: AbortSignal },
): Promise<void> {
  const source = await withOtherAdapter(host, model.source, name, options);
  const refuse = (problem: string, advice = "Load the model again, with it as `adapter`"): never => {
    throw new InputError(`${name} cannot be swapped in: ${problem}. ${advice}.`);
  };
  if (hasEmbeddings(source) || hasEmbeddings(model.source)) refuse("one of the two adapters has its own embeddings");
  const planned = new CausalLM(planningDevice(), source);
  await planned.check();
  const [ours, theirs] = [model.adapters, planned.adapters] as Adapters[];
  const [rank, theirRank] = [ours.config.rank, theirs.config.rank];
  if (theirRank > rank)
    refuse(`its rank is ${theirRank}, and the model's is ${rank}`, `Load the model with \`loraR: ${theirRank}\``);
  const extra = theirs.adapted.find((weight) => !ours.adapted.includes(weight));
  if (extra) refuse(`it adapts ${extra}, and the model's adapter does not`);

  const file = source.adapterWeights as SafetensorsFile;
  const factors: Float32Array[] = [];
  for (const { name } of asSpelledIn(file, theirs.tensors)) factors.push(await file.readFloats(name));
  options.signal?.throwIfAborted();

  const scale = loraScale(theirs.config) / loraScale(ours.config);
  for (const [index, weight] of ours.adapted.entries()) {
    const [a, b] = [0, 1].map((which) => ours.tensors[2 * index + which].pieces[0]);
    const pair = theirs.adapted.indexOf(weight);
    const padded = new Float32Array(b.size);
    if (pair >= 0) {
      // The rest of A stays as it is. Were it zero too, those ranks would get no gradient.
      await write(a.view([theirRank, a.shape[1]]), factors[2 * pair]);
      for (const [at, value] of factors[2 * pair + 1].entries())
        padded[Math.floor(at / theirRank) * rank + (at % theirRank)] = scale * value;
    }
    await write(b, padded);
  }
}

function hasEmbeddings({ adapterWeights }: ModelSource): boolean {
  return [...(adapterWeights?.tensors.keys() ?? [])].some(isEmbeddingOrHead);
}
