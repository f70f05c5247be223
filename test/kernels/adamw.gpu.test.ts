import { describe, expect, test } from "vitest";
import { map } from "../../src/autograd/ops/broadcast.ts";
import { AdamW, type AdamWOptions, compile, type Device, parameter, type Tensor, tensor } from "../../src/index.ts";
import { expectClose } from "../support/check-op.ts";
import { baselineDevice, fullDevice } from "../support/devices.ts";
import { adamW, count, noise } from "../support/reference.ts";

/** The matrices fill 13 groups of the update, and the vectors 5. */
const SHAPES = [[7, 9], [2101], [63, 101], [3]];
const fromBits = (...bits: number[]) => new Float32Array(Uint32Array.from(bits).buffer);
const gradientsAt = (seed: number) => SHAPES.map((shape, i) => noise(count(shape), 10 * seed + i + 10));

/** An optimizer whose gradients are given outright, beside a float64 reference. */
function setUp(device: Device, options: AdamWOptions) {
  const weights = SHAPES.map((shape, seed) => parameter(device, noise(count(shape), seed), shape));
  const optimizer = new AdamW(weights, options);
  const backward = (given: Tensor[]) =>
    weights
      .map((w, i) => w.mul(given[i]).sum())
      .reduce((a, b) => a.add(b))
      .backward();
  const [step, accumulate] = (["step", "accumulate"] as const).map((method) => {
    const run = compile((given: Tensor[]) => optimizer[method](backward(given)));
    return (gradients: Float32Array[]) => run(gradients.map((values, i) => tensor(device, values, SHAPES[i])));
  });
  const twins = SHAPES.map((shape, seed) =>
    Array.from(noise(count(shape), seed), (start) =>
      adamW(start, shape.length > 1 ? options : { ...options, weightDecay: 0 }),
    ),
  );
  async function expectStepOf(gradients: Float32Array[]): Promise<void> {
    const norm = Math.hypot(...gradients.flatMap((values) => [...values]));
    const scale = options.gradClip ? Math.min(1, options.gradClip / (norm + 1e-6)) : 1;
    expectClose(await optimizer.gradNorm.read(), [norm], "norm");
    for (const [i, weight] of weights.entries()) {
      const expected = twins[i].map((twin, at) => twin(gradients[i][at] * scale, optimizer.lr));
      expectClose(await weight.read(), expected, `weight ${i}`, 1e-6);
    }
  }
  return { weights, optimizer, step, accumulate, expectStepOf };
}

describe.for([
  { name: "full", open: fullDevice },
  { name: "baseline", open: baselineDevice },
])("$name device", ({ open }) => {
  // Adam hardly notices a gradient's scale unless eps is large.
  test.for<AdamWOptions>([
    {},
    { beta1: 0.5, beta2: 0.9, weightDecay: 0.3 },
    { gradClip: 1, eps: 0.01 },
    { gradClip: 1000, eps: 0.01 },
  ])("steps with %j, at a changing rate", async (options) => {
    const { optimizer, step, expectStepOf } = setUp(await open(), options);
    for (const [index, lr] of [0.1, 0, 0.05, 0.02].entries()) {
      optimizer.lr = lr;
      await step(gradientsAt(index));
      await expectStepOf(gradientsAt(index));
    }
  });

  test("a step applies what was accumulated, once", async () => {
    const { step, accumulate, expectStepOf } = setUp(await open(), { lr: 0.1, eps: 0.01 });
    const [a, b] = [gradientsAt(0), gradientsAt(1)];
    await accumulate(a);
    await accumulate(a);
    await step(b);
    await expectStepOf(a.map((values, i) => values.map((value, at) => 2 * value + b[i][at])));
    await step(a);
    await expectStepOf(a);
  });

  test("one gradient that is not finite leaves weights, moments and the step count as they were", async () => {
    const { weights, optimizer, step, expectStepOf } = setUp(await open(), { lr: 0.1, gradClip: 1 });
    const moments = weights.flatMap((w) => [optimizer.mirror(w, "means"), optimizer.mirror(w, "squares")] as Tensor[]);
    const snapshot = () => Promise.all([...weights, ...moments].map((x) => x.read()));
    await step(gradientsAt(0));
    await expectStepOf(gradientsAt(0));
    const before = await snapshot();
    for (const [i, bits] of [0x7fc00000, 0x7fffffff, 0x7f800000, 0xff800000].entries()) {
      const gradients = gradientsAt(1);
      gradients[i].set(fromBits(bits), 2);
      await step(gradients);
    }
    expect(await snapshot()).toEqual(before);
    expect(await optimizer.skippedSteps.item()).toBe(4);
    await step(gradientsAt(2));
    await expectStepOf(gradientsAt(2));
  });
});

test("isFinite tests the bits", async () => {
  const x = tensor(await fullDevice(), fromBits(0x7fc00000, 0x7fffffff, 0x7f800000, 0xff800000, 0x7f7fffff));
  expect([...(await map("isFinite", "f32(isFinite(x))", { x }).read())]).toEqual([0, 0, 0, 0, 1]);
});

test("a parameter between two trained ones is left alone", async () => {
  const device = await fullDevice();
  const [a, frozen, b] = [0, 1, 2].map(() => parameter(device, [1], [1, 1]));
  const optimizer = new AdamW([b, a, a], { lr: 0.5, weightDecay: 0.5 });
  await compile(() => optimizer.step(a.add(frozen).add(b).backward()))();
  expectClose(await Promise.all([a, frozen, b].map((w) => w.item())), [0.25, 1, 0.25]);
});
