import { describe, expect, test } from "vitest";
import { dequantize, quantize } from "../../src/io/quantize.ts";
import { openSafetensors, QUANTIZED_FORMAT, writeSafetensors } from "../../src/io/safetensors.ts";
import { bytesSource } from "../../src/io/store.ts";
import { normal } from "../../src/nn/init.ts";

test("a block is its lowest point and step in bf16, and then its codes from the lowest bits up", () => {
  const values = Float32Array.from({ length: 32 }, (_, i) => -2 + 0.5 * (i % 16));
  const words = Uint32Array.of(0x3f00c000, 0x76543210, 0xfedcba98, 0x76543210, 0xfedcba98);
  expect(quantize(values, 4)).toEqual(words);
  expect(dequantize(words, 4)).toEqual(values);
});

// An even grid over 32 normal numbers spans 4.2 deviations, so rounding alone errs by 4.2 / (2^bits - 1) / sqrt(12).
// That is 0.48% and 8.1%. The two ends are exact, which leaves 7.8% for 4 bits before the grid is fitted.
describe.each([
  [8, 0.005],
  [4, 0.076],
] as const)("%i bits", (bits, bound) => {
  const roundTrip = (values: Float32Array) => dequantize(quantize(values, bits), bits).subarray(0, values.length);
  const errorOf = (values: Float32Array) =>
    Math.hypot(...roundTrip(values).map((value, i) => value - values[i])) / Math.hypot(...values);

  test.each([1e-20, 0.02, 1e20])("keep normal weights of size %d", (deviation) => {
    expect(errorOf(normal(deviation, 1)(2 ** 14, 0))).toBeLessThan(bound);
  });

  test("keep zeros and constants exactly", () => {
    for (const value of [0, -1.5]) {
      const values = new Float32Array(40).fill(value);
      expect(roundTrip(values)).toEqual(values);
    }
  });

  test("keep a last block that is not full as close as its own range allows", () => {
    const values = Float32Array.from({ length: 35 }, (_, i) => 64 + (i % 3) / 4);
    for (const [i, value] of roundTrip(values).entries()) expect(Math.abs(value - values[i])).toBeLessThan(0.02);
  });

  test("keep an outlier, and let it change no other block", () => {
    const values = normal(0.02, 2)(96, 0);
    const [plain, spoilt] = [roundTrip(values), roundTrip(values.with(40, 1000))];
    expect(spoilt[40] / 1000).toBeCloseTo(1, 2);
    expect(spoilt.fill(0, 32, 64)).toEqual(plain.fill(0, 32, 64));
  });

  test.each([NaN, Infinity, -Infinity])("do not hide %d", (value) => {
    const decoded = roundTrip(normal(1, 3)(64, 0).with(5, value));
    expect([decoded[5], decoded.subarray(32).every(Number.isFinite)]).toEqual([NaN, true]);
  });
});

test.each(["2,33", "-2,-32", "wide"])("a file is refused whose two blocks claim the shape %s", async (shape) => {
  async function* chunks() {
    yield quantize(new Float32Array(64), 4);
  }
  const parts: Uint8Array[] = [];
  const metadata = { format: QUANTIZED_FORMAT, w: shape };
  for await (const part of writeSafetensors([{ name: "w", dtype: "U32", shape: [2, 5], chunks }], metadata))
    parts.push(part);
  await expect(openSafetensors(bytesSource("file", Buffer.concat(parts)))).rejects.toThrow('"w" lacks a valid shape');
});
