// Interpretability for one text: a decoder's log-probabilities, its next-token logits, and its attention maps.

import { Compiler } from "../autograd/compile.ts";
import { uploaded } from "../autograd/create.ts";
import { attention } from "../autograd/ops/attention.ts";
import { embedding } from "../autograd/ops/vocabulary.ts";
import { type Tensor, withRecording } from "../autograd/tensor.ts";
import { TILE } from "../kernels/attention/mask.ts";
import type { Decoder } from "../models/decoder.ts";
import { column, packTokens, type Tokens } from "../models/packing.ts";

/** For each token after the first, its log-probability given those before it. */
export async function tokenLogProbs(model: Decoder, ids: readonly number[]): Promise<Float32Array> {
  const tokens = causalTokens(model, ids);
  const targets = Uint32Array.from({ length: tokens.ids.size }, (_, i) => ids[i + 1] ?? 0);
  const [values] = await readAll(() => [model.targetLogProbs(model.forward(tokens), column(model.device, targets))]);
  return values.slice(0, ids.length - 1);
}

/** The logits of the token that would follow: [vocabulary]. */
export async function logitsAfter(model: Decoder, ids: readonly number[]): Promise<Float32Array> {
  const last = column(model.device, Uint32Array.of(ids.length - 1));
  const [logits] = await readAll(() => [model.logits(embedding([model.forward(causalTokens(model, ids))], last))]);
  return logits;
}

/**
 * The attention probabilities, [queries, keys], by layer and head. A layer without attention has no heads.
 *
 * FlashAttention never stores these, but it returns their product with V. With columns of the identity matrix in place
 * of V, that product is the probabilities themselves, `headWidth` keys at a time.
 */
export async function attentionMaps(model: Decoder, ids: readonly number[]): Promise<Float32Array[][]> {
  const { heads, kvHeads, headWidth, attentionScale, mixers } = model.config;
  const [count, tokens] = [ids.length, causalTokens(model, ids)];
  const shape = [tokens.ids.size, kvHeads, headWidth];
  const probes = Array.from({ length: Math.ceil(count / headWidth) }, (_, probe) => {
    const isOne = (at: number): boolean =>
      Math.floor(at / kvHeads / headWidth) === probe * headWidth + (at % headWidth);
    const values = Float32Array.from({ length: shape[0] * kvHeads * headWidth }, (_, at) => Number(isOne(at)));
    return uploaded(model.device, values, shape);
  });
  const parts = await readAll(() => {
    const results: Tensor[] = [];
    model.forward(tokens, {
      observe: ({ q, k, mask }) => results.push(...probes.map((v) => attention(q, k, v, mask, attentionScale))),
    });
    return results;
  });
  const attending = [...mixers.keys()].filter((layer) => mixers[layer] === "attention");
  return mixers.map((mixer, layer) =>
    Array.from({ length: mixer === "attention" ? heads : 0 }, (_, head) =>
      new Float32Array(count * count).map((_, at) => {
        const [query, key] = [Math.floor(at / count), at % count];
        const part = parts[attending.indexOf(layer) * probes.length + Math.floor(key / headWidth)];
        return part[(query * heads + head) * headWidth + (key % headWidth)];
      }),
    ),
  );
}

/** Padded to whole attention tiles. As in generation, a token past the model's context sees only the latest tokens. */
export function causalTokens(model: Decoder, ids: readonly number[]): Tokens {
  const length = Math.ceil(ids.length / TILE) * TILE;
  return packTokens(
    model,
    Uint32Array.from({ length }, (_, i) => ids[i] ?? 0),
    Uint32Array.from({ length }, (_, i) => (i < ids.length ? i : 0)),
    (i) => (i < ids.length ? [Math.max(0, i + 1 - model.config.context), i + 1] : []),
  );
}

/** Reading the tensors one by one would run the model again for each. */
async function readAll(trace: () => Tensor[]): Promise<Float32Array[]> {
  const program = new Compiler(() => withRecording(false, trace));
  try {
    const values: Float32Array[] = [];
    for (const result of await program.run([])) values.push((await result.read()) as Float32Array);
    return values;
  } finally {
    program.dispose();
  }
}
