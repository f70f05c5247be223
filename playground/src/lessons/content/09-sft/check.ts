import { parameter, tensor } from "../../../../../src/index.ts";
import { type Check, demandClose, functionOf, noise, sumOver, tensorOf } from "../../sandbox/check.ts";

const [TOKENS, INPUTS, OUTPUTS] = [5, 7, 9];

function matrix(rows: number, columns: number, element: (row: number, column: number) => number): number[] {
  return Array.from({ length: rows * columns }, (_, at) => element(Math.floor(at / columns), at % columns));
}

export const exercise: Check = async (attempt) => {
  const device = await attempt.openDevice();
  const layer = functionOf(attempt, "loraLinear");
  const names = (count: number): number[] => [...Array(count).keys()];

  for (const { rank, alpha } of [
    { rank: 3, alpha: 2 },
    { rank: 2, alpha: 5 },
  ]) {
    const [x, w] = [noise(TOKENS * INPUTS, 1), noise(OUTPUTS * INPUTS, 2)];
    const [a, b] = [noise(rank * INPUTS, 3), noise(OUTPUTS * rank, 4)];
    const [A, B] = [parameter(device, a, [rank, INPUTS]), parameter(device, b, [OUTPUTS, rank])];
    const [X, W] = [tensor(device, x, [TOKENS, INPUTS]), tensor(device, w, [OUTPUTS, INPUTS])];
    const y = tensorOf("loraLinear", layer(X, W, A, B, alpha), [TOKENS, OUTPUTS]);

    const thin = (t: number, r: number): number => sumOver(INPUTS, (i) => x[t * INPUTS + i] * a[r * INPUTS + i]);
    const frozen = matrix(TOKENS, OUTPUTS, (t, o) => sumOver(INPUTS, (i) => x[t * INPUTS + i] * w[o * INPUTS + i]));
    const change = matrix(TOKENS, OUTPUTS, (t, o) => sumOver(rank, (r) => thin(t, r) * b[o * rank + r]));
    const scaled = (scale: number): number[] => frozen.map((value, at) => value + scale * change[at]);
    const actual = await y.read();
    const added = frozen.map((value, at) => Math.round(1e4 * (actual[at] - value)) / 1e4);
    attempt.draw.heatmap("What your adapter adds, by token and output", added, names(TOKENS), names(OUTPUTS));
    demandClose("The output", actual, scaled(alpha / rank), {
      "That is the frozen layer alone.": frozen,
      "The adapter's part is not scaled by alpha / rank.": scaled(1),
      "The scale is alpha divided by the rank.": scaled(alpha),
    });

    const gradients = y.sum().backward();
    const columnOfB = (r: number): number => sumOver(OUTPUTS, (o) => b[o * rank + r]);
    const ofA = matrix(
      rank,
      INPUTS,
      (r, i) => (alpha / rank) * columnOfB(r) * sumOver(TOKENS, (t) => x[t * INPUTS + i]),
    );
    const ofB = matrix(OUTPUTS, rank, (_, r) => (alpha / rank) * sumOver(TOKENS, (t) => thin(t, r)));
    demandClose("The gradient of a", await gradients.of(A).read(), ofA);
    demandClose("The gradient of b", await gradients.of(B).read(), ofB);
  }
  return "Its output and both gradients match float64, at two ranks.";
};
