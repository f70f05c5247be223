import { parameter, type Tensor, tensor } from "../../../../../src/index.ts";
import { type Check, demandClose, functionOf, noise, sumOver, tensorOf } from "../../sandbox/check.ts";

const PAIRS = 7;

export const exercise: Check = async (attempt) => {
  const device = await attempt.openDevice();
  const written = functionOf(attempt, "dpoLoss");
  function lossOf(chosen: Tensor, others: number[][], beta: number): Tensor {
    const [rejected, chosenBefore, rejectedBefore] = others.map((values) => tensor(device, values));
    const reference = { chosen: chosenBefore, rejected: rejectedBefore };
    return tensorOf("dpoLoss", written({ chosen, rejected }, reference, beta), []);
  }

  const [chosen, ...others] = [1, 2, 3, 4].map((seed) => noise(PAIRS, seed).map((value) => 4 * value - 9));
  const [rejected, chosenBefore, rejectedBefore] = others;
  const gaps = chosen.map((value, i) => value - rejected[i]);
  const moves = gaps.map((gap, i) => gap - (chosenBefore[i] - rejectedBefore[i]));
  const exact = (margins: number[], beta: number): number[] => [
    sumOver(PAIRS, (i) => Math.log1p(Math.exp(-beta * margins[i]))) / PAIRS,
  ];
  for (const beta of [0.1, 0.7]) {
    demandClose(
      `With beta ${beta}, the loss`,
      await lossOf(tensor(device, chosen), others, beta).read(),
      exact(moves, beta),
      {
        "It uses neither the reference nor beta.": exact(gaps, 1),
        "It does not use the reference.": exact(gaps, beta),
        "It does not use beta.": exact(moves, 1),
        "Chosen and rejected are the wrong way round.": exact(moves, -beta),
        "The sign is wrong: the loss is minus the log-sigmoid.": exact(moves, beta).map((loss) => -loss),
        "That is the sum over the pairs. Take their mean.": exact(moves, beta).map((loss) => PAIRS * loss),
        "Beta goes inside the sigmoid.": exact(moves, 1).map((loss) => beta * loss),
      },
    );
  }

  // A pair's gradient depends only on its own margin, so one backward pass gives a whole curve.
  const margins = Array.from({ length: 41 }, (_, i) => i - 20);
  const [moved, zeros] = [parameter(device, margins), margins.map(() => 0)];
  const pulls: Record<string, number[]> = {};
  for (const beta of [0.1, 0.5, 1]) {
    const gradient = await lossOf(moved, [zeros, zeros, zeros], beta).backward().of(moved).read();
    const pull = margins.map((_, i) => -gradient[i] * margins.length);
    const expected = margins.map((margin) => beta / (1 + Math.exp(beta * margin)));
    demandClose("The pull on the chosen answer", pull, expected);
    pulls[`beta ${beta}`] = pull;
  }
  attempt.draw.plot("How hard your loss pulls on a pair, by how far its gap has moved", pulls, margins);
  return "Its value and gradient are right. The larger beta is, the sooner it lets go of a pair.";
};
