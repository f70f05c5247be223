// Tests `verifyOp`, which the kernel tests rely on: it must catch a wrong kernel.

import { expect, test } from "vitest";
import { launch, record, type Tensor } from "../../src/autograd/tensor.ts";
import { eachItem } from "../../src/kernels/wgsl/template.ts";
import { verifyOp } from "../support/check-op.ts";
import { elementwise } from "../support/reference.ts";
import { from } from "../support/tiers.ts";

const same = elementwise((x) => x);

/** An identity whose WGSL is `body`. It has a second variant, with `rivalBody`. */
function copy(x: Tensor, body: string, rivalBody = body): Tensor {
  const shader = (variant: string) => {
    const code = `fn item(i: u32) { ${variant === "rival" ? rivalBody : body} }`;
    return eachItem(x.size, { reads: { x: "f32" }, writes: { y: "f32" }, code });
  };
  const tuning = () => ({ key: "copy", variants: () => ["first", "rival"] });
  return record([x], launch({ name: "copy", tuning, shader }, [x], x.shape), (dy) => [dy]);
}

const RIGHT = "y[i] = x[i];";
const zeros = { shape: [9], values: () => 0 };

test("it passes a correct kernel", async () => {
  await expect(verifyOp((x) => copy(x, RIGHT), same, [[9]])).resolves.toBeUndefined();
});

test("it sees a value that is off by a ten-thousandth", async () => {
  await expect(verifyOp((x) => copy(x, "y[i] = x[i] + 1e-4;"), same, [[9]])).rejects.toThrow(/value .* at 0/);
});

test("it sees a zero that was never written, in a result or in the pool", async () => {
  const forgetful = (x: Tensor) => copy(x, `if (i != 8) { ${RIGHT} }`);
  await expect(verifyOp(forgetful, same, [zeros])).rejects.toThrow(/at 8.*NaN/);
  await expect(verifyOp((x) => copy(forgetful(x), RIGHT), same, [zeros])).rejects.toThrow(/at 8.*NaN/);
});

test.runIf(from("ci"))("it sees a fault in a variant that is not the default", async () => {
  await expect(verifyOp((x) => copy(x, RIGHT, "y[i] = -x[i];"), same, [[9]])).rejects.toThrow(/rival variant/);
});

test.for([9, 1000])("it sees one wrong element in a gradient of %i", async (size) => {
  const offByOne = (x: Tensor) =>
    record([x], copy(x, RIGHT), (dy) => [copy(dy, "y[i] = x[i] + select(0, 0.01, i == 7);")]);
  await expect(verifyOp(offByOne, same, [[size]])).rejects.toThrow(/gradient 0/);
});
