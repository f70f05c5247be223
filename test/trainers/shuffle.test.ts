import fc from "fast-check";
import { expect, test } from "vitest";
import { hash32 } from "../../src/random.ts";
import { shuffledIndex } from "../../src/trainers/shuffle.ts";
import { seeded } from "../io/fixtures.ts";

const range = (length: number): number[] => Array.from({ length }, (_, i) => i);
const order = (count: number, seed: number, epoch: number): number[] =>
  range(count).map((i) => shuffledIndex(i, count, seed, epoch));

test("every item comes exactly once in an epoch", () => {
  fc.assert(
    fc.property(fc.integer({ min: 1, max: 700 }), fc.nat(), fc.nat(), (count, seed, epoch) => {
      expect(order(count, seed, epoch).sort((a, b) => a - b)).toEqual(range(count));
    }),
    seeded,
  );
  expect(() => shuffledIndex(0, 0, 1, 1)).toThrow(RangeError);
});

test("the order is fixed, since saved runs resume into it", () => {
  expect(order(10, 42, 3)).toMatchInlineSnapshot(`
    [
      8,
      4,
      7,
      3,
      2,
      0,
      5,
      6,
      1,
      9,
    ]
  `);
  expect(order(50, 1, 2)).not.toEqual(order(50, 2, 1));
});

test("all orders of four items are about equally likely", () => {
  const counts = new Map<string, number>();
  for (const key of range(12000).map((epoch) => order(4, 7, epoch).join())) counts.set(key, (counts.get(key) ?? 0) + 1);
  const chiSquared = [...counts.values()].reduce((sum, count) => sum + (count - 500) ** 2 / 500, 0);
  expect(counts.size).toBe(24);
  expect(chiSquared).toBeLessThan(49.7); // The 99.9th percentile at 23 degrees of freedom.
});

test("a count beyond 32 bits is spread over its whole range", () => {
  const count = 2 ** 45 + 3;
  const items = range(2000).map((i) => shuffledIndex(count - 1 - i, count, 1, 0));
  expect(new Set(items).size).toBe(2000);
  expect(items.every((item) => Number.isInteger(item) && item >= 0 && item < count)).toBe(true);
  expect(items.reduce((sum, item) => sum + item / count, 0) / 2000).toBeCloseTo(0.5, 1);
});

test("each bit of a word, high ones too, flips about half of the hash", () => {
  for (const bit of range(53)) {
    const flips = range(500).map(
      (i) => ((hash32(i, 0) ^ hash32(i, 2 ** bit)) >>> 0).toString(2).replaceAll("0", "").length,
    );
    expect(Math.abs(flips.reduce((a, b) => a + b) / 500 - 16)).toBeLessThan(0.6);
  }
});
