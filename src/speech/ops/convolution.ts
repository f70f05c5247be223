// Convolution over clips of different lengths.

import { sumTo } from "../../autograd/ops/broadcast.ts";
import { checkDtype, checkShapes, sameShape, widthOf } from "../../autograd/ops/checks.ts";
import { launch, launchMany, record, type Tensor } from "../../autograd/tensor.ts";
import { InputError } from "../../errors.ts";
import { ceilDiv } from "../../kernels/wgsl/template.ts";
import {
  convolutionBackward,
  convolutionFilterBackward,
  convolutionForward,
  filterParts,
} from "../kernels/convolution.ts";

/**
 * `x` is [clips, frames, C] with a weight of [C, 1, k], or [clips, frames, bins, C] with one of [C, 1, k, k]. If `x`
 * has one channel, all C filters read it. k is odd, and the edges get (k - 1) / 2 zeros, so a length of n becomes
 * ceil(n / stride). `lengths` is u32 [clips]. The frames after a clip's length read as zero, and come out as zero.
 */
export function depthwiseConvolution(
  x: Tensor,
  weight: Tensor,
  bias: Tensor | undefined,
  lengths: Tensor,
  { stride = 1, relu = false }: { stride?: number; relu?: boolean } = {},
): Tensor {
  const name = "depthwiseConvolution";
  const inputs = bias ? [x, weight, bias] : [x, weight];
  checkDtype(name, "f32", ...inputs);
  checkDtype(name, "u32", lengths);
  if (!(Number.isInteger(stride) && stride > 0)) {
    throw new InputError(`${name}: the stride must be a whole number above 0, not ${stride}.`);
  }
  const [[clips, frames], [channels, , height]] = [x.shape, weight.shape];
  const axes = x.shape.slice(1, -1);
  const fits =
    [1, 2].includes(axes.length) &&
    [1, channels].includes(widthOf(x)) &&
    height % 2 === 1 &&
    sameShape(weight.shape, [channels, 1, ...axes.map(() => height)]);
  const rule = "[clips, frames, C] takes a weight of [C, 1, k], and [clips, frames, bins, C] one of [C, 1, k, k]";
  checkShapes(fits, name, `${rule}, for an odd k`, x, weight);
  if (bias) checkShapes(sameShape(bias.shape, [channels]), name, "each filter has one bias", weight, bias);
  checkShapes(sameShape(lengths.shape, [clips]), name, "each clip has one length", x, lengths);

  const [bins, width] = axes.length === 2 ? [axes[1], height] : [1, 1];
  const shape = { clips, frames, bins, channels, shared: widthOf(x) < channels, height, width, stride, relu };
  const outShape = [clips, ...axes.map((length) => ceilDiv(length, stride)), channels];
  const y = launch(convolutionForward(shape, bias !== undefined), [lengths, ...inputs], outShape);
  return record(inputs, y, (dy) => {
    const given = relu ? [lengths, dy, y] : [lengths, dy];
    const dx = launch(convolutionBackward(shape), [...given, weight], x.shape.with(-1, channels));
    const parts = filterParts(shape);
    const [dWeight, dBias] = launchMany(
      convolutionFilterBackward(shape),
      [...given, x],
      [
        [parts, weight.size],
        [parts, channels],
      ],
    );
    return [
      shape.shared ? sumTo(dx, x.shape) : dx,
      sumTo(dWeight, [weight.size]).view(weight.shape),
      bias && sumTo(dBias, bias.shape),
    ];
  });
}
