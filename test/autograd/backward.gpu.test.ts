import { describe, expect, test } from "vitest";
import { Compiler } from "../../src/autograd/compile.ts";
import { accumulate } from "../../src/autograd/ops/effects.ts";
import { layerNorm } from "../../src/autograd/ops/layers.ts";
import { linear } from "../../src/autograd/ops/matmul.ts";
import { embedding } from "../../src/autograd/ops/vocabulary.ts";
import { persistentZeros } from "../../src/autograd/parameters.ts";
import { plannedBytes } from "../../src/gpu/plan.ts";
import { checkpoint, compile, dropout, parameter, type Tensor, tensor } from "../../src/index.ts";
import { checkOp } from "../support/check-op.ts";
import { fullDevice } from "../support/devices.ts";
import * as ref from "../support/reference.ts";

const numbers = async (x: Tensor): Promise<number[]> => [...(await x.read())];
const launchesOf = (body: () => Tensor | undefined): string[] =>
  new Compiler(body).build([]).program.plan.dispatches.map(({ launch }) => `${launch.kernel.name}: ${launch.epilogue}`);

describe("one buffer in several roles", () => {
  checkOp(
    "x + x",
    (x) => x.add(x),
    ref.elementwise((x) => 2 * x),
    [[7]],
  );
  checkOp(
    "x * x",
    (x) => x.mul(x),
    ref.elementwise((x) => x * x),
    [[7]],
  );
  checkOp(
    "a diamond",
    (x) => x.exp().mul(x.neg().add(x.exp())),
    ref.elementwise((x) => Math.exp(x) * (Math.exp(x) - x)),
    [[7]],
  );
  checkOp(
    "two views of one result",
    (x) => {
      const y = x.neg();
      return y.slice(0, 1).add(y.slice(1, 2));
    },
    (x) => ref.elementwise((a, b) => -a - b)(ref.slice(x, 0, 1), ref.slice(x, 1, 2)),
    [[2, 64]],
  );
  const ids = Uint32Array.of(3, 1, 3, 0);
  checkOp(
    "tied weights",
    (table) => linear(embedding([table], tensor(table.device, ids)), table),
    (table) => ref.matmul(ref.embedding(table, ids), ref.transpose(table)),
    [[8, 4]],
    { only: "none" },
  );
});

describe("gradients", () => {
  test("are zero for an unused parameter, and stop at detach", async () => {
    const device = await fullDevice();
    const [x, unused] = [parameter(device, [2, 3]), parameter(device, [1])];
    const gradients = x.mul(x.detach()).sum().backward();
    expect([await numbers(gradients.of(x)), await numbers(gradients.of(unused))]).toEqual([[2, 3], [0]]);
  });

  test("of a slice of a parameter are that slice of the whole's", async () => {
    const w = parameter(await fullDevice(), ref.noise(192), [3, 64]);
    const gradient = w.mul(w).sum().backward().of(w.slice(1, 2));
    expect(await gradient.read()).toEqual(
      ref
        .noise(192)
        .slice(64, 128)
        .map((x) => 2 * x),
    );
  });

  test("cost nothing for a constant", async () => {
    const device = await fullDevice();
    const [x, w] = [tensor(device, ref.noise(16), [4, 4]), parameter(device, ref.noise(16), [4, 4])];
    const launches = launchesOf(() => x.matmul(w).sum().backward().of(w));
    expect(launches.filter((launch) => launch.startsWith("matmul"))).toHaveLength(1);
  });

  test("flow through a chain too long for recursion", async () => {
    const x = parameter(await fullDevice(), [3]);
    let y = x;
    for (let i = 0; i < 20_000; i++) y = y.reshape([1]);
    expect(await y.backward().of(x).item()).toBe(1);
  });
});

describe("activation checkpointing", () => {
  checkOp(
    "nested",
    (x, w) => checkpoint(() => checkpoint(() => x.mul(w).exp()).mul(w)).add(x),
    ref.elementwise((x, w) => Math.exp(x * w) * w + x),
    [[7], [7]],
  );

  test("gives the same bytes, dropout included, in less memory", async () => {
    const device = await fullDevice();
    const [w, keys] = [parameter(device, ref.noise(4096)), tensor(device, Uint32Array.of(5))];
    async function gradientWith(wrap: (block: () => Tensor) => Tensor) {
      const compiler = new Compiler(() => {
        const layer = (x: Tensor, site: number) => wrap(() => dropout(x.tanh().tanh().tanh().tanh(), 0.1, keys, site));
        return [0, 1, 2, 3, 4, 5].reduce(layer, w).sum().backward().of(w);
      });
      return { values: await (await compiler.run([])).read(), bytes: plannedBytes([compiler.build([]).program.plan]) };
    }
    const [plain, recomputed] = [await gradientWith((block) => block()), await gradientWith(checkpoint)];
    expect(recomputed.values).toEqual(plain.values);
    expect(recomputed.bytes).toBeLessThan(0.7 * plain.bytes);
  });
});

describe("epilogue fusion", () => {
  test("folds an addition into the kernel before it, unless that result is wanted too", async () => {
    const x = tensor(await fullDevice(), [1, 2, 3]);
    expect(launchesOf(() => x.mul(2).add(x))).toEqual(["mul: add"]);
    expect(await numbers(x.mul(2).add(x))).toEqual([3, 6, 9]);
    const [twice, thrice] = await compile(() => {
      const y = x.mul(2);
      return [y, y.add(x)];
    })();
    expect([await numbers(twice), await numbers(thrice)]).toEqual([
      [2, 4, 6],
      [3, 6, 9],
    ]);
  });

  test("folds a bias and a residual into one matmul, and a bias into its layer norm", async () => {
    const device = await fullDevice();
    const [x, w, b] = [[3, 8], [8, 8], [8]].map((shape) => tensor(device, ref.noise(ref.count(shape)), shape));
    expect(launchesOf(() => x.add(linear(x, w).add(b)))).toEqual(["matmul: bias,add"]);
    expect(launchesOf(() => layerNorm(x, b).add(b))).toEqual(["layerNorm: bias"]);
  });

  // Rows, a column, rows of an odd length, and a row that must itself be broadcast.
  for (const [shape, bias] of [
    [[2, 3, 8], [8]],
    [
      [2, 3, 4],
      [1, 3, 4],
    ],
    [
      [4, 4],
      [4, 1],
    ],
    [[4, 6], [6]],
    [
      [4, 2, 4],
      [4, 1, 4],
    ],
  ]) {
    const expected = ref.elementwise((x, b) => -x + b + x * x);
    checkOp("a bias, then a sum", (x, b) => x.mul(x).add(x.neg().add(b)), expected, [shape, bias]);
    checkOp("a sum, then a bias", (x, b) => x.mul(x).add(x.neg()).add(b), expected, [shape, bias]);
  }

  test("accumulates in place, also from the target's own values", async () => {
    const device = await fullDevice();
    const [sums, x] = [persistentZeros(device, "sums", [2]), tensor(device, [1, 2])];
    expect(launchesOf(() => void accumulate(sums, x.mul(2)))).toEqual(["mul: accumulate"]);
    const step = compile(() => {
      accumulate(sums, x.mul(2));
      accumulate(sums, sums.mul(2));
    });
    await step();
    await step();
    expect(await numbers(sums)).toEqual([24, 48]);
  });

  test.for(["add", "sub"] as const)("never moves an accumulation before a read by %s", async (name) => {
    const device = await fullDevice();
    const [sums, x] = [persistentZeros(device, "sums", [2]), tensor(device, [1, 2])];
    const step = compile(() => {
      const change = x.mul(100);
      const before = x.mul(2)[name](sums);
      accumulate(sums, change);
      return before;
    });
    expect([await numbers(await step()), await numbers(sums)]).toEqual([
      [2, 4],
      [100, 200],
    ]);
  });

  test("adds a sparse gradient to its rows alone, and clears the others only when it stands alone", async () => {
    const device = await fullDevice();
    const [table, sums] = [parameter(device, [1, 2, 3], [3, 1]), persistentZeros(device, "sums", [3])];
    const gradient = () =>
      embedding([table], tensor(device, Uint32Array.of(2, 0, 2)))
        .sum()
        .backward()
        .of(table);
    expect(launchesOf(gradient).slice(-2)).toEqual(["fill: write", "embedding backward: write"]);
    expect(launchesOf(() => void accumulate(sums, gradient())).at(-1)).toBe("embedding backward: accumulate");
    await sums.write([10, 20, 30]);
    await compile(() => accumulate(sums, gradient()))();
    expect(await numbers(sums)).toEqual([11, 20, 32]);
    expect(await numbers(gradient().add(table))).toEqual([2, 2, 5]);
  });
});
