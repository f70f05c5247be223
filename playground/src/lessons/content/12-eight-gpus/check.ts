import { parameter, type Tensor, tensor } from "../../../../../src/index.ts";
import { type Check, demandClose, functionOf, noise, sumOver, tensorOf } from "../../sandbox/check.ts";

const WIDTH = 13;
/** The tokens on each rank. */
const BATCHES = [
  [2, 9, 3],
  [2, 17, 5, 3, 11, 2, 29, 7],
];

export const exercise: Check = async (attempt) => {
  const device = await attempt.openDevice();
  const combine = functionOf(attempt, "combine");
  const w = parameter(device, noise(WIDTH, 0));

  function gradientOf(values: number[]): Tensor {
    const error = tensor(device, values, [values.length / WIDTH, WIDTH]).sub(w);
    return error.mul(error).sum(1).mean().backward().of(w);
  }

  for (const counts of BATCHES) {
    const shards = counts.map((tokens, rank) => noise(tokens * WIDTH, rank + 1));
    const ranks = shards.map((shard, rank) => ({ gradient: gradientOf(shard), tokens: counts[rank] }));
    const own: ArrayLike<number>[] = [];
    for (const { gradient } of ranks) own.push(await gradient.read());
    const whole = [...(await gradientOf(shards.flat()).read())];
    const yours = await tensorOf("combine", combine(ranks), [WIDTH]).read();
    attempt.draw.plot("The gradient of each weight", { "whole batch": whole, yours }, undefined, "whole batch");
    demandClose(`With ${counts.join(", ")} tokens on the ranks, the gradient`, yours, whole, {
      "That is the mean of the means.": whole.map((_, i) => sumOver(own.length, (rank) => own[rank][i]) / own.length),
      "Now divide by all the tokens.": whole.map((value) => value * sumOver(counts.length, (rank) => counts[rank])),
    });
  }
  return "On three ranks and on eight, it is the whole batch's gradient.";
};
