// Batch norm over clips of different lengths.

import { sumTo } from "../../autograd/ops/broadcast.ts";
import { checkDtype, checkShapes, sameShape } from "../../autograd/ops/checks.ts";
import { launch, launchMany, record, type Tensor } from "../../autograd/tensor.ts";
import {
  batchMomentsKernel,
  batchNormBackward,
  batchNormForward,
  batchNormGainBackward,
  batchParts,
  batchPartsKernel,
} from "../kernels/batch-norm.ts";

/**
 * Normalises each channel of [clips, frames, C] by the mean and variance of the real frames, or by those in `running`,
 * which is [2, C]. `lengths` is u32 [clips], and padding comes out as zero. `statistics` is [2, C]: the real frames'
 * mean and unbiased variance, with no gradient. Fewer than two frames have a variance of 0.
 */
export function batchNorm(
  x: Tensor,
  gain: Tensor,
  bias: Tensor,
  lengths: Tensor,
  running?: Tensor,
): { y: Tensor; statistics: Tensor } {
  checkDtype("batchNorm", "f32", x, gain, bias, ...(running ? [running] : []));
  checkDtype("batchNorm", "u32", lengths);
  const [clips, frames, channels] = x.shape;
  const fits = x.shape.length === 3 && [gain, bias].every(({ shape }) => sameShape(shape, [channels]));
  checkShapes(fits, "batchNorm", "the input is [clips, frames, C], and the gain and bias are [C]", x, gain, bias);
  checkShapes(sameShape(lengths.shape, [clips]), "batchNorm", "each clip has one length", x, lengths);
  if (running) checkShapes(sameShape(running.shape, [2, channels]), "batchNorm", "running is [2, C]", x, running);

  const shape = { clips, frames, channels };
  const rowsOf = (...counts: number[]): number[][] => counts.map((count) => [count, channels]);
  const parts = batchParts(shape);
  const partial = launch(batchPartsKernel(shape), [x, lengths], [parts, 3, channels]);
  const [moments, statistics] = launchMany(batchMomentsKernel(shape), [partial], rowsOf(3, 2));
  const given = [x, lengths, running ?? moments];
  const y = record([x, gain, bias], launch(batchNormForward(shape), [...given, gain, bias], x.shape), (dy) => {
    const inParts = launchMany(batchNormGainBackward(shape), [...given, dy], rowsOf(parts, parts));
    const sums = inParts.map((each) => sumTo(each, [channels]));
    return [
      launch(batchNormBackward(shape, !running), [...given, dy, gain, ...(running ? [] : sums)], x.shape),
      ...sums,
    ];
  });
  return { y, statistics };
}
