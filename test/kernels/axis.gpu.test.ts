import { describe, expect, test } from "vitest";
import { concat, crossEntropy, nn, parameter, tensor } from "../../src/index.ts";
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
    (x) => x.sum(-1, { keepdim: true }),
    (x) => ref.reduce(x, [1], ref.total, true),
    [[3, 5]],
  );
  test("keepDims is another spelling of keepdim", async () => {
    expect(tensor(await fullDevice(), [1, 2], [1, 2]).max(1, { keepDims: true }).shape).toEqual([1, 1]);
  });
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

describe("argmax", () => {
  test.for<[shape: number[], axis?: number, keepdim?: boolean]>([[[3, 5, 7], 1], [[3, 131], -1, true], [[3, 5]]])(
    "of %j along %s takes the first of equals",
    async ([shape, axis, keepdim]) => {
      const data = ref.noise(ref.count(shape)).map((value) => Math.round(3 * value));
      const axes = axis === undefined ? [...shape.keys()] : [(axis + shape.length) % shape.length];
      const first = (values: number[]) => values.indexOf(ref.largest(values));
      const expected = ref.reduce({ shape, data: Float64Array.from(data) }, axes, first, keepdim);
      const found = tensor(await fullDevice(), data, shape).argmax(axis, { keepdim });
      expect([found.shape, await found.read()]).toEqual([expected.shape, Uint32Array.from(expected.data)]);
    },
  );

  test("takes NaN as the greatest, and gives indices that can be compared, sliced and gathered with", async () => {
    const [lowest, nan] = [-Infinity, Number.NaN];
    const x = tensor(await fullDevice(), [Infinity, nan, nan, lowest, lowest, lowest, 1, 2, 3], [3, 3]);
    const found = x.argmax(1);
    expect([...(await found.read())]).toEqual([1, 0, 2]);
    expect([...(await found.equal(tensor(x.device, Uint32Array.of(1, 1, 2))).read())]).toEqual([1, 0, 1]);
    expect([...(await found.slice(1).read())]).toEqual([0, 2]);
    expect([...(await x.gather(found.unsqueeze(1), 1).read())]).toEqual([nan, lowest, 3]);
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

  for (const [reduction, ignoreIndex] of [["mean"], ["sum", 3], ["none", -1]] as const) {
    const ids = Int32Array.of(6, ignoreIndex ?? -100, 0, 2, ignoreIndex ?? -100, 2);
    const reference = (x: ref.Array64) => {
      const logProbs = ref.logSoftmax(x);
      const losses = ref.tabulate([2, 3], ([row, at]) =>
        at === 1 ? 0 : -ref.at(logProbs, [row, at, ids[3 * row + at]]),
      );
      const total = ref.total([...losses.data]);
      return reduction === "none" ? losses : ref.tabulate([], () => (reduction === "sum" ? total : total / 4));
    };
    checkOp(
      `crossEntropy that ignores ${ids[1]}, with the reduction ${reduction}`,
      (x) => crossEntropy(x, tensor(x.device, ids, [2, 3]), { reduction, ignoreIndex }),
      reference,
      [[2, 3, 7]],
    );
  }

  test("with every target ignored, the mean is NaN and its gradient 0, as in PyTorch", async () => {
    const x = parameter(await fullDevice(), [1, 2, -Infinity, 4], [2, 2]);
    const loss = crossEntropy(x, tensor(x.device, Int32Array.of(-100, -100)));
    expect(await loss.item()).toBeNaN();
    expectClose(await loss.backward().of(x).read(), [0, 0, 0, 0]);
  });

  test("a negative index is refused unless it is the ignored one", async () => {
    const x = tensor(await fullDevice(), [1, 2, 3, 4], [2, 2]);
    const ids = tensor(x.device, Int32Array.of(-100, -1));
    await expect(crossEntropy(x, ids).item()).rejects.toThrow("the index -1 at position 1 cannot be negative");
    await expect(x.gather(ids.unsqueeze(1), 1).read()).rejects.toThrow("-100 at position 0 cannot be negative");
    await expect(new nn.Embedding(x.device, 2, 2).forward(ids).read()).rejects.toThrow("cannot be negative");
  });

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
    "squeeze and unsqueeze",
    (x) => x.squeeze([0, 1]).unsqueeze(-1).unsqueeze(1),
    ({ data }) => ({ shape: [3, 1, 1, 5, 1], data }),
    [[1, 3, 1, 5]],
  );
  for (const [lengths, cuts] of [
    [3, [0, 3, 6, 7]],
    [
      [1, 4, 2],
      [0, 1, 5, 7],
    ],
  ] as const) {
    checkOp(
      `split into ${lengths}`,
      (x) => concat(x.split(lengths, -1).reverse(), 1),
      (x) =>
        ref.concat(
          [2, 1, 0].map((part) => ref.slice(x, cuts[part], cuts[part + 1], 1)),
          1,
        ),
      [[3, 7]],
    );
  }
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
