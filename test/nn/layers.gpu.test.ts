import { expect, test, vi } from "vitest";
import { AdamW, compile, crossEntropy, nn, parameter, type Tensor, tensor } from "../../src/index.ts";
import { expectClose } from "../support/check-op.ts";
import { freshDevice, fullDevice } from "../support/devices.ts";
import * as ref from "../support/reference.ts";

const to64 = async (x: Tensor): Promise<ref.Array64> => ({ shape: x.shape, data: Float64Array.from(await x.read()) });

test("a linear classifier learns, makes no buffer in a steady step, and frees all that it made", async () => {
  const device = await freshDevice();
  const [images, labels] = [tensor(device, ref.noise(16 * 784), [16, 784]), tensor(device, ref.randomIds(16, 10))];
  await parameter(device, [0]).read();
  const before = device.memory.live;

  const model = new nn.Linear(device, 784, 10);
  const optimizer = new AdamW(model.parameters(), { lr: 1e-2 });
  const step = compile((x, y) => {
    const loss = crossEntropy(model.forward(x), y);
    optimizer.step(loss.backward());
    return loss;
  });
  expect(await (await step(images, labels)).item()).toBeGreaterThan(2);

  const makers = ["createBuffer", "createBindGroup", "createShaderModule"] as const;
  const spies = makers.map((maker) => vi.spyOn(device.raw, maker));
  let loss = Number.NaN;
  for (let i = 0; i < 20; i++) loss = await (await step(images, labels)).item();
  expect(loss).toBeLessThan(0.01);
  expect(spies.map((spy) => spy.mock.calls.length)).toEqual([0, 0, 0]);

  for (const owner of [step, optimizer, model]) owner.dispose();
  expect(device.memory.live).toBe(before);
});

test("layers compute what their weights say", async () => {
  const device = await fullDevice();
  const x = tensor(device, ref.noise(32), [4, 8]);
  const [linear, layerNorm] = [new nn.Linear(device, 8, 4), new nn.LayerNorm(device, 8, { eps: 0.1 })];
  await layerNorm.bias.write(ref.noise(8, 1));
  const [input, weight, bias, shift] = await Promise.all([x, ...linear.parameters(), layerNorm.bias].map(to64));
  const ones = ref.tabulate([8], () => 1);
  expectClose(await linear.forward(x).read(), ref.add(ref.matmul(input, ref.transpose(weight)), bias).data);
  expectClose(await layerNorm.forward(x).read(), ref.add(ref.norm(input, ones, true, 0.1), shift).data);
  expectClose(await new nn.RMSNorm(device, 8).forward(x).read(), ref.norm(input, ones, false).data);
});

test("initial weights have PyTorch's distributions, and differ from layer to layer", async () => {
  const device = await fullDevice();
  const [first, second] = await Promise.all([0, 1].map(() => new nn.Linear(device, 400, 100).weight.read()));
  const table = await new nn.Embedding(device, 400, 100).shards[0].read();
  const deviation = (values: Iterable<number>) => Math.sqrt(ref.average([...values].map((x) => x * x)));
  expect(ref.largest([...first].map(Math.abs))).toBeLessThanOrEqual(0.05);
  expect(deviation(first)).toBeCloseTo(0.05 / Math.sqrt(3), 3);
  expect(deviation(table)).toBeCloseTo(1, 1);
  expect(second[0]).not.toBe(first[0]);
});

test("a module finds each parameter once, wherever it keeps it", async () => {
  const device = await fullDevice();
  const [a, b, c] = [0, 1, 2].map(() => new nn.RMSNorm(device, 2));
  class Model extends nn.Module {
    readonly layers = [[a], b];
    readonly heads = { tied: a, own: c };
    readonly constant = tensor(device, [1]);
    readonly derived = a.weight.mul(2);
    readonly absent = null;
  }
  const weights = [a.weight, b.weight, c.weight];
  expect(
    new Model()
      .parameters()
      .map((found) => weights.indexOf(found))
      .sort(),
  ).toEqual([0, 1, 2]);
});
