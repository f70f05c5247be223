import { describe, expect, test } from "vitest";
import { parameter, tensor, where } from "../../src/index.ts";
import { checkOp, exactly, expectClose, type Input, MANY_ROWS } from "../support/check-op.ts";
import { fullDevice } from "../support/devices.ts";
import { ACTIVATIONS, elementwise, sigmoid } from "../support/reference.ts";

const positive = (shape: number[]): Input => ({ shape, values: (x) => 1.5 + x });
const spread = (shape: number[]): Input => ({ shape, values: (x) => 5 * x });
const keysOf = <T extends object>(table: T) => Object.keys(table) as (keyof T & string)[];

const UNARY = {
  neg: (x: number) => -x,
  abs: Math.abs,
  exp: Math.exp,
  log: Math.log,
  sqrt: Math.sqrt,
  sin: Math.sin,
  cos: Math.cos,
  tanh: Math.tanh,
  sigmoid,
  logSigmoid: (x: number) => Math.min(x, 0) - Math.log1p(Math.exp(-Math.abs(x))),
  relu: (x: number) => Math.max(x, 0),
  ...ACTIVATIONS,
};

const BINARY = {
  add: (a: number, b: number) => a + b,
  sub: (a: number, b: number) => a - b,
  mul: (a: number, b: number) => a * b,
  div: (a: number, b: number) => a / b,
  pow: Math.pow,
  maximum: Math.max,
  minimum: Math.min,
};

describe("unary", () => {
  for (const name of keysOf(UNARY)) {
    const input = name === "log" || name === "sqrt" ? positive : spread;
    for (const shape of [
      [7, 9],
      [6, 8],
    ])
      checkOp(name, (x) => x[name](), elementwise(UNARY[name]), [input(shape)]);
  }
  for (const name of ["sin", "cos"] as const) {
    const angles = [1e-30, 0.78, -0.79, Math.PI, -131_071, 1_000_003, 2 ** 31, -1e20, 3e38].map(Math.fround);
    checkOp(
      `${name} of any angle`,
      (x) => x[name](),
      (x) => ({ ...x, data: x.data.map(Math[name]) }),
      [exactly(...angles, Infinity)],
      { gradient: false },
    );
  }
  for (const name of ["tanh", "sigmoid", "logSigmoid", "silu", "gelu", "geluTanh", "sin", "cos"] as const) {
    const far = exactly(0, ...[0.05, 11, 14, 44, 89, 100, 1000].flatMap((x) => [x, -x]));
    checkOp(`${name} far from zero`, (x) => x[name](), elementwise(UNARY[name]), [far]);
  }

  test("tanh saturates at exactly one", async () => {
    const x = tensor(await fullDevice(), [44, -44, 89, -89, 1000, -1000, 3e38]);
    expect([...(await x.tanh().read())]).toEqual([1, -1, 1, -1, 1, -1, 1]);
  });

  test("log and sqrt at and beyond the ends of their domains", async () => {
    const x = tensor(await fullDevice(), [0, -1, Infinity]);
    expect([...(await x.log().read())]).toEqual([-Infinity, Number.NaN, Infinity]);
    expect([...(await x.sqrt().read())]).toEqual([0, Number.NaN, Infinity]);
  });

  test.for(keysOf(UNARY))("%s does not hide a NaN", async (name) => {
    expect(
      await tensor(await fullDevice(), [Number.NaN])
        [name]()
        .item(),
    ).toBeNaN();
  });
});

describe("binary", () => {
  for (const name of keysOf(BINARY)) {
    const reference = elementwise(BINARY[name]);
    checkOp(name, (a, b) => a[name](b), reference, [positive([6, 8]), positive([6, 8])]);
    checkOp(name, (a, b) => a[name](b), reference, [positive([3, 1, 5]), positive([7, 1])]);
    checkOp(
      `${name} 1.25`,
      (a) => a[name](1.25),
      elementwise((a) => BINARY[name](a, 1.25)),
      [positive([7])],
    );
  }
  const product = elementwise(BINARY.mul);
  checkOp("mul", (a, b) => a.mul(b), product, [[], []]);
  checkOp("mul", (a, b) => a.mul(b), product, [[], [4, 8]]);
  checkOp("mul", (a, b) => a.mul(b), product, [
    [2, 1, 3, 1],
    [1, 4, 1, 5],
  ]);
  for (const rows of MANY_ROWS)
    checkOp("mul", (a, b) => a.mul(b), product, [
      [rows, 2],
      [rows, 1],
    ]);
  // Central differences give each side of a tie half, as PyTorch does.
  checkOp("maximum of ties", (a, b) => a.maximum(b), elementwise(Math.max), [exactly(1, 2, 3), exactly(1, 0, 3)]);

  test.for(["maximum", "minimum"] as const)("%s does not hide a NaN", async (name) => {
    const x = tensor(await fullDevice(), [Number.NaN, 1]);
    expect([...(await x[name](tensor(x.device, [1, Number.NaN])).read())]).toEqual([Number.NaN, Number.NaN]);
  });

  const COMPARISONS = {
    greater: (a: number, b: number) => Number(a > b),
    less: (a: number, b: number) => Number(a < b),
    equal: (a: number, b: number) => Number(a === b),
  };
  for (const name of keysOf(COMPARISONS)) {
    checkOp(name, (a, b) => a[name](b), elementwise(COMPARISONS[name]), [exactly(1, 2, 3), exactly(2)], {
      gradient: false,
    });
  }
});

describe("pow", () => {
  for (const exponent of [0, 1, 2, 3, -3]) {
    const bases = exactly(-2, -0.5, exponent < 0 ? 1 : 0, 0.5, 2);
    checkOp(
      `any base to the ${exponent}`,
      (x) => x.pow(exponent),
      elementwise((x) => x ** exponent),
      [bases],
    );
  }

  test("small whole powers are exact, and large ones keep their sign", async () => {
    const device = await fullDevice();
    const powers = await tensor(device, [-2, -2, 0, -1, -1, -2, 0])
      .pow(tensor(device, [2, 3, 0, 101, 100, 0.5, 0.5]))
      .read();
    expect([...powers.slice(0, 3)]).toEqual([4, -8, 1]);
    expectClose(powers.slice(3), [-1, 1, Number.NaN, 0]);
    const x = parameter(device, [-2]);
    expect(await x.pow(2).backward().of(x).item()).toBe(-4);
  });
});

describe("clamp", () => {
  for (const [min, max] of [
    [-0.3, 0.4],
    [-0.3, undefined],
    [undefined, 0.4],
    [0.4, -0.3],
  ]) {
    const reference = elementwise((x) => Math.min(Math.max(x, min ?? -Infinity), max ?? Infinity));
    checkOp(`from ${min} to ${max}`, (x) => x.clamp(min, max), reference, [[7, 9]]);
  }
  const between = elementwise((x, min, max) => Math.min(Math.max(x, min), max));
  checkOp("between tensors", (x, min, max) => x.clamp(min, max), between, [[5, 7], [7], [5, 1]]);
  checkOp("at tensors", (x, min, max) => x.clamp(min, max), between, [exactly(-1, 0, 1), exactly(-1), exactly(1)]);

  test("passes no gradient at a bound that is a number, as in PyTorch 2.14", async () => {
    const x = parameter(await fullDevice(), [-2, -1, 0, 1, 2, Number.NaN, Infinity]);
    expectClose(await x.clamp(-1, 1).read(), [-1, -1, 0, 1, 1, Number.NaN, 1]);
    expectClose(await x.clamp(-1, 1).sum().backward().of(x).read(), [0, 0, 1, 0, 0, 0, 0]);
    expectClose(await x.clamp(-1).sum().backward().of(x).read(), [0, 0, 1, 1, 1, 0, 1]);
  });
});

describe("where", () => {
  const choose = elementwise((c, a, b) => (c > 0 ? a : b));
  checkOp("of tensors", (c, a, b) => where(c.greater(0), a, b), choose, [[3, 1, 5], [7, 1], [5]]);
  checkOp("of tensors", (c, a, b) => where(c.greater(0), a, b), choose, [
    [4, 8],
    [4, 8],
    [4, 8],
  ]);
  checkOp(
    "of a number",
    (x) => where(x.less(0), 2, x),
    elementwise((x) => (x < 0 ? 2 : x)),
    [[7, 9]],
  );

  test("NaN and infinity on the side that is not taken reach neither the value nor the gradient", async () => {
    const x = parameter(await fullDevice(), [1, Number.NaN, Infinity, 2]);
    const y = where(tensor(x.device, [1, 0, 0, -3]), x, -Infinity);
    expectClose(await y.read(), [1, -Infinity, -Infinity, 2]);
    expectClose(await y.sum().backward().of(x).read(), [1, 0, 0, 1]);
  });
});
