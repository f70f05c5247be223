// Operations that are defined through the public API.

import { afterAll, expect, test } from "vitest";
import { defineOperation, GpuError, InputError, openDevice, parameter, tensor } from "../../server-runner/library.ts";

const device = await openDevice();
afterAll(() => device.destroy());

const CUBE = { name: "cube", inputs: ["x"], wgsl: "fn element(i: u32) -> f32 { return x[i] * x[i] * x[i]; }" };

test("an operation gives its values, and its derivative may be another such operation", async () => {
  const wgsl = "fn element(i: u32) -> f32 { return 3 * x[i] * x[i] * dy[i]; }";
  const slope = defineOperation({ name: "cube slope", inputs: ["x", "dy"], wgsl });
  const cube = defineOperation({ ...CUBE, backward: (dy, [x]) => [slope(x, dy)] });
  const values = Array.from({ length: 301 }, (_, i) => i - 150);
  const x = parameter(device, values);
  expect([...(await cube(x).read())]).toEqual(values.map((value) => value ** 3));
  expect([...(await cube(x).mul(2).sum().backward().of(x).read())]).toEqual(values.map((value) => 6 * value ** 2));
});

test("it can change the shape, read indices and sizes, and have the name of a built-in one", async () => {
  const add = defineOperation({
    name: "add",
    inputs: ["table", "ids"],
    shape: (_, ids) => ids.shape,
    sizes: (table) => ({ width: table.shape[1] }),
    wgsl: "fn element(i: u32) -> f32 { return table[ids[i] * p.width] - table[ids[i] * p.width + 1]; }",
  });
  const table = tensor(device, [1, 2, 5, 3], [2, 2]).mul(10);
  expect([...(await add(table, tensor(device, Uint32Array.of(1, 0, 0, 1))).read())]).toEqual([20, -10, -10, 20]);
});

test("WGSL that does not compile rejects, with the operation's name and the line", async () => {
  const broken = defineOperation({ ...CUBE, wgsl: "fn element(i: u32) -> f32 { return cubed(x[i]); }" });
  const error = await broken(tensor(device, [1]))
    .read()
    .catch((thrown) => thrown);
  expect(error).toBeInstanceOf(GpuError);
  expect(error.message).toMatch(/"own cube"[\s\S]*return cubed\(x\[i\]\)/);
  expect(await defineOperation(CUBE)(tensor(device, [2])).item()).toBe(8);
});

test.each<[object, string]>([
  [{ name: undefined }, "needs { name, inputs, wgsl }"],
  [{ inputs: [] }, "inputs must be 1 to 7 names"],
  [{ inputs: ["result"] }, '"result" cannot be a name'],
  [{ inputs: ["x", "y"] }, "it takes (x, y), and got 1"],
  [{ wgsl: "x * x" }, "must define fn element"],
  [{ derivative: () => [] }, 'has no option "derivative"'],
  [{ sizes: () => ({ width: 0.5 }) }, '"width" must be a whole number'],
  [{ shape: () => [0] }, "A shape is a list"],
  [{}, "cube: a gradient must pass through it, but it has no backward"],
  [{ backward: (dy: unknown) => dy }, "backward must give an array"],
  [{ backward: () => {} }, "Is a return missing?"],
  [{ backward: () => [tensor(device, [1])] }, "the gradient of x must be a tensor of [2]"],
])("refuses %j", (change, message) => {
  const attempt = () =>
    defineOperation({ ...CUBE, ...change })(parameter(device, [1, 2]))
      .sum()
      .backward();
  expect(attempt).toThrow(InputError);
  expect(attempt).toThrow(message);
});

test("without a shape function, inputs of different shapes are refused", () => {
  const both = defineOperation({ ...CUBE, inputs: ["x", "y"] });
  expect(() => both(tensor(device, [1, 2]), tensor(device, [1]))).toThrow("must have one shape, but got [2] and [1]");
});
