import { parameter, type Tensor, tensor } from "../../../../../src/index.ts";
import { type Check, demandClose, functionOf, noise, rounded, sumOver, tensorOf } from "../../sandbox/check.ts";

export const exercise: Check = async (attempt) => {
  const device = await attempt.openDevice();
  const written = functionOf(attempt, "meanSquaredError");
  const lossOf = (p: Tensor, t: Tensor): Tensor => tensorOf("meanSquaredError", written(p, t), []);

  for (const n of [7, 13]) {
    const [p, t] = [noise(n, 1), noise(n, 2)];
    const errors = p.map((value, i) => value - t[i]);
    const [sum, squares] = [sumOver(n, (i) => errors[i]), sumOver(n, (i) => errors[i] ** 2)];
    const prediction = parameter(device, p);
    const loss = lossOf(prediction, tensor(device, t));
    demandClose(`The loss over ${n} numbers`, await loss.read(), [squares / n], {
      "The errors are not squared, so they cancel.": [sum],
      "That is the mean of the errors, not of their squares.": [sum / n],
      "That is the sum of the squares. Take their mean.": [squares],
    });
    const slopes = errors.map((error) => (2 * error) / n);
    demandClose("The gradient", await loss.backward().of(prediction).read(), slopes);
  }

  const xs = noise(13, 3);
  const [x, y] = [xs, xs.map((value) => 3 * value)].map((values) => tensor(device, values));
  const w = parameter(device, [0]);
  const losses: number[] = [];
  for (let step = 0; step < 20; step++) {
    const loss = lossOf(x.mul(w), y);
    losses.push(await loss.item());
    await w.write(await w.sub(loss.backward().of(w).mul(0.4)).read());
    attempt.draw.plot("Your loss at each step, fitting y = w x to points on y = 3 x", { loss: losses });
  }
  return `Its value and gradient are right. Twenty steps downhill took w from 0 to ${rounded(await w.item())}.`;
};
