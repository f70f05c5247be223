import { expect, test } from "vitest";
import { tensor } from "../../src/autograd/create.ts";
import { nodesFor } from "../../src/autograd/graph.ts";
import { attention } from "../../src/autograd/ops/attention.ts";
import { inPhase } from "../../src/autograd/phase.ts";
import { encodeMask, type KeyRanges } from "../../src/kernels/attention/mask.ts";
import { expectClose, runPoisoned, verifyOp } from "../support/check-op.ts";
import { fullDevice } from "../support/devices.ts";
import * as ref from "../support/reference.ts";

/** One for each query: long, short, empty, two apart, overlapping, out of order, and after an empty one. */
const RANGES: KeyRanges[] = [
  [0, 301],
  [7, 8],
  [],
  [3, 40, 170, 299],
  [30, 200, 0, 45],
  [200, 260, 1, 130],
  [9, 9, 2, 20],
];

// At width 20 some threads read no row of V. The longest rows are split in two.
test.for([
  [20, 2],
  [20, 300],
  [256, 2],
])("decoding at head width %i, with queries up to %i", ([width, gain]) =>
  verifyOp(
    (q, k, v) => {
      const mask = tensor(
        q.device,
        encodeMask(RANGES.length, 301, (query) => RANGES[query]),
      );
      const o = inPhase("decode", () => attention(q, k, v, mask));
      expect(nodesFor([o]).map(({ kernel }) => kernel.name)).toEqual(["attention for decoding"]);
      return o;
    },
    (q, k, v) => ref.attention(q, k, v, (query) => RANGES[query]),
    [{ shape: [RANGES.length, 6, width], values: (x) => gain * x }, [301, 2, width], [301, 2, width]],
    { gradient: false },
  ),
);

test("a query's bits do not depend on the size of the cache, and a row of many keys is split to its end", async () => {
  const [device, q] = [await fullDevice(), ref.noise(20, 1)];
  async function decoded(keys: number, end: number) {
    const [k, v] = [2, 3].map((seed) => ref.noise(20 * keys, seed));
    const [query, ...cache] = [q, k, v].map((values) => tensor(device, values, [values.length / 20, 1, 20]));
    const mask = tensor(
      device,
      encodeMask(1, keys, () => [0, end]),
    );
    const [o] = await runPoisoned(device, [inPhase("decode", () => attention(query, cache[0], cache[1], mask))]);
    const [q64, k64, v64] = [q, k, v].map((data) => ({
      shape: [data.length / 20, 1, 20],
      data: Float64Array.from(data),
    }));
    expectClose(o, ref.attention(q64, k64, v64, () => [0, end]).data);
    return o;
  }
  expect(await decoded(3000, 200)).toEqual(await decoded(256, 200));
  expect(await decoded(3000, 600)).toEqual(await decoded(600, 600));
  await decoded(4200, 4199);
});
