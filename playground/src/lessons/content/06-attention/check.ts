import { tensor } from "../../../../../src/index.ts";
import { type Check, demand, demandClose, functionOf, noise, sumOver, tensorOf } from "../../sandbox/check.ts";

/** [tokens, tokens], in float64. */
function weightsOf(q: number[], k: number[], width: number, scale: number, causal: boolean): number[] {
  const tokens = [...Array(q.length / width).keys()];
  return tokens.flatMap((query) => {
    const score = (key: number): number => scale * sumOver(width, (i) => q[query * width + i] * k[key * width + i]);
    const row = tokens.map((key) => (causal && key > query ? 0 : Math.exp(score(key))));
    return row.map((weight) => weight / sumOver(row.length, (key) => row[key]));
  });
}

export const exercise: Check = async (attempt) => {
  const device = await attempt.openDevice();
  const attend = functionOf(attempt, "causalAttention");
  async function run(tokens: number, ...inputs: number[][]): Promise<ArrayLike<number>> {
    const [q, k, v] = inputs.map((values) => tensor(device, values, [tokens, values.length / tokens]));
    return tensorOf("causalAttention", attend(q, k, v), v.shape).read();
  }

  // With the identity as its values, attention gives its own weights.
  const [q, k] = [1, 2].map((seed) => noise(9 * 5, seed).map((value) => 2 * value));
  const identity = Array.from({ length: 9 * 9 }, (_, at) => Number(at % 10 === 0));
  const weights = await run(9, q, k, identity);
  attempt.draw.heatmap("Your weights, for random queries and keys", weights, [...Array(9).keys()]);
  const firstRow = sumOver(9, (key) => weights[key]);
  demand(
    !(Math.abs(firstRow - 1) > 1e-3),
    "A query's weights must add up to 1: mask first, then softmax over the last axis.",
  );
  demand(!(weights[8] > 0 && weights[9 * 8] === 0), "The mask is the wrong way round: it hides the earlier tokens.");
  demand(weights[9 * 8 + 8] !== 0, "The mask hides each token from itself. Hide only where key > query.");
  demandClose("The map of weights", weights, weightsOf(q, k, 5, 5 ** -0.5, true), {
    "Tokens see later ones, and the scores are not scaled.": weightsOf(q, k, 5, 1, false),
    "The scale is right, but tokens still see later ones.": weightsOf(q, k, 5, 5 ** -0.5, false),
    "The mask is right, but the scores are not divided by √width.": weightsOf(q, k, 5, 1, true),
    "The scores are divided by the width, not by its square root.": weightsOf(q, k, 5, 1 / 5, true),
    "The scale is √width, not √tokens.": weightsOf(q, k, 5, 9 ** -0.5, true),
    "The scores are multiplied by √width. Divide them.": weightsOf(q, k, 5, 5 ** 0.5, true),
  });

  const [queries, keys, values] = [3, 4, 5].map((seed) => noise(7 * 3, seed));
  const mix = weightsOf(queries, keys, 3, 3 ** -0.5, true);
  const mixed = values.map((_, at) =>
    sumOver(7, (key) => mix[Math.floor(at / 3) * 7 + key] * values[3 * key + (at % 3)]),
  );
  demandClose("For 7 tokens of width 3, the result", await run(7, queries, keys, values), mixed);
  return "It matches float64 at two sizes, and no token sees a later one.";
};
