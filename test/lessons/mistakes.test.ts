// What the lessons say of a learner's mistakes, and what their pictures show. None of it needs a GPU.

import { describe, expect, test } from "vitest";
import { TENSOR_METHODS } from "../../playground/src/lessons/page/tensor-methods.ts";
import { tensorOf } from "../../playground/src/lessons/sandbox/check.ts";
import { adviceFor, demandNoSilentHabit, refuseHabits } from "../../playground/src/lessons/sandbox/habits.ts";
import { type Canvas, type Output, openCanvas } from "../../playground/src/lessons/sandbox/output.ts";
import { checkedRecord } from "../../playground/src/lessons/sandbox/record.ts";
import { BASELINE, Device } from "../../src/gpu/device.ts";
import { parameter, type Tensor, tensor } from "../../src/index.ts";

refuseHabits();
const device = new Device("one", BASELINE);
const x = parameter(device, [1, 2, 3, 4, 5, 6], [2, 3]);

describe("the editor's list", () => {
  const listed = Object.values(TENSOR_METHODS).flat();
  const nameOf = (entry: string): string => entry.replace(/^await |\(.*/g, "");

  test("has all that a tensor has, and nothing else", () => {
    const internal = ["constructor", "toString", "valueOf", "view", "region", "origin", "needsGradient"];
    const own = [x, Object.getPrototypeOf(x)].flatMap(Object.getOwnPropertyNames);
    expect(listed.map(nameOf).sort()).toEqual(own.filter((name) => !internal.includes(name)).sort());
  });

  test.each(listed.filter((entry) => entry.includes("(")))("%s has the method's parameters", (entry) => {
    const parameters = entry.match(/\(.*?\)/)?.[0].replace("keepdim", "keepdim, keepDims");
    expect(() => x[nameOf(entry)](...Array(9).fill(undefined), 1)).toThrow(`It takes ${parameters}.`);
  });
});

test.for<[string, (dy: Tensor) => unknown]>([
  ["Put it in brackets", (dy) => dy],
  ["Is a return missing?", () => {}],
  ["It cannot be async", async (dy) => [dy]],
  ["but gave a number", () => 1],
  ["but gave an object", (dy) => ({ x: dy })],
  ["for each input: 1, not 0", () => []],
  ["for each input: 1, not 2", (dy) => [dy, dy]],
  ["must be a tensor of [2, 3] in f32, not a number", () => [0]],
  ["not a function", (dy) => [dy.neg]],
  ["not Tensor([3, 2], f32)", (dy) => [dy.transpose()]],
  ["not Tensor([2, 3], u32)", () => [tensor(device, new Uint32Array(6), [2, 3])]],
])("a derivative's wrong result: %s", ([message, derivative]) => {
  expect(() => checkedRecord([x], x.detach(), derivative).sum().backward()).toThrow(message);
});

test.for<[string, () => unknown]>([
  ["as a list of tensors", () => checkedRecord(x, x.detach(), () => [])],
  ["the derivative last, as a function", () => checkedRecord([x], x.detach(), [x])],
  ["Use x.transpose()", () => Reflect.get(x, "T")],
  ["Use loss.backward().of(x)", () => Reflect.get(x, "grad")],
  ["cannot be indexed", () => x[1]],
  ["It is logSoftmax", () => Reflect.get(x, "log_softmax")],
  ["Nothing changes in place: add gives", () => Reflect.get(x, "add_")],
  ["An await is missing", () => Promise.resolve([1])[0]],
  ["An await is missing", () => Math.sqrt(Promise.resolve(1) as never)],
  ["Use x.reshape", () => demandNoSilentHabit("x.view([6])")],
  ["x.shape.at(-1)", () => demandNoSilentHabit("const width = q.shape[-1];")],
  ["Is a return missing?", () => tensorOf("f", undefined, [])],
  ["Use no async", () => tensorOf("f", Promise.resolve(x), [])],
  ["not a number", () => tensorOf("f", 1, [])],
  ["[2, 3], where [] is wanted. That is one number", () => tensorOf("f", x, [])],
])("a habit or a slip: %s", ([message, mistake]) => {
  expect(mistake).toThrow(message);
});

test("comments, strings and lists of negative numbers are not habits", () => {
  expect(() =>
    demandNoSilentHabit('x.reshape([-1]); // x.view(-1)\nf("a[-1]", [[1], [-1]]); /* a[-1]\n*/'),
  ).not.toThrow();
});

test.each([
  ["x.softmax(dim=-1)", "no keyword arguments"],
  ["x.sum(1, keepdim=true)", "no keyword arguments"],
  ["x @ x", "a.matmul(b)"],
  ["x[:, 0]", "no slices"],
  ["torch.exp(x)", "own method"],
  ["x.size(0)", "x.shape[0]"],
  ["const beta = 2; beta.mul(x)", "A number goes second"],
  ["await x.read()", "Only an async function"],
  ["x.add(y)", undefined],
])("JavaScript's error at %s is explained", (line, advice) => {
  expect.assertions(1);
  try {
    new Function("x", `"use strict"; ${line}`)(x);
  } catch (error) {
    expect(adviceFor(String(error), line)).toEqual(advice && expect.stringContaining(advice));
  }
});

describe("pictures", () => {
  const range = (length: number): number[] => [...Array(length).keys()];
  function drawn<Kind extends Output["kind"]>(kind: Kind, draw: (canvas: Canvas) => void) {
    const outputs: Output[] = [];
    draw(openCanvas((_, output) => outputs.push(output)));
    return outputs.find((output) => output.kind === kind) as Extract<Output, { kind: Kind }>;
  }

  test.each([
    [3, 100],
    [100, 3],
    [1, 5000],
    [700, 301],
  ])("a heatmap of %d × %d shows its last value", (height, width) => {
    const values = range(height * width)
      .fill(1, 0, -1)
      .fill(-7, -1);
    const map = drawn("heatmap", ({ heatmap }) => heatmap("", values, range(height), range(width)));
    expect(map.values).toEqual(
      Array(map.rows.length * map.columns.length)
        .fill(1)
        .fill(-7, -1),
    );
    expect([map.rows, map.columns].map((names) => names.at(-1)?.split("–").at(-1))).toEqual([
      `${height - 1}`,
      `${width - 1}`,
    ]);
    expect(map.notes).toHaveLength(Number(map.values.length < values.length));
  });

  test("a long curve keeps its end and its spike, and says where it is not finite", () => {
    const loss = range(9000).with(4321, -5).with(7, Number.NaN);
    const { series, notes } = drawn("plot", ({ plot }) => plot("", { loss }));
    expect(series[0].points.length).toBeLessThanOrEqual(2000);
    expect(series[0].points).toEqual(
      expect.arrayContaining([
        [4322, -5],
        [9000, 8999],
      ]),
    );
    expect(notes).toEqual(["loss is NaN or infinite at 1 of 9000 points"]);
  });

  test("bars that are left out are counted", () => {
    const values = Object.fromEntries(range(50).entries());
    expect(drawn("bars", ({ bars }) => bars("", values)).notes).toEqual(["the first 40 of 50"]);
  });
});
