// Scaled dot-product attention over packed tokens (FlashAttention), and rotary position embeddings (RoPE).

import { attentionForward, attentionKeyBackward, attentionQueryBackward } from "../../kernels/attention/attention.ts";
import { attentionDecode, canDecode } from "../../kernels/attention/decode.ts";
import { maskSize, reachOf } from "../../kernels/attention/mask.ts";
import { savedLayout } from "../../kernels/attention/passes.ts";
import { anglesKernel, type RopeShape, ropeKernel } from "../../kernels/rope.ts";
import { full } from "../create.ts";
import { currentPhase } from "../phase.ts";
import { differentiable, launch, launchMany, record, type Tensor } from "../tensor.ts";
import { checkDtype, checkShapes, sameShape, widthOf } from "./checks.ts";

/**
 * softmax(q k^T * scale) v. `q` and the result are [queries, heads, width]. `k` and `v` are [keys, kvHeads, width],
 * with fewer heads for grouped-query attention (GQA). `mask` comes from `encodeMask`.
 */
export function attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale = widthOf(q) ** -0.5): Tensor {
  checkDtype("attention", "f32", q, k, v);
  checkDtype("attention", "u32", mask);
  const [[queries, heads, width], [keys, kvHeads]] = [q.shape, k.shape];
  const fits =
    q.shape.length === 3 && heads % kvHeads === 0 && [k, v].every((x) => sameShape(x.shape, [keys, kvHeads, width]));
  const rule = "q is [queries, heads, width], and k and v are [keys, a divisor of heads, width]";
  checkShapes(fits, "attention", rule, q, k, v);
  checkShapes(mask.size === maskSize(queries, keys), "attention", "the mask must be made for these counts", q, k, mask);

  const { storage, offset } = mask.region;
  const reach = storage.kind === "upload" ? () => reachOf(storage.data.subarray(offset), queries) : undefined;
  const shape = { queries, keys, heads, kvHeads, width, scale, reach };
  if (currentPhase() === "decode" && canDecode(width)) return launch(attentionDecode(shape), [q, k, v, mask], q.shape);
  // Backward rebuilds the probabilities from `saved`, which holds each row's log-sum-exp.
  const savedShape = [savedLayout(queries, heads).size];
  const [o, saved] = launchMany(attentionForward(shape), [q, k, v, mask], [q.shape, savedShape]);
  return record([q, k, v], o, (dO) => {
    const shapes = [q.shape, [queries, heads, 2]];
    const [dQ, statistics] = launchMany(attentionQueryBackward(shape), [q, k, v, dO, o, saved], shapes);
    return [dQ, ...launchMany(attentionKeyBackward(shape), [q, k, v, dO, mask, statistics], [k.shape, v.shape])];
  });
}

/** The angles for `rope`, from u32 positions [tokens] and frequencies [rotated channels / 2]. All layers share them. */
export function ropeAngles(positions: Tensor, frequencies: Tensor): Tensor {
  checkDtype("ropeAngles", "u32", positions);
  const [tokens, half] = [positions.size, frequencies.size];
  return launch(anglesKernel(tokens, half), [positions, frequencies], [tokens, 2 * half]);
}

/**
 * Splits [tokens, all heads * width] into parts of [tokens, heads[i], width], and applies RoPE to the first `rotated`
 * parts. For a fused QKV projection, `heads` has three entries and `rotated` is 2. Angles that are narrower than a
 * head rotate only its first channels.
 */
export function rope(x: Tensor, angles: Tensor, heads: readonly number[], rotated = heads.length): Tensor[] {
  checkDtype("rope", "f32", x, angles);
  const [tokens, rotaryWidth] = angles.shape;
  const headWidth = x.size / tokens / heads.reduce((sum, count) => sum + count);
  const fits = x.shape[0] === tokens && headWidth % 2 === 0 && headWidth >= rotaryWidth;
  checkShapes(fits, "rope", `the input holds ${heads.join(" + ")} heads for each token of the angles`, x, angles);
  return splitAndRotate(x, { tokens, headWidth, rotaryWidth, heads, turned: rotated }, rotated > 0 ? [angles] : []);
}

/** The same split, without RoPE. */
export function splitHeads(x: Tensor, headWidth: number, heads: readonly number[]): Tensor[] {
  return splitAndRotate(x, { tokens: x.shape[0], headWidth, heads, turned: 0 }, []);
}

function splitAndRotate(x: Tensor, shape: RopeShape, angles: readonly Tensor[]): Tensor[] {
  const shapes = shape.heads.map((count) => [shape.tokens, count, shape.headWidth]);
  const parts = launchMany(ropeKernel(shape, "forward"), [...angles, x], shapes);
  differentiable([x], parts, (...gradients) => {
    const given = gradients.map((gradient, part) => gradient ?? full(x.device, shapes[part], 0));
    return [launch(ropeKernel(shape, "backward"), [...angles, ...given], x.shape)];
  });
  return parts;
}
