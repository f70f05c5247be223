// Attention and RoPE in PyTorch's layout. The kernels' other variants are checked in test/kernels.

import { describe } from "vitest";
import { rotaryEmbedding, scaledDotProductAttention, type Tensor, tensor } from "../../src/index.ts";
import { checkOp } from "../support/check-op.ts";
import * as ref from "../support/reference.ts";

describe("scaledDotProductAttention", () => {
  function check(
    [batch, heads, queries, width]: number[],
    [kvHeads, keys]: number[],
    options: { isCausal?: boolean; scale?: number },
  ): void {
    const { isCausal = false, scale = width ** -0.5 } = options;
    const reference = (q: ref.Array64, ...keysAndValues: ref.Array64[]) => {
      const [k, v] = keysAndValues.map((x) =>
        ref.tabulate([batch, heads, keys, width], (at) => ref.at(x, at.with(1, Math.floor((at[1] * kvHeads) / heads)))),
      );
      const products = ref.matmul(q, ref.transpose(k));
      const scores = ref.tabulate(products.shape, (at) =>
        isCausal && at[3] > at[2] ? -Infinity : scale * ref.at(products, at),
      );
      return ref.matmul(ref.elementwise(Math.exp)(ref.logSoftmax(scores)), v);
    };
    const shapes = [[batch, heads, queries, width], ...Array(2).fill([batch, kvHeads, keys, width])];
    const op = (q: Tensor, k: Tensor, v: Tensor) => scaledDotProductAttention(q, k, v, options);
    checkOp(JSON.stringify(options), op, reference, shapes, { only: "none" });
  }
  check([3, 4, 7, 6], [2, 7], { isCausal: true });
  check([2, 4, 3, 6], [2, 7], { scale: 2 });
  // As in PyTorch, the causal mask starts at the first key, whichever side is longer.
  check([2, 4, 3, 6], [2, 7], { isCausal: true });
  check([2, 4, 7, 6], [2, 3], { isCausal: true });
});

describe("rotaryEmbedding", () => {
  const rotated = (theta: number, positionOf: (row: number, token: number) => number) => (x: ref.Array64) =>
    ref.tabulate(x.shape, (at) => {
      const [half, channel] = [x.shape[3] / 2, at[3]];
      const angle = positionOf(at[0], at[2]) * theta ** (-(channel % half) / half);
      const partner = channel < half ? -ref.at(x, at.with(3, channel + half)) : ref.at(x, at.with(3, channel - half));
      return ref.at(x, at) * Math.cos(angle) + partner * Math.sin(angle);
    });
  checkOp(
    "by default",
    (x) => rotaryEmbedding(x),
    rotated(10_000, (_, token) => token),
    [[2, 3, 5, 6]],
  );
  const positions = ref.randomIds(10, 40);
  checkOp(
    "at each row's positions",
    (x) => rotaryEmbedding(x, { theta: 50, positions: tensor(x.device, positions, [2, 5]) }),
    rotated(50, (row, token) => positions[5 * row + token]),
    [[2, 3, 5, 6]],
  );
});
