// Tests the bounds checker that the kernel tests rely on: it must catch out-of-range indices.

import { expect, test } from "vitest";
import { launch } from "../../src/autograd/tensor.ts";
import { tensor } from "../../src/index.ts";
import { eachItem } from "../../src/kernels/wgsl/template.ts";
import { takeViolations } from "../support/bounds.ts";
import { fullDevice } from "../support/devices.ts";

test.for([
  ["y[i] = x[u32(x[i])] + near[i];", []],
  ["y[i] = select(0, x[i + 1], i < 2);", ["probe: x"]],
  ["y[i - 1] = x[i];", ["probe: y"]],
  ["y[i] = near[i + 1];", ["probe: near"]],
])("in %s it finds %j", async ([body, expected]) => {
  const x = tensor(await fullDevice(), [0, 1, 2]);
  const code = `var<workgroup> near: array<f32, 3>;\nfn item(i: u32) { ${body} }`;
  const shader = () => eachItem(3, { reads: { x: "f32" }, writes: { y: "f32" }, code });
  await launch({ name: "probe", shader }, [x], x.shape).read();
  expect(await takeViolations()).toEqual(expected);
});
