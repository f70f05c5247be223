import { expect, test } from "vitest";
import { tensor } from "../../src/index.ts";
import { checkedId, GREEDY, type Sampling, SeenIds, sampleTokens, samplingInputs } from "../../src/models/sampling.ts";
import { runPoisoned } from "../support/check-op.ts";
import { fullDevice } from "../support/devices.ts";
import * as ref from "../support/reference.ts";

const PLAIN = { ...GREEDY, temperature: 1 };

/** Each draw gets the same logits. */
async function sampled(
  logits: ArrayLike<number>,
  settings: Partial<Sampling>,
  draws: number[],
  seenIds = (_row: number) => [0, 1],
): Promise<number[]> {
  const device = await fullDevice();
  const rows = Float32Array.from(draws.flatMap(() => Array.from(logits)));
  const seen = new SeenIds(draws.length, logits.length);
  for (const row of draws.keys()) seen.add(row, seenIds(row));
  const inputs = samplingInputs(device, { ...PLAIN, ...settings }, draws, seen);
  const [ids] = await runPoisoned(device, [sampleTokens(tensor(device, rows, [draws.length, logits.length]), inputs)]);
  return [...ids].map(checkedId);
}

test.each([
  [{}, [1, 4, 2, 3]],
  [{ temperature: 0 }, [0, 1, 0, 0]],
  [{ temperature: 1e-30 }, [0, 1, 0, 0]],
  [{ temperature: 0.5 }, [1, 16, 4, 9]],
  [{ topK: 2 }, [0, 4, 0, 3]],
  [{ topK: 9 }, [1, 4, 2, 3]],
  [{ topP: 0.7 }, [0, 4, 0, 3]],
  [{ topP: 0.75 }, [0, 4, 2, 3]],
  [{ topP: 0 }, [0, 1, 0, 0]],
  [{ topK: 2, topP: 0.5 }, [0, 1, 0, 0]],
  [{ minP: 0.6 }, [0, 4, 0, 3]],
  [{ minP: 0.3, temperature: 0.5 }, [0, 16, 0, 9]],
  [{ minP: 1 }, [0, 1, 0, 0]],
  // The first two ids have been seen, and doubling a logarithm squares its probability.
  [{ repetitionPenalty: 2 }, [1, 16, 20, 30]],
  [{ repetitionPenalty: 2, temperature: 0 }, [0, 0, 0, 1]],
])("%j draws in the proportions %j", async (settings, weights) => {
  const total = ref.total(weights);
  const draws = Array.from({ length: total }, (_, i) => (i + 0.5) / total);
  const ids = await sampled([0.1, 0.4, 0.2, 0.3].map(Math.log), settings, draws);
  expect(ids).toEqual(weights.flatMap((weight, id) => Array(weight).fill(id)));
});

test.for([{}, { topK: 50 }, { topP: 0.9, temperature: 0.7 }, { topK: 3000, topP: 0.5 }])(
  "with %j, each draw falls in its token's share of a large vocabulary, as float64 has it",
  async (settings) => {
    const { temperature, topK, topP } = { ...PLAIN, ...settings };
    const logits = ref.noise(50_257).map((x) => 9 * x - 2);
    const weightOf = (id: number) => Math.exp(logits[id] / temperature);
    const ranked = [...logits.keys()].sort((a, b) => logits[b] - logits[a]).slice(0, topK || undefined);
    let [least, missing] = [Infinity, topP * ref.total(ranked.map(weightOf))];
    for (const id of ranked) if (missing > 0) [least, missing] = [logits[id], missing - weightOf(id)];
    const kept = [...logits.keys()].filter((id) => logits[id] >= least);
    const shareBelow = (end: number) =>
      ref.total(kept.filter((id) => id < end).map(weightOf)) / ref.total(kept.map(weightOf));

    const draws = [0, 0.013, 0.37, 0.5, 0.91, 1 - 2 ** -32];
    for (const [row, id] of (await sampled(logits, settings, draws)).entries()) {
      expect(logits[id]).toBeGreaterThanOrEqual(least);
      expect(draws[row]).toBeGreaterThan(shareBelow(id) - 1e-5);
      expect(draws[row]).toBeLessThan(shareBelow(id + 1) + 1e-5);
    }
  },
);

test("greedy takes the first of equal logits, and top-k keeps them all", async () => {
  const logits = new Float32Array(700).fill(-5).fill(-1, 300, 302).fill(-1, 699);
  expect(await sampled(logits, { temperature: 0 }, [0.9])).toEqual([300]);
  expect(await sampled(logits, { topK: 1 }, [0.1, 0.5, 0.9])).toEqual([300, 301, 699]);
});

test.for([Number.NaN, Infinity, -Infinity])("a logit of %s is an error, not a token", async (bad) => {
  for (const temperature of [0, 1]) await expect(sampled([1, bad], { temperature }, [0])).rejects.toThrow("not finite");
});

test("each row is penalized for its own ids, and a positive logit is divided", async () => {
  const logits = new Float32Array(70).fill(3, 31, 32).fill(4, 32, 33).fill(5, 69);
  const seen = [[], [69], [69, 32, 70], [31, 32, 69]];
  const settings = { temperature: 0, repetitionPenalty: 2 };
  expect(await sampled(logits, settings, [0, 0, 0, 0], (row) => seen[row])).toEqual([69, 32, 31, 69]);
});
