// Matches a decoder's weights to the tensors of a file, whose names depend on the version of transformers that saved
// it.

import { sizeOf } from "../autograd/graph.ts";
import { InputError } from "../errors.ts";
import { TRANSFER_SIZE } from "../gpu/transfer.ts";
import type { SafetensorsFile } from "../io/safetensors.ts";
import type { Decoder } from "../models/decoder.ts";
import type { NamedTensor } from "../nn/named-tensor.ts";
import { bareName, isOfTower, namedWeights } from "./weight-names.ts";
import { checkTensors } from "./weights.ts";

const HEAD = "lm_head.weight";
/** Buffers that follow from the config, and a vision tower's own pooling head, which a language model never runs. */
const UNUSED = /rotary_emb\.inv_freq$|\.position_ids$|vision_tower\.(vision_model\.)?head\./;

/** The tensors under the names that `file` has for them. */
export function asSpelledIn(file: SafetensorsFile, tensors: readonly NamedTensor[]): NamedTensor[] {
  const spellings = new Map([...file.tensors.keys()].map((name) => [bareName(name), name]));
  return tensors.map((tensor) => ({ ...tensor, name: spellings.get(bareName(tensor.name)) ?? tensor.name }));
}

/** `namedWeights` under the names that this file uses. A file with more, fewer or other tensors is refused. */
export async function matchWeights(model: Decoder, file: SafetensorsFile): Promise<NamedTensor[]> {
  const { roots, norm, buffers = [], leftOut } = model.config.names;
  const head = [HEAD, `language_model.${HEAD}`].find((name) => file.tensors.has(name));
  const root = roots.find((candidate) => file.tensors.has(`${candidate}${norm}.weight`));
  const weights = asSpelledIn(file, namedWeights(model, root)).map((weight) =>
    head && weight.name.endsWith(HEAD) ? { ...weight, name: head } : weight,
  );
  const embedding = weights[0].name;
  if (model.config.tied && head) {
    // A tied matrix is stored under either name, or under both.
    if (!file.tensors.has(embedding)) weights[0] = { ...weights[0], name: head };
    else if (!(await areEqual(file, embedding, head))) {
      throw new InputError(
        `${file.name}: the config ties ${head} to the embedding, but the two differ.\n` +
          'Set "tie_word_embeddings" to false in config.json.',
      );
    }
  }
  const isUnused = (name: string): boolean =>
    UNUSED.test(name) || buffers.some((end) => name.endsWith(end)) || (!model.tower && isOfTower(name));
  checkTensors(weights, file, (name) => name === head || isUnused(name) || Boolean(leftOut?.test(name)));
  return weights;
}

async function areEqual(file: SafetensorsFile, first: string, second: string): Promise<boolean> {
  const [shape, other] = [first, second].map((name) => file.tensors.get(name)?.shape ?? []);
  if (`${shape}` !== `${other}`) return false;
  for (let start = 0, size = sizeOf(shape); start < size; start += TRANSFER_SIZE) {
    const count = Math.min(TRANSFER_SIZE, size - start);
    const [a, b] = [await file.readFloats(first, start, count), await file.readFloats(second, start, count)];
    if (a.some((value, index) => !Object.is(value, b[index]))) return false;
  }
  return true;
}
