import { parameter, tensor } from "../../../../../src/index.ts";
import { type Check, demandClose, functionOf, noise, tensorOf } from "../../sandbox/check.ts";

/** None lies on a bound of the clipping, where the loss has no slope. */
const RATIOS = Array.from({ length: 25 }, (_, i) => 0.42 + i / 20);

export const exercise: Check = async (attempt) => {
  const device = await attempt.openDevice();
  const written = functionOf(attempt, "clippedLoss");
  const ratios = [...RATIOS, ...RATIOS];
  const advantages = ratios.map((_, i) => (i < RATIOS.length ? 1.5 : -0.5));
  const old = noise(ratios.length, 1).map((value) => value - 2);
  const logProbs = parameter(
    device,
    old.map((value, i) => value + Math.log(ratios[i])),
  );
  const each = (loss: (ratio: number, advantage: number) => number): number[] =>
    ratios.map((ratio, i) => loss(ratio, advantages[i]));

  // The second is tried to see that the argument is used.
  for (const epsilon of [0.2, 0.3]) {
    const clip = (ratio: number, by = epsilon): number => Math.min(Math.max(ratio, 1 - by), 1 + by);
    const result = written(logProbs, tensor(device, old), tensor(device, advantages), epsilon);
    const loss = tensorOf("clippedLoss", result, logProbs.shape);
    const actual = await loss.read();
    const expected = each((r, a) => -Math.min(r * a, clip(r) * a));
    demandClose(`With epsilon ${epsilon}, the loss`, actual, expected, {
      "The ratio is not clipped.": each((r, a) => -r * a),
      "Only the clipped term is used, so a token that moved the wrong way is never pulled back. Take the minimum of both.":
        each((r, a) => -clip(r) * a),
      "It keeps the larger term. Take the minimum first, and negate that.": each(
        (r, a) => -Math.max(r * a, clip(r) * a),
      ),
      "The minimum is of the ratios. Multiply each by the advantage first, since that may be negative.": each(
        (r, a) => -Math.min(r, clip(r)) * a,
      ),
      "The sign is wrong: training lowers the loss, so negate the minimum.": expected.map((value) => -value),
      "It clips the product. Clip the ratio, and then multiply by the advantage.": each(
        (r, a) => -Math.min(r * a, clip(r * a)),
      ),
      "It clips to ±epsilon, where 1 ± epsilon is wanted.": each((r, a) => -Math.min(r * a, epsilon * a)),
      "It uses 0.2 in place of epsilon.": each((r, a) => -Math.min(r * a, clip(r, 0.2) * a)),
    });
    demandClose(
      "The gradient",
      await loss.sum().backward().of(logProbs).read(),
      each((r, a) => (clip(r) * a < r * a ? 0 : -r * a)),
    );
    const curves = { "advantage 1.5": actual.slice(0, RATIOS.length), "advantage -0.5": actual.slice(RATIOS.length) };
    if (epsilon === 0.2) attempt.draw.plot("Your loss against the ratio, with epsilon 0.2", curves, RATIOS);
  }
  return "Its value and gradient are right. Where a curve is flat, the token has moved far enough, and gets no gradient.";
};
