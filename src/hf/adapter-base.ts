// Ties a LoRA adapter to its base model. On other weights an adapter loads without an error and gives nonsense, so
// ours carry their base's fingerprint, in the metadata of their safetensors file, which PEFT ignores.

import { sizeOf } from "../autograd/graph.ts";
import { InputError } from "../errors.ts";
import { Checksum } from "../io/checksum.ts";
import { f32ToBf16, f32ToF16 } from "../io/floats.ts";
import type { FloatDtype } from "../io/safetensors.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";
import { describeDecoder, fingerprintOf } from "./fingerprint.ts";
import { configOf, type ModelSource } from "./model-source.ts";
import { initialValues } from "./weights.ts";

export type BaseFingerprint = { base_config: string; base_weights: string };

/**
 * Covers the architecture and the start of each weight. `tensors` are in the model's order and are rounded to `dtype`,
 * so the result survives saving the base. Without a file, they give their random initialization. A quantized file
 * has its original's, so an adapter of either fits the other.
 */
export async function baseFingerprint(
  source: ModelSource,
  tensors: readonly NamedTensor[],
  dtype: FloatDtype,
): Promise<BaseFingerprint> {
  const weights = new Checksum();
  for (const { name, shape, pieces } of tensors) {
    const count = Math.min(sizeOf(shape), 256);
    const values = (await source.weights?.readFloats(name, 0, count)) ?? initialValues(pieces[0]).subarray(0, count);
    weights.update(dtype === "F32" ? values : dtype === "F16" ? f32ToF16(values, `"${name}"`) : f32ToBf16(values));
  }
  const config = new Checksum().update(JSON.stringify(describeDecoder(configOf(source))));
  return { base_config: config.hex(), base_weights: source.weights?.metadata.original_weights ?? weights.hex() };
}

/** Refuses a base that is not the adapter's own. An adapter from PEFT says nothing by which to tell. */
export async function checkBase(source: ModelSource, fingerprint: () => Promise<BaseFingerprint>): Promise<void> {
  const change = await changeOf(source, fingerprint);
  if (!change) return;
  const { origin, adapterOrigin, trainedOn } = source;
  const base = origin ?? source.name;
  const since = trainedOn?.name === origin ? "has changed since" : `is not ${trainedOn?.name}, on which`;
  throw new InputError(
    `${base} ${since} the adapter ${adapterOrigin} was trained: ${change}.\n` +
      "Give the original as `model` (on the Hub, owner/name@COMMIT), and the adapter as `adapter`.\n" +
      "To apply it to this model on purpose, add `otherBase`.",
  );
}

async function changeOf(source: ModelSource, fingerprint: () => Promise<BaseFingerprint>): Promise<string | undefined> {
  const { trainedOn, adapterWeights } = source;
  // A dry run leaves the weights of a base on the Hub, and so has nothing to compare.
  if (!trainedOn || (source.origin && !source.weights)) return undefined;
  const saved = adapterWeights?.metadata;
  if (saved?.base_weights) {
    const now = await fingerprint();
    if (now.base_weights !== saved.base_weights) return "its weights differ";
    return now.base_config === saved.base_config ? undefined : "its config.json describes another architecture";
  }
  if (!trainedOn.run) return undefined;
  const { fingerprint: recorded, tokenizer } = trainedOn.run;
  const now = await fingerprintOf({ ...source, tokenizer, adapterWeights: undefined });
  return now === recorded ? undefined : "its weights or its config.json differ";
}
