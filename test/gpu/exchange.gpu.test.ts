// Collectives as nodes of a program, on three ranks in one process.

import { expect, onTestFinished, test } from "vitest";
import { uploaded } from "../../src/autograd/create.ts";
import { atSite } from "../../src/autograd/graph.ts";
import { allGather, reduceScatter, sumOverRanks } from "../../src/autograd/ops/collectives.ts";
import { embedding } from "../../src/autograd/ops/vocabulary.ts";
import { frozen, persistentZeros } from "../../src/autograd/parameters.ts";
import type { Device } from "../../src/gpu/device.ts";
import { Ranks } from "../../src/gpu/distributed/ranks.ts";
import { shardOverRanks } from "../../src/gpu/distributed/shards.ts";
import { attachRanks } from "../../src/gpu/transfer.ts";
import { compile } from "../../src/library/compile.ts";
import { largestGap, sharedDevice } from "../runs/fixtures.ts";
import { collectivesOf } from "../runs/in-one-process.ts";
import { from } from "../support/tiers.ts";

async function onThreeRanks<T>(work: (device: Device, rank: number) => Promise<T>): Promise<T[]> {
  const gpu = await sharedDevice();
  return Promise.all(
    collectivesOf(3).map((collective) => {
      const device = gpu.lend();
      onTestFinished(() => device.destroy());
      attachRanks(device, new Ranks(collective), { zero: 0, bf16: false });
      return work(device, collective.rank);
    }),
  );
}

// The smallest leaves two ranks without a shard, and the largest takes two messages.
test.runIf(from("ci")).each([1, 131, 2 ** 22 + 77])(
  "%i numbers: all-reduce equals reduce-scatter then all-gather",
  async (size) => {
    const pattern = (factor: number) => new Float32Array(size).map((_, i) => factor * (1 + (i % 1009)));
    const results = await onThreeRanks(async (device, rank) => {
      const x = persistentZeros(device, "x", [size]);
      await x.write(pattern(rank + 1));
      const sum = await compile(() => {
        const whole = sumOverRanks(x);
        reduceScatter(x, {});
        allGather(x);
        return whole;
      })();
      return [await sum.read(), await x.read()];
    });
    const expected = pattern(6);
    for (const values of results.flat()) expect(largestGap(values, expected)).toBe(0);
  },
);

test("a sharded 16-bit table gives its rows, and rank 0 can read it whole", async () => {
  const values = Float32Array.from({ length: 100 * 6 }, (_, i) => i % 251);
  const results = await onThreeRanks(async (device, rank) => {
    const table = frozen(device, [100, 6], "bf16", () => values);
    shardOverRanks(table.region);
    const row = await embedding([table], uploaded(device, Uint32Array.of(99 - 40 * rank), [1])).read();
    await expect(table.read()).rejects.toThrow("sharded across ranks");
    return { row: [...row], whole: await device.ranks.lead(async () => [...(await table.read())]) };
  });
  expect(results).toEqual(
    [99, 59, 19].map((id) => ({ row: [...values.subarray(6 * id, 6 * id + 6)], whole: [...values] })),
  );
});

test("ranks whose collectives differ all fail instead of hanging", async () => {
  const errors = await onThreeRanks((device, rank) =>
    sumOverRanks(persistentZeros(device, "x", [rank === 2 ? 1000 : 10]))
      .read()
      .catch(String),
  );
  expect(errors).toEqual(Array(3).fill(expect.stringContaining("cannot be exchanged")));
});

test("ranks that all-gather a layer's weights in different orders all fail", async () => {
  const errors = await onThreeRanks((device, rank) => {
    const tables = [50, 150].map((rows) => frozen(device, [rows, 4], "f32", () => new Float32Array(4 * rows)));
    for (const { region } of tables) shardOverRanks(region);
    const id = uploaded(device, Uint32Array.of(0), [1]);
    const rows = atSite({ layer: 0 }, () =>
      (rank === 2 ? tables.toReversed() : tables).map((table) => embedding([table], id)),
    );
    return rows[0].add(rows[1]).read().catch(String);
  });
  expect(errors).toEqual(Array(3).fill(expect.stringContaining("cannot be exchanged")));
});

test("ranks share long values, and numbers that are not finite", async () => {
  const ownValue = (rank: number) => ({ text: "é".repeat(200 * rank), loss: [Number.NaN, -Infinity, 0.1][rank] });
  const results = await onThreeRanks((device, rank) => device.ranks.gather(ownValue(rank)));
  expect(results).toEqual(Array(3).fill([0, 1, 2].map(ownValue)));
});
