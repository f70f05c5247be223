// Resizing. test/parity/pixels.test.ts compares it with transformers'.

import fc from "fast-check";
import { expect, test } from "vitest";
import { bytesSource } from "../../src/io/store.ts";
import { loadPixels } from "../../src/vision/images/pixels.ts";
import { png } from "../support/images.ts";

const FILTERS = ["nearest", "bilinear", "bicubic", "lanczos"] as const;

test("one colour stays that colour, at any size", async () => {
  const side = fc.integer({ min: 1, max: 40 });
  const colours = fc.array(fc.nat(255), { minLength: 3, maxLength: 3 });
  await fc.assert(
    fc.asyncProperty(side, side, side, fc.constantFrom(...FILTERS), colours, async (w, h, imageSize, resample, rgb) => {
      const pixels = await loadPixels(
        bytesSource(
          "flat",
          png(w, h, () => rgb),
        ),
        { imageSize, resample },
      );
      expect([...pixels]).toEqual(
        Array(imageSize ** 2)
          .fill(rgb)
          .flat(),
      );
    }),
  );
});

test.each([
  ["nearest", [40, 200], [40, 40, 200, 200]],
  ["bilinear", [40, 200], [40, 80, 160, 200]],
  // Weights of 3, 3 and 1 sevenths: to shrink, the filter is widened.
  ["bilinear", [0, 70, 140, 210], [50, 160]],
] as const)("%s makes %j into %j, across and down", async (resample, from, to) => {
  const options = { imageSize: to.length, resample };
  const across = png(from.length, 1, (x) => [from[x]], { colourType: 0 });
  const down = png(1, from.length, (_, y) => [from[y]], { colourType: 0 });
  const reds = async (bytes: Uint8Array) =>
    [...(await loadPixels(bytesSource("ramp", bytes), options))].filter((_, i) => i % 3 === 0);
  expect(await reds(across)).toEqual(to.flatMap(() => to));
  expect(await reds(down)).toEqual(to.flatMap((level) => to.map(() => level)));
});
