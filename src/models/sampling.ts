// From logits to one token, in the order that transformers uses: temperature, then top-k, then top-p.

import { GpuError } from "../errors.ts";

export interface Sampling {
  /** 0 always takes the likeliest token. */
  readonly temperature: number;
  /** Keeps the k likeliest tokens. 0 keeps all. */
  readonly topK: number;
  /** Keeps the fewest likeliest tokens whose probabilities add up to this. */
  readonly topP: number;
}

/** `draw` is uniform in [0, 1). */
export function sampleToken(logits: Float32Array, { temperature, topK, topP }: Sampling, draw: number): number {
  if (!logits.every(Number.isFinite))
    throw new GpuError("The model's output is not finite: its weights are damaged or have diverged.", {
      reason: "diverged",
    });
  const best = logits.reduce((leader, logit, id) => (logit > logits[leader] ? id : leader), 0);
  if (temperature === 0) return best;

  const weights = Float64Array.from(logits, (logit) => Math.exp((logit - logits[best]) / temperature));
  const totalOf = (ids: Uint32Array): number => ids.reduce((sum, id) => sum + weights[id], 0);
  /** The first place at which the running total passes `limit`. */
  const placeOf = (ids: Uint32Array, limit: number): number => {
    let total = 0;
    const place = ids.findIndex((id) => {
      total += weights[id];
      return total > limit;
    });
    return place < 0 ? ids.length - 1 : place;
  };

  let ids: Uint32Array = Uint32Array.from(logits.keys());
  if (topK > 0 || topP < 1) ids.sort((a, b) => logits[b] - logits[a] || a - b);
  if (topK > 0) ids = ids.subarray(0, topK);
  if (topP < 1) ids = ids.subarray(0, placeOf(ids, topP * totalOf(ids) * (1 - 1e-9)) + 1);
  return ids[placeOf(ids, draw * totalOf(ids))];
}
