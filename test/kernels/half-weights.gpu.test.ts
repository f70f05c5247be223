// Frozen matrices in 16 bits, through every kernel that reads weights.

import { describe } from "vitest";
import { tensor } from "../../src/autograd/create.ts";
import { linear } from "../../src/autograd/ops/matmul.ts";
import { embedding } from "../../src/autograd/ops/vocabulary.ts";
import { frozen } from "../../src/autograd/resident.ts";
import type { Tensor } from "../../src/autograd/tensor.ts";
import { checkOp } from "../support/check-op.ts";
import type { Array64 } from "../support/reference.ts";

/** Sixty-fourths, which both formats hold exactly. */
const weightAt = (index: number): number => (((index * 37) % 251) - 125) / 64;

describe.each(["bf16", "f16"] as const)("%s", (type) => {
  const weight = ({ device }: Tensor, shape: number[]) =>
    frozen(device, shape, type, () => Float32Array.from({ length: shape[0] * shape[1] }, (_, i) => weightAt(i)));

  // The tilings share one loader, so the default stands for them all.
  for (const [outputs, inputs] of [
    [12, 20],
    [7, 10],
  ]) {
    const reference = ({ data }: Array64): Array64 => ({
      shape: [5, outputs],
      data: Float64Array.from({ length: 5 * outputs }, (_, at) =>
        data
          .subarray(Math.floor(at / outputs) * inputs)
          .slice(0, inputs)
          .reduce((sum, x, k) => sum + x * weightAt((at % outputs) * inputs + k), 0),
      ),
    });
    checkOp("linear", (x) => linear(x, weight(x, [outputs, inputs])), reference, [[5, inputs]], { only: "none" });

    const ids = Uint32Array.of(6, 0, 3);
    checkOp(
      "embedding",
      (x) => embedding([weight(x, [outputs, inputs])], tensor(x.device, ids)).add(x),
      ({ shape, data }) => ({
        shape,
        data: data.map((x, at) => x + weightAt(ids[Math.floor(at / inputs)] * inputs + (at % inputs))),
      }),
      [[3, inputs]],
    );
  }
});
