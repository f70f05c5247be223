import { parameter, type Tensor, tensor } from "../../../../../src/index.ts";
import { type Check, demandClose, functionOf, noise, tensorOf } from "../../sandbox/check.ts";

/** Large enough that f32's rounding does not drown the difference. */
const H = 0.02;

export const exercise: Check = async (attempt) => {
  const device = await attempt.openDevice();
  const written = functionOf(attempt, "softplus");
  const softplus = (x: Tensor): Tensor => tensorOf("softplus", written(x), x.shape);
  const xs = Array.from({ length: 81 }, (_, i) => i / 10 - 4);
  const moved = (by: number): Tensor => tensor(device, new Float32Array(xs.map((x) => x + by)));

  const exact = xs.map((x) => Math.log1p(Math.exp(x)));
  demandClose("softplus from -4 to 4", await softplus(moved(0)).read(), exact);
  const [above, below] = [await softplus(moved(H)).read(), await softplus(moved(-H)).read()];
  const measured = xs.map((_, i) => (above[i] - below[i]) / (2 * H));

  const x = parameter(device, xs);
  const slopes = await softplus(x).sum().backward().of(x).read();
  const curves = { "finite differences": measured, "your backward": slopes };
  attempt.draw.plot("The slope of softplus", curves, xs, "finite differences");
  const mistaken = {
    "That is dy alone. Multiply it by the slope of softplus.": xs.map(() => 1),
    "No gradient reaches x.": xs.map(() => 0),
    "That is the sigmoid of y. The slope is the sigmoid of x.": exact.map((y) => 1 / (1 + Math.exp(-y))),
  };
  demandClose("Your slope", slopes, measured, mistaken, 1e-3);

  const dy = noise(xs.length, 1);
  const chained = await softplus(x).mul(tensor(device, dy)).sum().backward().of(x).read();
  const expected = measured.map((slope, i) => slope * dy[i]);
  const slips = { "The slope is right, but the chain rule multiplies it by dy.": measured };
  demandClose("With more operations after softplus, the gradient", chained, expected, slips, 1e-3);
  return `It agrees with finite differences at ${xs.length} points, alone and in a chain.`;
};
