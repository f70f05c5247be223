import { expect, test } from "vitest";
import { tensor } from "../../src/autograd/create.ts";
import { cachedDeltaRule, gatedDeltaRule } from "../../src/autograd/ops/delta-rule.ts";
import { expectClose, type Input, runPoisoned, verifyOp } from "../support/check-op.ts";
import { baselineDevice } from "../support/devices.ts";
import { type Array64, count, noise } from "../support/reference.ts";
import { from } from "../support/tiers.ts";

const NONE = 0xffffffff;
type Segment = [start: number, end: number, from: number];
type Heads = [keyHeads: number, heads: number, keyWidth: number, valueWidth: number];

/** One token at a time, in float64. A state is [heads, value width, key width]. */
function reference(qk: Array64, v: Array64, gates: Array64, segments: Segment[], cache?: Float64Array) {
  const [[, , keyHeads, keyWidth], [, heads, valueWidth]] = [qk.shape, v.shape];
  const size = heads * valueWidth * keyWidth;
  const [o, finals] = [new Float64Array(v.data.length), new Float64Array(segments.length * size)];
  for (const [s, [start, end, source]] of segments.entries()) {
    const state = finals.subarray(s * size, (s + 1) * size);
    if (source !== NONE) state.set((cache ?? finals).subarray(source * size, (source + 1) * size));
    for (let t = start; t < end; t++) {
      for (let head = 0; head < heads; head++) {
        const q = (2 * t * keyHeads + Math.floor((head * keyHeads) / heads)) * keyWidth;
        const k = q + keyHeads * keyWidth;
        const [alpha, beta] = [0, 1].map((gate) => Math.exp(gates.data[2 * (t * heads + head) + gate]));
        for (let j = 0; j < valueWidth; j++) {
          const [column, at] = [(head * valueWidth + j) * keyWidth, (t * heads + head) * valueWidth + j];
          let error = v.data[at];
          for (let i = 0; i < keyWidth; i++) error -= alpha * state[column + i] * qk.data[k + i];
          for (let i = 0; i < keyWidth; i++) {
            state[column + i] = alpha * state[column + i] + beta * error * qk.data[k + i];
            o[at] += state[column + i] * qk.data[q + i];
          }
        }
      }
    }
  }
  return { o, finals };
}

/** Keys are a little under unit length. Decays are slow, so that a state outlives a chunk, but for a few of e^-200. */
function inputsOf(tokens: number, [keyHeads, heads, keyWidth, valueWidth]: Heads) {
  return [
    { shape: [tokens, 2, keyHeads, keyWidth], values: (x) => x / Math.sqrt(keyWidth) },
    { shape: [tokens, heads, valueWidth], values: (x) => x },
    { shape: [tokens, heads, 2], values: (x, i) => (i % 2 ? x - 1 : i % 178 === 30 ? -200 : (x - 1) / 30) },
  ] satisfies Input[];
}

const table = (segments: Segment[]) => Uint32Array.from(segments.flatMap((segment) => [...segment, 0]));

// biome-ignore format: a segment after another
const SEGMENTS: Record<string, Segment[]> = {
  // A prompt with two answers, a lone token, a prompt that ends with a chunk, a row of several chunks, and empty rows.
  long: [[0, 5, NONE], [5, 70, 0], [70, 75, 0], [75, 76, NONE], [78, 128, NONE], [128, 131, 4], [131, 263, NONE], [0, 0, NONE]],
  short: [[0, 3, NONE], [3, 5, 0], [5, 9, 0], [9, 11, NONE], [11, 11, NONE]],
};

test.for(
  [
    { tokens: 267, heads: [1, 3, 5, 3], layout: "long", runs: true },
    { tokens: 13, heads: [2, 4, 4, 3], layout: "short", runs: from("ci") },
    { tokens: 267, heads: [1, 1, 40, 34], layout: "long", runs: from("full") },
    { tokens: 13, heads: [1, 1, 128, 128], layout: "short", runs: from("ci") },
  ].filter(({ runs }) => runs),
)("the gated delta rule over $tokens tokens, with heads $heads", async ({ tokens, heads, layout }) => {
  const segments = SEGMENTS[layout];
  await verifyOp(
    (qk, v, gates) => gatedDeltaRule(qk, v, gates, tensor(qk.device, table(segments), [segments.length, 4])),
    (qk, v, gates) => ({ shape: v.shape, data: reference(qk, v, gates, segments).o }),
    inputsOf(tokens, heads as Heads),
    { only: "none" },
  );
});

test.for<Heads>([
  [1, 3, 5, 3],
  [2, 2, 128, 12],
])("with a cache, segments start from its rows and give their final states (%i, %i, %i, %i)", async (heads) => {
  const device = await baselineDevice();
  // biome-ignore format: a segment after another
  const segments: Segment[] = [[0, 1, 2], [1, 2, 2], [2, 70, NONE], [70, 73, 0], [0, 0, NONE]];
  const inputs = [...inputsOf(75, heads), { shape: [3, heads[1], heads[3], heads[2]], values: (x: number) => x }];
  const [qk, v, gates, cache] = inputs.map(({ shape, values }, seed) => ({
    shape,
    data: Float64Array.from(noise(count(shape), seed).map(values)),
  }));
  const on = ({ shape, data }: Array64) => tensor(device, Float32Array.from(data), shape);
  const results = cachedDeltaRule(on(qk), on(v), on(gates), tensor(device, table(segments), [5, 4]), on(cache));
  const [o, finals] = await runPoisoned(device, results);
  const expected = reference(qk, v, gates, segments, cache.data);
  expectClose(o, expected.o);
  expectClose(finals, expected.finals, "final states");
  expect(finals.some((value) => value !== 0)).toBe(true);
});
