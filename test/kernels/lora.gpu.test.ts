import { expect, test } from "vitest";
import { nodesFor } from "../../src/autograd/graph.ts";
import { linear } from "../../src/autograd/ops/matmul.ts";
import { lower } from "../../src/autograd/run.ts";
import type { Tensor } from "../../src/autograd/tensor.ts";
import { Lora, type Part } from "../../src/nn/lora.ts";
import { verifyOp } from "../support/check-op.ts";
import * as ref from "../support/reference.ts";

const SCALE = 0.5;
const TWO_OF_THREE: Part[] = [
  { first: 0, rows: 5 },
  { first: 20, rows: 12 },
];

// A depth of 160 is enough for the down-projection's threads to split k. A rank of 3 takes the scalar paths.
test.for([
  [4, TWO_OF_THREE],
  [3, [{ first: 0, rows: 32 }]],
] as const)("a layer with an adapter of rank %i", ([rank, parts]) => {
  const [inputs, outputs] = [160, 32];
  function layer(x: Tensor, weight: Tensor, a: Tensor, b: Tensor, bias: Tensor): Tensor {
    const settings = { rank, scale: SCALE, dropout: 0, init: "default", seed: 0 } as const;
    const adapter = Object.assign(new Lora(x.device, inputs, outputs, parts, settings), { a, b });
    const y = adapter.forward(x, linear(x, weight)).add(bias);
    const products = lower(x.device, nodesFor([y]), [y]).filter(({ kernel }) => kernel.name === "matmul");
    expect(products).toHaveLength(x.device.capabilities.kernels === "gpu" && rank === 4 ? 2 : 3);
    return y;
  }
  function reference(...[x, weight, a, b, bias]: ref.Array64[]): ref.Array64 {
    const blocks = ref.tabulate([outputs, parts.length * rank], ([output, column]) => {
      const { first, rows } = parts[Math.floor(column / rank)];
      return output >= first && output < first + rows ? SCALE * ref.at(b, [output, column % rank]) : 0;
    });
    return ref.add(ref.matmul(x, ref.transpose(ref.add(weight, ref.matmul(blocks, a)))), bias);
  }
  const shapes = [[11, inputs], [outputs, inputs], [parts.length * rank, inputs], [outputs, rank], [outputs]];
  return verifyOp(layer, reference, shapes, { only: "none" });
});
