// Frozen matrices in 16, 8 and 4 bits, through every kernel that reads weights.

import { describe } from "vitest";
import { tensor } from "../../src/autograd/create.ts";
import { linear } from "../../src/autograd/ops/matmul.ts";
import { embedding } from "../../src/autograd/ops/vocabulary.ts";
import { frozen } from "../../src/autograd/parameters.ts";
import type { Tensor } from "../../src/autograd/tensor.ts";
import { decode, encode } from "../../src/gpu/number-types.ts";
import { checkOp } from "../support/check-op.ts";
import type { Array64 } from "../support/reference.ts";

/** Each block of 32 has another range. */
const values = Float32Array.from({ length: 256 }, (_, i) => (((i * 37) % 251) - 125) / (64 + i));

describe.each(["bf16", "f16", "int8", "int4"] as const)("%s", (type) => {
  const weight = ({ device }: Tensor, shape: number[]) =>
    frozen(device, shape, type, () => values.subarray(0, shape[0] * shape[1]));

  // The tilings share one loader, so the default stands for them all. Rows straddle blocks, and the last is not full.
  for (const [outputs, inputs] of [
    [12, 20],
    [7, 10],
  ]) {
    const stored = decode(encode(values.subarray(0, outputs * inputs), type) as Uint32Array, type);
    const reference = ({ data }: Array64): Array64 => ({
      shape: [5, outputs],
      data: Float64Array.from({ length: 5 * outputs }, (_, at) =>
        data
          .subarray(Math.floor(at / outputs) * inputs)
          .slice(0, inputs)
          .reduce((sum, x, k) => sum + x * stored[(at % outputs) * inputs + k], 0),
      ),
    });
    // Unaligned tiles of blocks are slow to compile, and the embedding reads single numbers through the same loader.
    if (inputs % 4 === 0 || type.endsWith("16"))
      checkOp("linear", (x) => linear(x, weight(x, [outputs, inputs])), reference, [[5, inputs]], { only: "none" });

    const ids = Uint32Array.of(6, 0, 3);
    checkOp(
      "embedding",
      (x) => embedding([weight(x, [outputs, inputs])], tensor(x.device, ids)).add(x),
      ({ shape, data }) => ({
        shape,
        data: data.map((x, at) => x + stored[ids[Math.floor(at / inputs)] * inputs + (at % inputs)]),
      }),
      [[3, inputs]],
    );
  }
});
