import { expect, test } from "vitest";
import { sampleToken } from "../../src/models/sampling.ts";

const logits = Float32Array.from([0.1, 0.4, 0.2, 0.3], Math.log);

/** The share of evenly spread draws that each token gets. */
function shares(settings: object): number[] {
  const counts = [0, 0, 0, 0];
  for (let i = 0; i < 2100; i++)
    counts[sampleToken(logits, { temperature: 1, topK: 0, topP: 1, ...settings }, (i + 0.5) / 2100)]++;
  return counts.map((count) => count / 2100);
}

test.each([
  [{}, [1, 4, 2, 3]],
  [{ temperature: 0 }, [0, 1, 0, 0]],
  [{ temperature: 0.5 }, [1, 16, 4, 9]],
  [{ topK: 2 }, [0, 4, 0, 3]],
  [{ topP: 0.75 }, [0, 4, 2, 3]],
  [{ topP: 0 }, [0, 1, 0, 0]],
  [{ topK: 2, topP: 0.5 }, [0, 1, 0, 0]],
])("%j draws in the proportions %j", (settings, weights) => {
  const total = weights.reduce((a, b) => a + b);
  expect(shares(settings)).toEqual(weights.map((weight) => expect.closeTo(weight / total, 3)));
});

test("logits that are not finite are an error, not token 0", () => {
  expect(() => sampleToken(Float32Array.of(Number.NaN, 1), { temperature: 0, topK: 0, topP: 1 }, 0)).toThrow(
    "not finite",
  );
});
