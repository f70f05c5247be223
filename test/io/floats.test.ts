import { expect, test } from "vitest";
import { bf16ToF32, f16ToF32, f32ToBf16, f32ToF16 } from "../../src/io/floats.ts";

const formats = [
  { name: "F16", widen: f16ToF32, narrow: f32ToF16, infinity: 0x7c00, one: 0x3c00, least: 2 ** -24, most: 65504 },
  {
    name: "BF16",
    widen: bf16ToF32,
    narrow: f32ToBf16,
    infinity: 0x7f80,
    one: 0x3f80,
    least: 2 ** -133,
    most: 255 * 2 ** 120,
  },
];

test.each(formats)("$name has its known values", ({ widen, narrow, infinity, one, least, most }) => {
  const halves = new Uint16Array([0, 0x8000, 1, one, one | 0x8000, infinity - 1, infinity, infinity | 0x8000]);
  const values = new Float32Array([0, -0, least, 1, -1, most, Infinity, -Infinity]);
  expect(widen(halves)).toEqual(values);
  expect(narrow(values)).toEqual(halves);
  const nans = new Float32Array(new Uint32Array([0x7f800001, 0xffffffff]).buffer);
  expect([...widen(narrow(nans))]).toEqual([NaN, NaN]);
});

test.each(formats)("$name rounds to nearest, ties to even, between all neighbours", ({ widen, narrow, infinity }) => {
  const values = widen(Uint16Array.from({ length: infinity }, (_, half) => half));
  const wrong: number[] = [];
  for (let half = 0; half + 1 < infinity; half++) {
    const probes = new Float32Array(4).fill((values[half] + values[half + 1]) / 2);
    const bits = new Uint32Array(probes.buffer);
    probes[0] = values[half];
    bits[1]--;
    bits[3]++;
    if (narrow(probes).join() !== [half, half, half + (half & 1), half + 1].join()) wrong.push(half);
  }
  expect(wrong).toEqual([]);
});

test("a finite value beyond F16 is refused", () => {
  expect([...f32ToF16(new Float32Array([65519]))]).toEqual([0x7bff]);
  for (const value of [65520, -70000, 3e38]) expect(() => f32ToF16(new Float32Array([value]))).toThrow("65504");
});
