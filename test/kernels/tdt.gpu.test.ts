import { expect, onTestFinished, test } from "vitest";
import { collectEffects, nodesFor } from "../../src/autograd/graph.ts";
import { accumulate } from "../../src/autograd/ops/effects.ts";
import { dropout } from "../../src/autograd/ops/layers.ts";
import { build, lower } from "../../src/autograd/run.ts";
import type { Device } from "../../src/gpu/device.ts";
import { overlap } from "../../src/gpu/storage.ts";
import { parameter, type Tensor, tensor } from "../../src/index.ts";
import { lstm } from "../../src/speech/ops/lstm.ts";
import { tdtLoss } from "../../src/speech/ops/tdt.ts";
import { checkOp, expectClose, runPoisoned } from "../support/check-op.ts";
import { baselineDevice, freshDevice, fullDevice } from "../support/devices.ts";
import * as ref from "../support/reference.ts";
import { type Clip, labelsOf, mostLabels, type Transducer, tdt, tdtByPaths } from "../support/speech-losses.ts";
import { from } from "../support/tiers.ts";

const USUAL = { durations: [0, 1, 2, 3, 4], sigma: 0.02 };
const TINY = [
  { frames: 5, labels: [0, 1, 0] },
  { frames: 4, labels: [1, 1], plain: true },
  { frames: 3, labels: [] },
  { frames: 1, labels: [1, 0, 1] },
  { frames: 0, labels: [1] },
  { frames: 2, labels: [], plain: true },
];
const said = (count: number, pieces: number) => [...ref.randomIds(count, pieces)];

function shapesOf(clips: Clip[], width: number, outputs: number): number[][] {
  const frames = Math.max(...clips.map((clip) => clip.frames));
  return [[clips.length, frames, width], [clips.length, mostLabels(clips) + 1, width], [outputs, width], [outputs]];
}

function lossOf([heard, predicted, weight, bias]: Tensor[], clips: Clip[], transducer: Transducer, padding = 0) {
  const { plain, ...labels } = labelsOf(heard.device, clips, padding);
  const options = clips.some((clip) => clip.plain) ? { ...transducer, plain } : transducer;
  return tdtLoss(heard, predicted, { weight, bias }, labels, options);
}

function checkTdt(name: string, reference: typeof tdt, clips: Clip[], [width, outputs]: number[], transducer = USUAL) {
  checkOp(
    name,
    (...inputs) => lossOf(inputs, clips, transducer),
    (...inputs) => reference(inputs, clips, transducer),
    shapesOf(clips, width, outputs),
    { only: "rows" },
  );
}

checkTdt("every path", tdtByPaths, TINY, [3, 8]);
checkTdt("every path, with no duration of 0", tdtByPaths, TINY, [4, 5], { durations: [1, 3], sigma: 0.3 });
checkTdt(
  "many pieces",
  tdt,
  [7, 5].map((frames) => ({ frames, labels: said(frames - 3, 65) })),
  [7, 71],
);
checkTdt("more labels than threads", tdt, [{ frames: 2, labels: said(261, 4) }], [3, 10]);
checkTdt("a long clip", tdt, [{ frames: 500, labels: said(2, 4) }], [1, 10], { ...USUAL, sigma: 20 });

/** The losses, and the gradient of their sum for each input. */
function traced(
  device: Device,
  shapes: number[][],
  loss: (inputs: Tensor[]) => Tensor,
  values = (x: Float32Array, _at: number) => x,
) {
  const inputs = shapes.map((shape, at) => parameter(device, values(ref.noise(ref.count(shape), at), at), shape));
  const losses = loss(inputs);
  const gradients = losses.sum().backward();
  return [losses, ...inputs.map((input) => gradients.of(input))];
}

test("with uniform probabilities, one frame costs what a count by hand gives", async () => {
  const device = await baselineDevice();
  const clips = [[], [0]].map((labels) => ({ frames: 1, labels }));
  const loss = (inputs: Tensor[]) => lossOf(inputs, clips, { durations: [0, 1, 2], sigma: 0.02 });
  const [losses] = traced(device, shapesOf(clips, 3, 6), loss, (x) => x.fill(0));
  expectClose(await losses.read(), [2.217225, 4.434449], "losses", 1e-6);
});

test("with dropout in the joint, the gradients are still the slopes of the loss", async () => {
  const device = await baselineDevice();
  const shapes = shapesOf(TINY, 4, 8);
  const drop = (x: Tensor, chunk: number) => dropout(x, 0.5, tensor(device, new Uint32Array([7])), chunk);
  const run = (options: Transducer, input = 0, step = 0) =>
    traced(
      device,
      shapes,
      (inputs) => lossOf(inputs, TINY, options),
      (x, at) => x.map((v) => (at === input ? v + step : v)),
    );
  const sum = async (x: Tensor) => (await x.read()).reduce((a, b) => a + b);
  const options = { ...USUAL, drop };
  const [losses, dEncoded] = run(options);
  expect(await sum(losses)).not.toBeCloseTo(await sum(run(USUAL)[0]), 1);
  const slope = ((await sum(run(options, 0, 1e-3)[0])) - (await sum(run(options, 0, -1e-3)[0]))) / 2e-3;
  expect(slope / (await sum(dEncoded))).toBeCloseTo(1, 1);
});

test("padding changes nothing, and neither it nor an impossible clip gets a gradient", async () => {
  const device = await baselineDevice();
  const shapes = shapesOf(TINY, 4, 5);
  const clipOf = (at: number, i: number) => TINY[Math.floor(i / 4 / shapes[at][1])];
  const isPadding = (at: number, i: number) =>
    at < 2 && Math.floor(i / 4) % shapes[at][1] >= [clipOf(at, i).frames, clipOf(at, i).labels.length + 1][at];
  const run = (gain: number, padding: number) => {
    const loss = (inputs: Tensor[]) => lossOf(inputs, TINY, { durations: [1, 3], sigma: 0.3 }, padding);
    return runPoisoned(
      device,
      traced(device, shapes, loss, (xs, at) => xs.map((x, i) => (isPadding(at, i) ? gain * x : x))),
    );
  };
  const [losses, ...gradients] = await run(1, 0);
  expect(await run(3e38, 1)).toEqual([losses, ...gradients]);
  // With no duration of 0, three labels do not fit in one frame.
  expect([...losses].map((loss) => loss === 0)).toEqual([false, false, false, true, true, false]);
  for (const at of [0, 1]) {
    const idle = gradients[at].filter((_, i) => isPadding(at, i) || TINY.slice(3, 5).includes(clipOf(at, i)));
    expect(new Set(idle)).toEqual(new Set([0]));
  }
});

test("a weight that is not a number shows in the loss", async () => {
  const device = await baselineDevice();
  const spoil = (x: Float32Array, at: number) => (at === 2 ? x.with(0, Number.NaN) : x);
  const [losses] = traced(device, shapesOf(TINY, 3, 8), (inputs) => lossOf(inputs, TINY, USUAL), spoil);
  expect((await losses.read())[0]).toBeNaN();
});

test.for([7, 8])("chunks that end inside clips and frames give what one chunk does, at width %d", async (width) => {
  const clips = [9, 4, 8].map((frames) => ({ frames, labels: said(frames - 3, 65), plain: frames === 4 }));
  const results = [];
  // A clip has 63 cells, and the small binding holds the logits of 25.
  for (const [device, chunks] of [
    [await baselineDevice(), 1],
    [await freshDevice({ bindingBytes: 25 * 72 * 4 }), 8],
  ] as const) {
    const tensors = traced(device, shapesOf(clips, width, 71), (inputs) => lossOf(inputs, clips, USUAL));
    expect(nodesFor(tensors).filter(({ kernel }) => kernel.name === "joint softmax")).toHaveLength(chunks);
    results.push(await runPoisoned(device, tensors));
  }
  for (const [at, whole] of results[0].entries()) expectClose(results[1][at], whole, `result ${at}`);
});

test("at the 110M model's shape, the plan needs a small part of what the joint's tensors would", async () => {
  const device = await fullDevice();
  const clips = Array(16).fill({ frames: 250, labels: said(100, 1024) });
  const tensors = traced(device, shapesOf(clips, 640, 1030), (inputs) => lossOf(inputs, clips, USUAL));
  const { program, dispose } = build(device, nodesFor(tensors), tensors);
  const cells = 16 * 250 * 101;
  expect(Math.max(...program.plan.slots)).toBe(8192 * 1032);
  expect(ref.total(program.plan.slots)).toBeLessThan((cells * 1030) / 10);
  dispose();
});

test("the head and its gradients are used in one order, whatever the batch, as sharded weights need", async () => {
  const device = await baselineDevice();
  const orders = [1, 300, 9000].map((frames) => {
    const clips = [{ frames, labels: [1] }];
    const shapes = shapesOf(clips, 4, 8);
    const zeros = (shape: number[]) => parameter(device, new Float32Array(ref.count(shape)), shape);
    const [inputs, sums] = [shapes.map(zeros), shapes.map(zeros)];
    const gradients = lossOf(inputs, clips, USUAL).backward();
    const { effects } = collectEffects(() => sums.map((sum, at) => accumulate(sum, gradients.of(inputs[at]))));
    const watched = [...inputs.slice(2), ...sums.slice(2)];
    const values = lower(device, nodesFor([], effects), [], "f32").flatMap((node) => [...node.inputs, ...node.outputs]);
    return values.map(({ region }) => watched.findIndex((x) => overlap(x.region, region))).filter((at) => at >= 0);
  });
  expect(orders).toEqual(Array(3).fill([0, 1, 2, 3]));
});

test.runIf(from("ci")).for([
  ["f16", 8, 2e-3],
  ["fp8", 7, 2e-2],
] as const)("with %s, an LSTM and a joint of width %d in chunks stay near f32", async ([precision, width, bound]) => {
  const lender = await freshDevice({ bindingBytes: 64 * 72 * 4 });
  const clips = [9, 4, 8].map((frames) => ({ frames, labels: said(frames - 3, 65) }));
  const shapes = [...shapesOf(clips, width, 71).with(1, [3, 7, 4 * width]), [4 * width, width]];
  const loss = (inputs: Tensor[]) => lossOf(inputs.with(1, lstm(inputs[1], inputs[4]).outputs), clips, USUAL);
  // The encoder's output is far from zero, so that no rounding switches a relu.
  const values = (xs: Float32Array, at: number) => (at === 0 ? xs.map((x) => x + Math.sign(x)) : xs);
  const exact = await runPoisoned(lender, traced(lender, shapes, loss, values));
  const device = Object.assign(lender.lend(), { precision });
  onTestFinished(() => device.destroy());
  for (const [at, mixed] of (await runPoisoned(device, traced(device, shapes, loss, values))).entries()) {
    const error = Math.hypot(...mixed.map((x, i) => x - exact[at][i])) / Math.hypot(...exact[at]);
    expect(error, `result ${at}`).toBeGreaterThan(0);
    expect(error, `result ${at}`).toBeLessThan(bound);
  }
});

test("a head or a prediction that does not fit is refused", async () => {
  const device = await baselineDevice();
  const trace = (shapes: number[][]) => () => traced(device, shapes, (inputs) => lossOf(inputs, TINY, USUAL));
  expect(trace(shapesOf(TINY, 3, 6))).toThrow(/the head is \[pieces \+ 1 \+ 5 durations, 3\]/);
  expect(trace(shapesOf(TINY, 3, 8).with(1, [6, 3, 3]))).toThrow(/labels \+ 1/);
});
