import { describe } from "vitest";
import { linear, product } from "../../src/autograd/ops/matmul.ts";
import { type CheckOptions, checkOp } from "../support/check-op.ts";
import * as ref from "../support/reference.ts";

function checkProduct(form: "NN" | "NT" | "TN" | "TT", [batch, m, k, n]: number[], options?: CheckOptions): void {
  const [turnA, turnB] = [form[0] === "T", form[1] === "T"];
  checkOp(
    form,
    (a, b) => product(a, b, form),
    (a, b) => ref.matmul(turnA ? ref.transpose(a) : a, turnB ? ref.transpose(b) : b),
    [turnA ? [batch, k, m] : [batch, m, k], turnB ? [batch, n, k] : [batch, k, n]],
    options,
  );
}

describe("every tiling", () => {
  for (const form of ["NN", "NT", "TN", "TT"] as const) {
    // More than the largest tile each way, and a depth that ends inside a slice.
    checkProduct(form, [1, 132, 20, 136]);
    checkProduct(form, [5, 4, 4, 8]);
    checkProduct(form, [1, 131, 19, 133]);
    checkProduct(form, [13, 1, 1, 3]);
  }
});

describe("vector loads beside scalar ones", () => {
  checkProduct("NT", [1, 5, 8, 12], { only: "none" });
  checkProduct("NN", [1, 8, 12, 5], { only: "none" });
});

describe("NumPy's rules", () => {
  const options = { only: "none" };
  const as = (shape: number[], { data }: ref.Array64): ref.Array64 => ({ shape, data });
  checkOp(
    "a batch times a matrix",
    (a, b) => a.matmul(b),
    ref.matmul,
    [
      [3, 3, 5],
      [5, 7],
    ],
    options,
  );
  checkOp(
    "leading axes broadcast",
    (a, b) => a.matmul(b),
    ref.matmul,
    [
      [2, 1, 3, 5],
      [3, 5, 7],
    ],
    options,
  );
  checkOp(
    "two vectors",
    (a, b) => a.matmul(b),
    (a, b) => as([], ref.matmul(as([1, 5], a), as([5, 1], b))),
    [[5], [5]],
    options,
  );
  checkOp(
    "vector first",
    (a, b) => a.matmul(b),
    (a, b) => as([2, 3], ref.matmul(as([1, 5], a), b)),
    [[5], [2, 5, 3]],
    options,
  );
  checkOp(
    "vector last",
    (a, b) => a.matmul(b),
    (a, b) => as([3], ref.matmul(a, as([5, 1], b))),
    [[3, 5], [5]],
    options,
  );
  checkOp(
    "linear",
    linear,
    (x, w) => ref.matmul(x, ref.transpose(w)),
    [
      [2, 4, 8],
      [12, 8],
    ],
    options,
  );
});
