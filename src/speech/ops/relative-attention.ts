// Transformer-XL's attention, as a Conformer uses it. Query i scores key j by its content and by its distance:
//   score = ((q[i] + u) . k[j] + (q[i] + v) . position[i - j]) / sqrt(head width).
// A clip has a few hundred frames, so the scores are stored, and the products are ordinary matmuls.

import { sumTo } from "../../autograd/ops/broadcast.ts";
import { checkDtype, checkShapes, sameShape } from "../../autograd/ops/checks.ts";
import { product } from "../../autograd/ops/matmul.ts";
import { reshape } from "../../autograd/ops/shape.ts";
import { differentiable, launch, launchMany, record, type Tensor } from "../../autograd/tensor.ts";
import { ceilDiv } from "../../kernels/wgsl/template.ts";
import {
  fromHeadsKernel,
  type HeadsShape,
  relativeSoftmaxBackward,
  relativeSoftmaxForward,
  toHeadsKernel,
} from "../kernels/relative-attention.ts";

/**
 * `qkv` is [clips, frames, 3 * W], and the result is [clips, frames, W]. `positions` is [2 * frames - 1, W], from a
 * distance of frames - 1 down. The biases are [heads, W / heads]. `lengths` is u32 [clips]: a real frame sees all the
 * real frames of its clip, and padding comes out as zero. `drop` applies dropout to the attention weights.
 */
export function relativeAttention(
  qkv: Tensor,
  positions: Tensor,
  biasU: Tensor,
  biasV: Tensor,
  lengths: Tensor,
  drop = (weights: Tensor): Tensor => weights,
): Tensor {
  const name = "relativeAttention";
  checkDtype(name, "f32", qkv, positions, biasU, biasV);
  checkDtype(name, "u32", lengths);
  const [[clips, frames], [heads, headWidth]] = [qkv.shape, biasU.shape];
  const [width, distances] = [heads * headWidth, 2 * frames - 1];
  const fits =
    sameShape(qkv.shape, [clips, frames, 3 * width]) &&
    sameShape(positions.shape, [distances, width]) &&
    [biasU, biasV].every(({ shape }) => sameShape(shape, [heads, headWidth]));
  const rule =
    "qkv is [clips, frames, 3 * W], positions are [2 * frames - 1, W], and the biases are [heads, W / heads]";
  checkShapes(fits, name, rule, qkv, positions, biasU, biasV);
  checkShapes(sameShape(lengths.shape, [clips]), name, "each clip has one length", qkv, lengths);

  const shape = { clips, frames, padded: 4 * ceilDiv(frames, 4), heads, headWidth };
  const [queriesU, queriesV, keys, values] = toHeads(qkv, shape, [0, 0, 1, 2], [biasU, biasV], lengths);
  const [table] = toHeads(positions, { ...shape, clips: 1, frames: distances, padded: 2 * shape.padded }, [0], []);
  const allClips = (x: Tensor): Tensor => reshape(x, [heads, -1, headWidth]);
  const content = product(queriesU, keys, "NT");
  const position = product(allClips(queriesV), allClips(table), "NT");
  const weights = launch(relativeSoftmaxForward(shape), [content, position, lengths], content.shape);
  record([content, position], weights, (dy) =>
    launchMany(relativeSoftmaxBackward(shape), [weights, dy, lengths], [content.shape, position.shape]),
  );
  const mixed = product(drop(weights), values, "NN");
  const y = launch(fromHeadsKernel(shape, [0]), [mixed], [clips, frames, width]);
  return record([mixed], y, (dy) => toHeads(dy, shape, [0], [], lengths));
}

/** One [heads, clips, padded, head width] for each of `sections`, the first ones with a bias added. */
function toHeads(x: Tensor, shape: HeadsShape, sections: number[], biases: Tensor[], lengths?: Tensor): Tensor[] {
  const { heads, clips, padded, headWidth } = shape;
  const parts = launchMany(
    toHeadsKernel(shape, sections, biases.length, lengths !== undefined),
    [x, ...biases, ...(lengths ? [lengths] : [])],
    sections.map(() => [heads, clips, padded, headWidth]),
  );
  differentiable([x, ...biases], parts, (...given) => {
    // Attention uses every part, and gives padding a gradient of zero.
    const gradients = given as Tensor[];
    const dBiases = biases.map((bias, n) => sumTo(gradients[n], [heads, 1, 1, headWidth]).view(bias.shape));
    return [launch(fromHeadsKernel(shape, sections), gradients, x.shape), ...dBiases];
  });
  return parts;
}
