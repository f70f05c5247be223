// Attention and RoPE in PyTorch's layout, [batch, heads, tokens, width], for models that users write. The kernels have
// no batch axis, so the rows of a batch are packed end to end, under a mask that keeps them apart.

import { checkArguments, checkPositive } from "../arguments.ts";
import { uploaded } from "../autograd/create.ts";
import { attention, rope, ropeAngles } from "../autograd/ops/attention.ts";
import { expand } from "../autograd/ops/broadcast.ts";
import { checkDtype, checkShapes, sameShape, widthOf } from "../autograd/ops/checks.ts";
import { reshape, transpose } from "../autograd/ops/shape.ts";
import type { Tensor } from "../autograd/tensor.ts";
import { encodeMask } from "../kernels/attention/mask.ts";

export interface AttentionOptions {
  /** Query i sees only the keys up to i. Default false. */
  isCausal?: boolean;
  /** Default 1 / sqrt(width). */
  scale?: number;
}

/**
 * softmax(q k^T * scale) v, by FlashAttention. `q` and the result are [batch, heads, queries, width]. `k` and `v` are
 * [batch, kvHeads, keys, width], with fewer heads for grouped-query attention (GQA).
 */
export function scaledDotProductAttention(q: Tensor, k: Tensor, v: Tensor, options: AttentionOptions = {}): Tensor {
  const name = "scaledDotProductAttention";
  checkArguments(name, arguments);
  checkDtype(name, "f32", q, k, v);
  const [[batch, heads, queries, width], [, kvHeads, keys]] = [q.shape, k.shape];
  const fits =
    q.shape.length === 4 &&
    heads % kvHeads === 0 &&
    [k, v].every((x) => sameShape(x.shape, [batch, kvHeads, keys, width]));
  const rule = "q is [batch, heads, queries, width], and k and v are [batch, a divisor of heads, keys, width]";
  checkShapes(fits, name, rule, q, k, v);
  const { isCausal = false, scale = width ** -0.5 } = options;
  checkPositive(`${name}: scale`, scale);

  const mask = encodeMask(batch * queries, batch * keys, (query) => {
    const first = Math.floor(query / queries) * keys;
    return [first, first + (isCausal ? Math.min(keys, (query % queries) + 1) : keys)];
  });
  const pack = (x: Tensor): Tensor => reshape(transpose(x, 1, 2), [-1, x.shape[1], width]);
  const packed = attention(pack(q), pack(k), pack(v), uploaded(q.device, mask, [mask.length]), scale);
  return transpose(reshape(packed, [batch, queries, heads, width]), 1, 2);
}

export interface RotaryOptions {
  /** The base of the frequencies. Default 10,000. */
  theta?: number;
  /** u32 [tokens] or [batch, tokens]. Default 0, 1, 2 and so on. */
  positions?: Tensor;
}

/** RoPE, on queries or keys of [batch, heads, tokens, width]. As in Llama, channel c pairs with c + width / 2. */
export function rotaryEmbedding(x: Tensor, options: RotaryOptions = {}): Tensor {
  const name = "rotaryEmbedding";
  checkArguments(name, arguments);
  checkDtype(name, "f32", x);
  checkShapes(x.shape.length === 4 && widthOf(x) % 2 === 0, name, "x is [batch, heads, tokens, an even width]", x);
  const [batch, , tokens, width] = x.shape;
  const { theta = 10_000, positions = uploaded(x.device, Uint32Array.from(Array(tokens).keys()), [tokens]) } = options;
  checkPositive(`${name}: theta`, theta);
  checkDtype(name, "u32", positions);
  const fits = [[tokens], [1, tokens], [batch, tokens]].some((shape) => sameShape(positions.shape, shape));
  checkShapes(fits, name, "the positions are [tokens] or [batch, tokens]", x, positions);

  const frequencies = new Float32Array(width / 2).map((_, pair) => theta ** ((-2 * pair) / width));
  const angles = reshape(ropeAngles(positions, uploaded(x.device, frequencies, [width / 2])), [-1, 1, tokens, width]);
  // To the kernel, each head of each token is a token of its own.
  const [rotated] = rope(reshape(x, [-1, width]), reshape(expand(angles, x.shape), [-1, width]), [1]);
  return reshape(rotated, x.shape);
}
