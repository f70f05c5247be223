// The operations of a speech encoder, on clips of ragged lengths whose padding holds the largest numbers there are.

import { describe, expect, onTestFinished, test } from "vitest";
import { checkpoint } from "../../src/autograd/backward.ts";
import { nodesFor } from "../../src/autograd/graph.ts";
import { glu } from "../../src/autograd/ops/layers.ts";
import { linear } from "../../src/autograd/ops/matmul.ts";
import { InputError } from "../../src/errors.ts";
import type { Device, Precision } from "../../src/gpu/device.ts";
import { tuningOf } from "../../src/gpu/kernel.ts";
import { parameter, type Tensor, tensor } from "../../src/index.ts";
import { batchNorm } from "../../src/speech/ops/batch-norm.ts";
import { depthwiseConvolution } from "../../src/speech/ops/convolution.ts";
import { relativeAttention } from "../../src/speech/ops/relative-attention.ts";
import { checkOp, type Input, runPoisoned } from "../support/check-op.ts";
import { baselineDevice } from "../support/devices.ts";
import * as encoder from "../support/encoder-reference.ts";
import * as ref from "../support/reference.ts";

const lengthsOn = ({ device }: Tensor, lengths: number[]) => tensor(device, Uint32Array.from(lengths));

/** [clips, ...shape], whose first axis after the clips is frames. */
function clips(lengths: number[], shape: number[], real = (x: number) => x): Input {
  const frameSize = ref.count(shape.slice(1));
  return {
    shape: [lengths.length, ...shape],
    values(x, index) {
      const row = Math.floor(index / frameSize);
      return row % shape[0] < lengths[Math.floor(row / shape[0])] ? real(x) : 3e38 * x;
    },
  };
}

describe("depthwiseConvolution", () => {
  for (const [name, lengths, shape, filters, biased, options] of [
    ["of features", [13, 0, 6, 1], [13, 9, 1], [8, 1, 3, 3], true, { stride: 2, relu: true }],
    ["in two dimensions", [7, 10, 4], [10, 6, 12], [12, 1, 3, 3], true, { stride: 2 }],
    ["of odd widths", [5, 3], [5, 4, 3], [3, 1, 3, 3], false, { relu: true }],
    ["with a stride beyond the filter", [7, 4], [7, 5, 1], [3, 1, 1, 1], true, { stride: 2 }],
    ["in time", [3, 0, 6], [6, 8], [8, 1, 9], true, {}],
    ["of many frames", [61, 17, 40], [61, 31], [31, 1, 5], false, { stride: 3 }],
  ] satisfies [string, number[], number[], number[], boolean, { stride?: number; relu?: boolean }][]) {
    checkOp(
      name,
      (x, weight, bias) => depthwiseConvolution(x, weight, bias, lengthsOn(x, lengths), options),
      (x, weight, bias) => encoder.depthwiseConvolution(x, weight, bias, lengths, options),
      [clips(lengths, shape), filters, ...(biased ? [[filters[0]]] : [])],
    );
  }
});

describe("batchNorm", () => {
  for (const [name, lengths, shape, real] of [
    ["ragged", [7, 0, 3], [7, 5], undefined],
    ["with parts that are all padding", [0, 41, 2, 30], [41, 20], undefined],
    ["with more rows than 16 a part", [2100, 777], [2100, 1], undefined],
    ["of no frame", [0, 0], [3, 5], undefined],
    ["far from zero", [2, 0, 2], [9, 4], (x) => 4096 + Math.round(8 * x)],
  ] satisfies [string, number[], number[], ((x: number) => number) | undefined][]) {
    const inputs = [clips(lengths, shape, real), [shape[1]], [shape[1]]];
    const run = (x: Tensor, gain: Tensor, bias: Tensor) => batchNorm(x, gain, bias, lengthsOn(x, lengths));
    checkOp(
      name,
      (x, gain, bias) => run(x, gain, bias).y,
      (x, gain, bias) => encoder.batchNorm(x, gain, bias, lengths),
      inputs,
    );
    checkOp(
      `statistics, ${name}`,
      (x, gain, bias) => run(x, gain, bias).statistics,
      (x) => encoder.moments(x, lengths, 1),
      inputs,
      { gradient: false },
    );
  }

  test("one real frame has a variance of 0, comes out as the bias, and gets no gradient", async () => {
    const device = await baselineDevice();
    const x = parameter(device, [9, 9, 9, 9, 3, -7, 9, 9], [2, 2, 2]);
    const { y, statistics } = batchNorm(x, tensor(device, [2, 2]), tensor(device, [4, 5]), lengthsOn(x, [0, 1]));
    const results = await runPoisoned(device, [y, statistics, y.sum().backward().of(x)]);
    expect(results.map((values) => [...values])).toEqual([[0, 0, 0, 0, 4, 5, 0, 0], [3, -7, 0, 0], Array(8).fill(0)]);
  });

  const running = { shape: [2, 5], data: Float64Array.from(ref.noise(10, 7).map((x, i) => (i < 5 ? x : 1.5 + x))) };
  checkOp(
    "with running statistics",
    (x, gain, bias) => batchNorm(x, gain, bias, lengthsOn(x, [7, 2]), tensor(x.device, [...running.data], [2, 5])).y,
    (x, gain, bias) => encoder.batchNorm(x, gain, bias, [7, 2], running),
    [clips([7, 2], [7, 5]), [5], [5]],
  );
});

describe("relativeAttention", () => {
  for (const [lengths, frames, heads, headWidth] of [
    [[5, 0, 2], 5, 3, 3],
    [[1], 1, 1, 4],
    [[8, 7], 8, 2, 8],
    [[37, 131], 131, 1, 4],
  ] satisfies [number[], number, number, number][]) {
    const width = heads * headWidth;
    checkOp(
      `lengths ${lengths}`,
      (qkv, positions, u, v) => relativeAttention(qkv, positions, u, v, lengthsOn(qkv, lengths)),
      (qkv, positions, u, v) => encoder.relativeAttention(qkv, positions, u, v, lengths),
      [clips(lengths, [frames, 3 * width]), [2 * frames - 1, width], [heads, headWidth], [heads, headWidth]],
      { only: "rows" },
    );
  }
});

for (const width of [5, 8]) {
  const combine = ref.elementwise((value, gate) => value * ref.sigmoid(gate));
  checkOp("glu", glu, (x) => combine(ref.slice(x, 0, width, 2), ref.slice(x, width, 2 * width, 2)), [
    { shape: [2, 3, 2 * width], values: (x) => 4 * x },
  ]);
}

describe("an encoder of them all", () => {
  /** The result, and then each weight's gradient. */
  function trace(device: Device, lengths: number[], wrap = (block: () => Tensor) => block()): Tensor[] {
    const frames = Math.max(...lengths);
    const short = Math.ceil(frames / 2);
    const noisy = (...shape: number[]) => tensor(device, ref.noise(ref.count(shape), 20), shape);
    const weights = [[8, 1, 3, 3], [8], [24, 8], [2, 4], [2, 4], [16, 8], [8, 1, 9], [8], [8]].map((shape, seed) =>
      parameter(device, ref.noise(ref.count(shape), seed), shape),
    );
    const [first, firstBias, toQkv, u, v, widen, filters, gain, bias] = weights;
    const shorter = lengthsOn(
      u,
      lengths.map((length) => Math.ceil(length / 2)),
    );
    const features = noisy(lengths.length, frames, 2, 1);
    const y = wrap(() => {
      const x = depthwiseConvolution(features, first, firstBias, lengthsOn(u, lengths), { stride: 2, relu: true });
      const qkv = linear(x.reshape([-1, short, 8]), toQkv);
      const mixed = relativeAttention(qkv, noisy(2 * short - 1, 8), u, v, shorter);
      const filtered = depthwiseConvolution(glu(linear(mixed, widen)), filters, undefined, shorter);
      return batchNorm(filtered, gain, bias, shorter).y;
    });
    const gradients = y
      .mul(noisy(...y.shape))
      .sum()
      .backward();
    return [y, ...weights.map((weight) => gradients.of(weight))];
  }

  async function run(precision: Precision, wrap?: typeof checkpoint): Promise<Float32Array[]> {
    const device = Object.assign((await baselineDevice()).lend(), { precision });
    onTestFinished(() => device.destroy());
    return runPoisoned(device, trace(device, [13, 0, 7, 10], wrap));
  }

  test("gives the same bits under checkpoint, and nearly the same numbers in f16", async () => {
    const exact = await run("f32");
    expect(await run("f32", checkpoint)).toEqual(exact);
    for (const [index, values] of (await run("f16", checkpoint)).entries()) {
      const error = Math.hypot(...values.map((value, i) => value - exact[index][i])) / Math.hypot(...exact[index]);
      expect(error, `result ${index}`).toBeLessThan(0.01);
    }
  });

  test("computes no gradient for the features, and needs no new shader for a new length", async () => {
    const device = await baselineDevice();
    const kernelsFor = (lengths: number[]) => nodesFor(trace(device, lengths)).map(({ kernel }) => kernel);
    const shadersFor = (lengths: number[]) =>
      kernelsFor(lengths)
        .filter(({ name }) => /convolution|batch|heads|softmax/.test(name))
        .map((kernel) => kernel.shader(tuningOf(kernel)?.variants(device.capabilities)[0] ?? "").code);
    expect(kernelsFor([13, 7]).filter(({ name }) => name === "convolution backward")).toHaveLength(1);
    expect(shadersFor([13, 7])).toEqual(shadersFor([8, 200, 3]));
  });
});

test("shapes that do not fit are refused", async () => {
  const device = await baselineDevice();
  const zeros = (...shape: number[]) => tensor(device, new Float32Array(ref.count(shape)), shape);
  const [x, gain] = [zeros(2, 5, 6), zeros(6)];
  const [two, three] = [lengthsOn(x, [5, 5]), lengthsOn(x, [5, 5, 5])];
  for (const mistake of [
    () => depthwiseConvolution(x, zeros(6, 1, 4), undefined, two),
    () => depthwiseConvolution(x, zeros(6, 1, 3, 3), undefined, two),
    () => depthwiseConvolution(x, zeros(4, 1, 3), undefined, two),
    () => depthwiseConvolution(x, zeros(6, 1, 3), zeros(5), two),
    () => depthwiseConvolution(x, zeros(6, 1, 3), undefined, three),
    () => depthwiseConvolution(x, zeros(6, 1, 3), undefined, two, { stride: 0 }),
    () => batchNorm(x, gain, zeros(5), two),
    () => batchNorm(x, gain, gain, three),
    () => batchNorm(x, gain, gain, two, gain),
    () => relativeAttention(x, zeros(10, 2), zeros(1, 2), zeros(1, 2), two),
    () => relativeAttention(x, zeros(9, 2), zeros(1, 2), zeros(1, 2), three),
    () => glu(zeros(2, 5)),
  ]) {
    expect(mistake).toThrow(InputError);
  }
});
