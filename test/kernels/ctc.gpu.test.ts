import { expect, test } from "vitest";
import { parameter, tensor } from "../../src/index.ts";
import { ctcLoss } from "../../src/speech/ops/ctc.ts";
import { checkOp, expectClose, runPoisoned } from "../support/check-op.ts";
import { baselineDevice } from "../support/devices.ts";
import * as ref from "../support/reference.ts";
import { type Clip, ctc, ctcByPaths, labelsOf } from "../support/speech-losses.ts";

function checkCtc(name: string, reference: typeof ctc, clips: Clip[], frames: number, classes: number, gain = 2): void {
  checkOp(
    name,
    (logits) => ctcLoss(logits, labelsOf(logits.device, clips)),
    (logits) => reference(logits, clips),
    [{ shape: [clips.length, frames, classes], values: (x) => gain * x }],
  );
}

const TINY = [
  { frames: 5, labels: [0, 1, 0] },
  { frames: 5, labels: [1, 1, 1] },
  { frames: 4, labels: [1, 1, 0] },
  { frames: 3, labels: [] },
  { frames: 1, labels: [1] },
  { frames: 4, labels: [0, 0, 0] },
  { frames: 0, labels: [1] },
  { frames: 0, labels: [] },
];
const said = (count: number, pieces: number) => [...ref.randomIds(count, pieces)];

checkCtc("every path", ctcByPaths, TINY, 5, 3);
checkCtc("logits that would overflow exp", ctcByPaths, TINY.slice(0, 2), 5, 3, 100);
checkCtc(
  "many classes",
  ctc,
  [13, 9, 7].map((frames) => ({ frames, labels: said(frames - 6, 130) })),
  13,
  131,
);
// The loss is about 2,700, and the gradient is held to the same bound as anywhere else.
checkCtc("a long clip with more states than threads", ctc, [{ frames: 500, labels: said(141, 28) }], 501, 29, 12);

async function lossAndGradient(logits: Float32Array, shape: number[], clips: Clip[], padding = 0) {
  const device = await baselineDevice();
  const x = parameter(device, logits, shape);
  const losses = ctcLoss(x, labelsOf(device, clips, padding));
  return runPoisoned(device, [losses, losses.sum().backward().of(x)]);
}

test("with uniform probabilities, a repeat needs a frame for the blank between", async () => {
  const clips = [2, 3].map((frames) => ({ frames, labels: [0, 0] }));
  const [losses] = await lossAndGradient(new Float32Array(27), [3, 3, 3], [...clips, { frames: 2, labels: [] }]);
  expectClose(losses, [0, 3.295837, 2.197225], "losses", 1e-6);
});

test("an impossible clip gets no gradient and leaves its neighbour's alone, whose frames each sum to zero", async () => {
  const logits = ref.noise(30);
  const [losses, both] = await lossAndGradient(logits, [2, 5, 3], [TINY[0], TINY[5]]);
  const [[loss], alone] = await lossAndGradient(logits.slice(0, 15), [1, 5, 3], [TINY[0]]);
  expect([...losses]).toEqual([loss, 0]);
  expect([...both]).toEqual([...alone, ...Array(15).fill(0)]);
  for (let at = 0; at < 15; at += 3) expect(alone[at] + alone[at + 1] + alone[at + 2]).toBeCloseTo(0, 5);
});

test("padding changes nothing, and gets no gradient", async () => {
  const isPadding = (i: number) => Math.floor(i / 3) % 5 >= TINY[Math.floor(i / 15)].frames;
  const logits = ref.noise(TINY.length * 15);
  const quiet = await lossAndGradient(logits, [TINY.length, 5, 3], TINY);
  const loud = logits.map((x, i) => (isPadding(i) ? 3e38 * x : x));
  expect(await lossAndGradient(loud, [TINY.length, 5, 3], TINY, 1)).toEqual(quiet);
  expect(new Set(quiet[1].filter((_, i) => isPadding(i)))).toEqual(new Set([0]));
});

test.for([Number.NaN, Infinity])("a logit of %d shows in its clip's loss", async (bad) => {
  const [losses] = await lossAndGradient(ref.noise(30).with(6, bad), [2, 5, 3], [TINY[1], TINY[0]]);
  expect([...losses].map(Number.isFinite)).toEqual([false, true]);
});

test("labels that do not fit are refused", async () => {
  const device = await baselineDevice();
  const logits = tensor(device, ref.noise(15), [1, 5, 3]);
  expect(() => ctcLoss(logits, labelsOf(device, TINY))).toThrow(/ctcLoss: the input is \[clips, frames, width\]/);
  await expect(ctcLoss(logits, labelsOf(device, [{ frames: 5, labels: [2] }])).read()).rejects.toThrow(/ctc/);
});
