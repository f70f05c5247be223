// Sizes at which a GPU silently gives wrong results, unless the engine splits the work.

import { describe, expect, test } from "vitest";
import { attention } from "../../src/autograd/ops/attention.ts";
import { targetLogProbs } from "../../src/autograd/ops/vocabulary.ts";
import { AdamW, compile, type Device, nn, parameter, type Tensor, tensor } from "../../src/index.ts";
import { encodeMask } from "../../src/kernels/attention/mask.ts";
import { expectClose } from "../support/check-op.ts";
import { freshDevice, fullDevice } from "../support/devices.ts";
import * as ref from "../support/reference.ts";
import { from } from "../support/tiers.ts";

const ones = (device: Device, shape: number[]) => tensor(device, new Float32Array(ref.count(shape)).fill(1), shape);

async function joined(parts: readonly Tensor[]): Promise<Float32Array> {
  const whole = new Float32Array(ref.total(parts.map(({ size }) => size)));
  let offset = 0;
  for (const part of parts) {
    whole.set(await part.read(), offset);
    offset += part.size;
  }
  return whole;
}

/** Looks `ids` up in a table, scores `targets` with the same table, and takes one step, beside float64 arithmetic. */
async function checkTiedTable(device: Device, [rows, width]: number[], ids: number[], targets: number[]) {
  const table = new nn.Embedding(device, rows, width, { std: 0.05, seed: 1 });
  expect(table.shards.length).toBeGreaterThan(1);
  const start = await joined(table.shards);

  const gradient = new Float64Array(start.length);
  const logProbs = ids.map((id, token) => {
    const logits = ref.tabulate([rows], ([row]) => {
      let dot = 0;
      for (let c = 0; c < width; c++) dot += start[id * width + c] * start[row * width + c];
      return dot;
    });
    const { data } = ref.logSoftmax(logits);
    data.forEach((logProb, row) => {
      const dLogit = Number(row === targets[token]) - Math.exp(logProb);
      for (let c = 0; c < width; c++) {
        gradient[row * width + c] += dLogit * start[id * width + c];
        gradient[id * width + c] += dLogit * start[row * width + c];
      }
    });
    return data[targets[token]];
  });

  const [lr, eps, weightDecay] = [0.1, 1e-3, 0.1];
  const optimizer = new AdamW(table.parameters(), { lr, eps, weightDecay });
  const accumulate = compile((x: Tensor, y: Tensor) => {
    const scores = targetLogProbs(table.forward(x), table.shards, y);
    optimizer.accumulate(scores.sum().backward());
    return scores;
  });
  const scores = await accumulate(tensor(device, Uint32Array.from(ids)), tensor(device, Uint32Array.from(targets)));
  expectClose(await scores.read(), logProbs);
  // Most rows' gradients are near 1 / rows, so the tolerance is far below that.
  const gradients = table.shards.map((shard) => optimizer.mirror(shard, "gradients") as Tensor);
  const found = await joined(gradients);
  const tolerance = (i: number) =>
    1e-4 * Math.abs(gradient[i]) + (ids.includes(Math.floor(i / width)) ? 1e-6 : 1e-5 / rows);
  expect(found.findIndex((value, i) => !(Math.abs(value - gradient[i]) <= tolerance(i)))).toBe(-1);

  await compile(() => optimizer.step())();
  // At the first step, Adam's moments are the gradient and its square.
  const stepped = start.map((w, i) => w * (1 - lr * weightDecay) - (lr * found[i]) / (Math.abs(found[i]) + eps));
  expectClose(await joined(table.shards), stepped, "weights", 1e-6);
  device.destroy();
}

describe("a table larger than a binding trains in shards", () => {
  test("4 KiB where the limit is 1 KiB", async () => {
    await checkTiedTable(await freshDevice({ bindingBytes: 1024 }), [129, 8], [0, 128, 40, 40], [128, 31, 32, 0]);
  });

  test.runIf(from("full"))("50,257 x 768 at WebGPU's default limit", async () => {
    await checkTiedTable(await freshDevice({}), [50_257, 768], [50_256, 32_767, 50_256, 7], [0, 32_768, 50_256, 4096]);
  });

  test("its initial values do not depend on the shards", async () => {
    const devices = [await freshDevice({ bindingBytes: 1024 }), await fullDevice()];
    const [cut, whole] = devices.map((device) => joined(new nn.Embedding(device, 129, 8, { seed: 3 }).shards));
    expect(await cut).toEqual(await whole);
  });

  test("any other parameter of that size is refused by its shape", async () => {
    const device = await freshDevice({ bindingBytes: 1024 });
    expect(() => new nn.Linear(device, 32, 32)).toThrow(/shape \[32,32\] needs 4,096 bytes.*at most 1,024/);
  });
});

test("more groups than one dispatch can start", async () => {
  const x = new Float32Array(65_535 * 128 + 1).map((_, i) => i);
  const y = await tensor(await fullDevice(), x)
    .add(1)
    .read();
  expect(y.findIndex((value, i) => value !== i + 1)).toBe(-1);
});

// Some releases of Mesa end a shader's loops after 65,535 rounds.
describe("one thread loops more than 65,535 times", () => {
  test("in a matmul", async () => {
    const device = await fullDevice();
    expect([
      ...(await ones(device, [1, 300_000])
        .matmul(ones(device, [300_000, 4]))
        .read()),
    ]).toEqual(Array(4).fill(300_000));
  });

  test("in the gradient of gather", async () => {
    const x = parameter(await fullDevice(), new Float32Array(70_000));
    const picked = x.gather(tensor(x.device, new Uint32Array(100_000).fill(69_999)));
    expect((await picked.sum().backward().of(x).read()).at(-1)).toBe(100_000);
  });

  test.for(["decoding", "training"])("in attention for %s", async (use) => {
    const [device, keys] = [await fullDevice(), 300_000];
    const v = tensor(device, new Float32Array(4 * keys).fill(keys, -4), [keys, 1, 4]);
    const mask = tensor(
      device,
      encodeMask(1, keys, () => [0, keys]),
    );
    const q = (use === "training" ? parameter : tensor)(device, new Float32Array(4).fill(1), [1, 1, 4]);
    expectClose(await attention(q, ones(device, v.shape.slice()), v, mask).read(), [1, 1, 1, 1]);
  });
});
