import { expect, test } from "vitest";
import { isMet } from "../../bench/figures.ts";
import { FORMS, isProduct, operandsOf } from "../../bench/product.ts";
import { type Measurement, objection, table } from "../../bench/results.ts";
import { f16ToF32, f32ToF16 } from "../../src/io/floats.ts";

function measured(name: string, losses: number[], seconds = [9, 9, 1]): Measurement {
  const steps = losses.map((loss, step) => ({
    loss,
    seconds: seconds[step],
    dispatches: 1,
    submits: 1,
    buffersMade: 0,
  }));
  return { name, adapter: "one", software: true, steps, peakBytes: 0, liveBytes: 0 };
}

test("figures are compared only if every loss agrees, on one adapter", () => {
  const peer = measured("peer", [5, 4, 3]);
  expect(objection([peer, measured("other", [5, 4.0001, 3])])).toBeUndefined();
  expect(objection([peer, measured("other", [5, 4.01, 3])])).toMatch(/differ by 1.0e-2/);
  expect(objection([peer, measured("other", [5, Number.NaN, 3])])).toMatch(/not finite/);
  expect(objection([peer, { ...peer, adapter: "two" }])).toMatch(/different adapters/);
});

test("the ratio is to the faster peer, without the warm-up", () => {
  const runs = [
    measured("slow", [5, 4, 3], [1, 1, 4]),
    measured("fast", [5, 4, 3], [1, 1, 2]),
    measured("shadergrad", [5, 4, 3], [99, 99, 0.5]),
  ];
  expect(table(runs, { rows: 8, length: 128 })).toMatch(/shadergrad \| +2,048 \| +4\.00x/);
});

test("a native library is shown beside the peers, and is not one of them", () => {
  const runs = [
    { ...measured("pytorch", [5, 4, 3], [1, 1, 0.25]), native: "two threads" },
    measured("peer", [5, 4, 3], [1, 1, 2]),
    measured("shadergrad", [5, 4, 3], [1, 1, 0.5]),
  ];
  expect(table(runs, { rows: 8, length: 128 })).toMatch(/pytorch .* 8\.00x \| +- \|[\s\S]*shadergrad .* 4\.00x/);
});

test("contenders that agree on a loss of 0 have all dropped their work", () => {
  expect(objection([measured("peer", [0, 0, 0]), measured("other", [0, 0, 0])])).toMatch(/peer gave a loss of 0/);
});

test("a figure that misses its target, or is no number, is not met", () => {
  const met = (value: number, target: object) => isMet({ what: "", unit: "x", value, ...target });
  expect([4, 3.999, Infinity].map((value) => met(value, { atLeast: 4 }))).toEqual([true, false, false]);
  expect([1, 1.001, Number.NaN].map((value) => met(value, { atMost: 1 }))).toEqual([true, false, false]);
  expect(met(Number.NaN, {})).toBe(false);
});

test.each(FORMS)("the check of a product takes %s in f32, and nothing else", (form) => {
  const operands = operandsOf(64);
  const multiply = (round: (value: number) => number): Float32Array => {
    const at = (matrix: Float32Array, turn: string, row: number, column: number) =>
      round(matrix[turn === "T" ? column * 64 + row : row * 64 + column]);
    return operands.a.map((_, index) => {
      let sum = 0;
      for (let k = 0; k < 64; k++) {
        sum = Math.fround(sum + at(operands.a, form[0], index >> 6, k) * at(operands.b, form[1], k, index % 64));
      }
      return sum;
    });
  };
  const exact = multiply((value) => value);
  expect(FORMS.filter((other) => isProduct(exact, other, operands))).toEqual([form]);
  const rounded = multiply((value) => f16ToF32(f32ToF16(Float32Array.of(value)))[0]);
  for (const wrong of [rounded, exact.with(4095, exact[4095] + 0.01), exact.with(7, Number.NaN), []]) {
    expect(isProduct(wrong, form, operands)).toBe(false);
  }
});
