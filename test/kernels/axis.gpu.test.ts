import { describe, expect, test } from "vitest";
import { concat, crossEntropy, tensor } from "../../src/index.ts";
import { checkOp, exactly, expectClose, type Input, MANY_ROWS } from "../support/check-op.ts";
import { fullDevice } from "../support/devices.ts";
import * as ref from "../support/reference.ts";

describe("reductions", () => {
  const COMBINE = { sum: ref.total, mean: ref.average, max: ref.largest, min: (all: number[]) => Math.min(...all) };
  const CASES: [shape: number[], axes: number[]][] = [
    [[3, 5, 7], [1]],
    [
      [3, 5, 7],
      [0, 2],
    ],
    [
      [4, 8],
      [0, 1],
    ],
    [[3, 131], [1]],
    [[3, 1], [1]],
  ];
  for (const name of ["sum", "mean", "max", "min"] as const) {
    for (const [shape, axes] of CASES) {
      checkOp(
        `${name} over ${axes}`,
        (x) => x[name](axes),
        (x) => ref.reduce(x, axes, COMBINE[name]),
        [shape],
      );
    }
  }
  checkOp(
    "mean in three rounds",
    (x) => x.mean(),
    (x) => ref.reduce(x, [0], ref.average),
    [[16_411]],
  );
  checkOp(
    "sum, kept",
    (x) => x.sum(-1, { keepDims: true }),
    (x) => ref.reduce(x, [1], ref.total, true),
    [[3, 5]],
  );
  checkOp(
    "max of a tie",
    (x) => x.max(),
    (x) => ref.reduce(x, [0], ref.largest),
    [exactly(-3, -1, -2, -1, -5)],
  );
  for (const rows of MANY_ROWS)
    checkOp(
      "sum",
      (x) => x.sum(1),
      (x) => ref.reduce(x, [1], ref.total),
      [[rows, 3, 2]],
    );

  test("max keeps a NaN wherever it stands", async () => {
    const x = tensor(await fullDevice(), [Number.NaN, 1, 2, 1, Number.NaN, 2, 1, 2, Number.NaN], [3, 3]);
    expect([...(await x.max(1).read())]).toEqual([Number.NaN, Number.NaN, Number.NaN]);
  });
});

describe("softmax", () => {
  const exp = ref.elementwise(Math.exp);
  const large: Input = { shape: [5, 7], values: (x) => 1000 + 3 * x };
  for (const input of [[5, 7], [4, 8], large]) {
    checkOp(
      "softmax",
      (x) => x.softmax(),
      (x) => exp(ref.logSoftmax(x)),
      [input],
    );
    checkOp(
      "logSoftmax down",
      (x) => x.logSoftmax(0),
      (x) => ref.logSoftmax(x, 0),
      [input],
    );
  }

  const targets = ref.randomIds(5, 7);
  checkOp(
    "crossEntropy",
    (x) => crossEntropy(x, tensor(x.device, targets)),
    (x) => ref.tabulate([], () => -ref.average([...targets].map((id, row) => ref.at(ref.logSoftmax(x), [row, id])))),
    [[5, 7]],
  );

  test("minus infinity masks a class", async () => {
    const x = tensor(await fullDevice(), [0, -Infinity, 0]);
    expectClose(await x.softmax().read(), [0.5, 0, 0.5]);
  });
});

describe("shapes", () => {
  checkOp(
    "reshape",
    (x) => x.reshape([-1, 3]),
    ({ data }) => ({ shape: [10, 3], data }),
    [[2, 3, 5]],
  );
  checkOp(
    "permute",
    (x) => x.permute([2, 0, -2]),
    (x) => ref.permute(x, [2, 0, 1]),
    [[2, 3, 5]],
  );
  checkOp("transpose", (x) => x.transpose(), ref.transpose, [[4, 8]]);
  checkOp("transpose", (x) => x.transpose(), ref.transpose, [[1, 8]]);
  checkOp(
    "slice of columns",
    (x) => x.slice(1, -2, 1),
    (x) => ref.slice(x, 1, 5, 1),
    [[3, 7, 3]],
  );
  checkOp(
    "slice of first columns",
    (x) => x.slice(0, 4, 1),
    (x) => ref.slice(x, 0, 4, 1),
    [[3, 8]],
  );
  checkOp(
    "slice of rows",
    (x) => x.slice(-2),
    (x) => ref.slice(x, 3, 5),
    [[5, 4]],
  );
  checkOp(
    "slice that is a view",
    (x) => x.slice(2, 4),
    (x) => ref.slice(x, 2, 4),
    [[5, 32]],
  );
  checkOp(
    "view of a result",
    (x) => x.add(x).slice(2, 4),
    (x) => ref.slice(ref.add(x, x), 2, 4),
    [[5, 32]],
  );
  checkOp(
    "concat",
    (...parts) => concat(parts),
    (...parts) => ref.concat(parts),
    [
      [1, 4],
      [3, 4],
    ],
  );
  checkOp(
    "concat",
    (...parts) => concat(parts, -1),
    (...parts) => ref.concat(parts, 1),
    [
      [3, 1],
      [3, 5],
      [3, 3],
    ],
  );
  for (const rows of MANY_ROWS) {
    checkOp(
      "concat",
      (...parts) => concat(parts, 1),
      (...parts) => ref.concat(parts, 1),
      [
        [rows, 1],
        [rows, 1],
      ],
    );
  }
});

describe("gather", () => {
  function checkGather(shape: number[], axis: number, count: number): void {
    const picks = shape.with(axis, count);
    const ids = ref.randomIds(ref.count(picks), shape[axis]);
    const table = { shape: picks, data: Float64Array.from(ids) };
    checkOp(
      `${count} along axis ${axis}`,
      (x) => x.gather(tensor(x.device, ids, picks), axis),
      (x) => ref.tabulate(picks, (index) => ref.at(x, index.with(axis, ref.at(table, index)))),
      [shape],
    );
  }
  checkGather([5], 0, 9);
  checkGather([3, 5, 7], 1, 8);
  checkGather([4, 8], 1, 1);
  for (const rows of MANY_ROWS) checkGather([2 * rows, 3], 1, 1);
});
