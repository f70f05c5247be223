import { describe, expect, test, vi } from "vitest";
import { writeRows } from "../../src/autograd/ops/effects.ts";
import { persistentZeros } from "../../src/autograd/parameters.ts";
import { AdamW, compile, parameter, type Tensor, tensor } from "../../src/index.ts";
import { freshDevice, fullDevice } from "../support/devices.ts";

const numbers = async (x: Tensor): Promise<number[]> => [...(await x.read())];

describe("compile", () => {
  test("traces once for each shape, and replays with new values", async () => {
    const device = await fullDevice();
    const body = vi.fn((x: Tensor) => x.mul(2).sum());
    const step = compile(body);
    const sums = [];
    for (const data of [[1, 2], [1, 2, 3], [5, 6], Array(300).fill(1), [7, 8]]) {
      sums.push(await (await step(tensor(device, data))).item());
    }
    expect(sums).toEqual([6, 12, 22, 600, 30]);
    expect(body).toHaveBeenCalledTimes(3);
  });

  test("takes and returns arrays and objects, and its own results", async () => {
    const device = await fullDevice();
    const step = compile(({ a, b }: { a: Tensor; b: Tensor[] }) => ({ a: b[0], b: [a.add(b[0])] }));
    let pair = { a: tensor(device, [0]), b: [tensor(device, [1])] };
    for (let i = 0; i < 9; i++) pair = await step(pair);
    expect([await pair.a.item(), await pair.b[0].item()]).toEqual([34, 55]);
  });

  test("calls that are not awaited run in order, each with its own data", async () => {
    const device = await fullDevice();
    const table = persistentZeros(device, "a table", [3, 2]);
    const step = compile((ids: Tensor, x: Tensor) => writeRows(table, ids, x));
    await Promise.all(
      [2, 0, 2].map((row, i) => step(tensor(device, Uint32Array.of(row)), tensor(device, [i, i + 10]))),
    );
    expect(await numbers(table)).toEqual([1, 11, 0, 0, 2, 12]);
  });

  test("slices indices anywhere, checks them on each call, and goes on after a bad one", async () => {
    const device = await fullDevice();
    const step = compile((ids: Tensor) => tensor(device, [10, 20, 30]).gather(ids.slice(1, 3, 1).reshape([-1])));
    const call = (...ids: number[]) => step(tensor(device, Uint32Array.from(ids), [2, 3]));
    expect(await numbers(await call(9, 0, 1, 9, 2, 2))).toEqual([10, 20, 30, 30]);
    await expect(call(0, 0, 0, 0, 3, 0)).rejects.toThrow("the index 3 at position 2 must be below 3");
    expect(await numbers(await call(9, 2, 1, 9, 0, 0))).toEqual([30, 20, 10, 10]);
  });
});

describe("a tensor whose weights have changed", () => {
  test("is refused after a write or a step", async () => {
    const w = parameter(await fullDevice(), [1]);
    const beforeWrite = w.mul(2);
    await w.write([5]);
    await expect(beforeWrite.read()).rejects.toThrow(/"mul" on values that have changed/);
    const beforeStep = w.mul(2);
    expect(await beforeStep.item()).toBe(10);
    const optimizer = new AdamW([w]);
    await compile(() => optimizer.step(w.backward()))();
    await expect(beforeStep.read()).rejects.toThrow(/have changed/);
  });

  test("is refused when they change while its read is compiling", async () => {
    const w = parameter(await freshDevice(), [1]);
    await expect(Promise.all([w.mul(2).read(), w.write([5])])).rejects.toThrow(/have changed/);
  });
});

describe("write and dispose", () => {
  test.for([0, 1])("writing row %i of a parameter that is not initialized yet keeps the other", async (row) => {
    const w = parameter(await fullDevice(), Array(128).fill(1), [2, 64]);
    await w.slice(row, row + 1).write(Array(64).fill(2));
    expect(await numbers(w)).toEqual(
      Array(128)
        .fill(1)
        .fill(2, 64 * row, 64 * row + 64),
    );
  });

  test("a disposed parameter is refused, and its neighbour lives on", async () => {
    const device = await fullDevice();
    const [a, b] = [parameter(device, [1]), parameter(device, [2])];
    const [useA, useB] = [a, b].map((x) => compile(() => x.mul(2)));
    await Promise.all([useA(), useB()]);
    a.dispose();
    a.dispose();
    for (const use of [useA, () => a.read(), () => a.write([1]), () => a.add(b).read()]) {
      await expect(use()).rejects.toThrow("used after it was disposed");
    }
    expect(await (await useB()).item()).toBe(4);
    b.dispose();
    await expect(useB()).rejects.toThrow("used after it was disposed");
  });

  test("a disposed function's results are refused, and so is a call that it cut short", async () => {
    const x = tensor(await freshDevice(), [1]);
    const step = compile((y: Tensor) => y.mul(2));
    const result = await step(x);
    step.dispose();
    await expect(result.read()).rejects.toThrow("used after it was disposed");
    const call = step(x);
    await Promise.resolve();
    step.dispose();
    await expect(call).rejects.toThrow("disposed during a call");
  });
});
