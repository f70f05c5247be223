import { expect, test } from "vitest";
import { E4M3_LARGEST, e4m3ToF32, f32ToE4m3, SCALED_BLOCK } from "../../src/io/floats.ts";
import { runPython } from "./python.ts";

test("fp8 rounds as PyTorch's E4M3 does, ties and subnormals included", () => {
  // Each block begins with the largest number, so that its scale is 1. The others step by a quarter of a last place.
  const values = Float32Array.from({ length: 36 * SCALED_BLOCK }, (_, i) => {
    const [block, step] = [Math.floor(i / SCALED_BLOCK), i % SCALED_BLOCK];
    return step === 0 ? E4M3_LARGEST : (-1) ** block * (1 + step / 32) * 2 ** (Math.floor(block / 2) - 10);
  });
  const theirs = JSON.parse(runPython(new URL("e4m3_oracle.py", import.meta.url), [JSON.stringify([...values])]));
  const ours = f32ToE4m3(values);
  expect([...new Uint8Array(ours.buffer)].filter((_, at) => at % (4 + SCALED_BLOCK) >= 4)).toEqual(theirs.bytes);
  expect([...e4m3ToF32(ours)]).toEqual(theirs.values);
});
