// Matrix multiplication. For C = A B, the gradients are two more matmuls: dA = dC B^T and dB = A^T dC. The kernel reads
// either operand transposed, so no transpose is ever stored.

import { generationKernel, matmulKernel } from "../../kernels/matmul/matmul.ts";
import { sizeOf } from "../graph.ts";
import { currentPhase } from "../phase.ts";
import { launch, record, type Tensor } from "../tensor.ts";
import { broadcastShape, expand } from "./broadcast.ts";
import { checkDtype, checkShapes, checkWeight, widthOf } from "./checks.ts";
import { reshape } from "./shape.ts";

/**
 * A batched matmul of operands with the same leading axes. `form` is as in BLAS: "NT" is a b^T, and "TN" is a^T b. In
 * backward, `saved` says which operand was saved by forward.
 */
export function product(a: Tensor, b: Tensor, form: "NN" | "NT" | "TN" | "TT", saved?: 0 | 1): Tensor {
  const [transposeA, transposeB] = [form[0] === "T", form[1] === "T"];
  const [m, k] = transposeA ? a.shape.slice(-2).reverse() : a.shape.slice(-2);
  const n = b.shape.at(transposeB ? -2 : -1) as number;
  const leading = a.shape.slice(0, -2);
  checkWeight("matmul", b);
  const shape = { batch: sizeOf(leading), m, n, k, transposeA, transposeB, saved };
  const phase = currentPhase();
  const kernel = phase && !transposeA ? generationKernel(shape, phase) : matmulKernel(shape);
  return record([a, b], launch(kernel, [a, b], [...leading, m, n]), (dy) => [
    transposeA ? product(b, dy, transposeB ? "TT" : "NT", 0) : product(dy, b, transposeB ? "NN" : "NT", 1),
    transposeB ? product(dy, a, transposeA ? "TT" : "TN", 1) : product(a, dy, transposeA ? "NN" : "TN", 0),
  ]);
}

/** NumPy's matmul: [..., m, k] times [..., k, n]. Leading axes broadcast, and a vector counts as a row or column. */
export function matmul(a: Tensor, b: Tensor): Tensor {
  checkDtype("matmul", "f32", a, b);
  const k = widthOf(a);
  const fits = a.shape.length > 0 && k === b.shape.at(b.shape.length > 1 ? -2 : -1);
  checkShapes(fits, "matmul", "[..., m, k] is multiplied by [..., k, n]", a, b);
  if (b.shape.length <= 2) {
    const y = product(reshape(a, [-1, k]), reshape(b, [k, -1]), "NN");
    return reshape(y, [...a.shape.slice(0, -1), ...b.shape.slice(1)]);
  }
  const leading = broadcastShape("matmul", [a.shape.slice(0, -2), b.shape.slice(0, -2)]);
  const [rows, n] = [a.shape.slice(-2, -1), widthOf(b)];
  const y = product(expand(a, [...leading, rows[0] ?? 1, k]), expand(b, [...leading, k, n]), "NN");
  return reshape(y, [...leading, ...rows, n]);
}

/** x W^T: [..., in] and [out, in] give [..., out]. A `transposed` weight is [in, out]. */
export function linear(x: Tensor, weight: Tensor, transposed = false): Tensor {
  checkDtype("linear", "f32", x);
  const [outputs, inputs] = transposed ? weight.shape.toReversed() : weight.shape;
  const fits = weight.shape.length === 2 && x.shape.at(-1) === inputs;
  checkShapes(fits, "linear", "the input is [..., in] and the weight is [out, in]", x, weight);
  return reshape(product(reshape(x, [-1, inputs]), weight, transposed ? "NN" : "NT"), x.shape.with(-1, outputs));
}
