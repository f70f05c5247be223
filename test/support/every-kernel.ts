// Traces models and operations without running them, to find every kernel that the product can launch.

import { vi } from "vitest";
import * as arithmetic from "../../src/autograd/ops/arithmetic.ts";
import { glu } from "../../src/autograd/ops/layers.ts";
import { launch, launchMany } from "../../src/autograd/tensor.ts";
import type { Device } from "../../src/gpu/device.ts";
import type { Launch } from "../../src/gpu/plan.ts";
import { Program } from "../../src/gpu/program.ts";
import { concat, crossEntropy, parameter, type Tensor, tensor } from "../../src/index.ts";
import { multiplyAddKernel, streamKernel } from "../../src/profiling/roofline-kernels.ts";
import { batchNorm } from "../../src/speech/ops/batch-norm.ts";
import { depthwiseConvolution } from "../../src/speech/ops/convolution.ts";
import { ctcLoss } from "../../src/speech/ops/ctc.ts";
import { lstm } from "../../src/speech/ops/lstm.ts";
import { relativeAttention } from "../../src/speech/ops/relative-attention.ts";
import { tdtLoss } from "../../src/speech/ops/tdt.ts";
import { BASE, DELTA_SPECK, memoryHost, runOn, SPECK } from "../runs/fixtures.ts";
import { submitsOf } from "./submits.ts";

const JOB = { ...BASE, selfTest: false };

/** Heads of 6 take the kernels' scalar paths, and heads of 128 are too wide for registers. */
const CONFIGS = [
  SPECK,
  { ...SPECK, model_type: "qwen2", hidden_size: 18, intermediate_size: 21, num_attention_heads: 3 },
  { ...SPECK, model_type: "gemma3_text", head_dim: 128, sliding_window: 4 },
  { model_type: "gpt2", n_embd: 16, n_layer: 1, n_head: 2, n_positions: 64 },
  { ...SPECK, model_type: "lfm2", block_auto_adjust_ff_dim: false, full_attn_idxs: [1] },
  DELTA_SPECK,
];

async function traceModels(device: Device): Promise<void> {
  for (const [index, config] of CONFIGS.entries()) {
    const files = { "speck.json": JSON.stringify(config) };
    const host = { ...(await memoryHost(files)), openDevice: async () => device.lend() };
    const exportDtype = index % 2 ? "f16" : "bf16";
    await runOn(host, { ...JOB, maxSteps: 1, dropout: 0.1, sampleEvery: 1, sampleTokens: 2, exportDtype });
    const precision = (["f16", "fp8"] as const)[index % 2];
    await runOn(host, { ...JOB, maxSteps: 1, precision, optimizer: "muon", out: precision });
    const trainData = [{ prompt: "a", chosen: "b", rejected: "c" }];
    await runOn(host, { ...JOB, task: "dpo", model: "run/final", trainData, loraR: 2, maxSteps: 1, out: "dpo" });
  }
  // With int4 the tables are int8, so each run has both. A width of 18 is read one number at a time.
  for (const config of [SPECK, { ...CONFIGS[3], n_embd: 18, n_head: 3 }]) {
    const host = await memoryHost({ "speck.json": JSON.stringify(config) });
    await runOn(
      { ...host, openDevice: async () => device.lend() },
      { ...JOB, loraR: 2, quantize: "int4", maxSteps: 1 },
    );
  }
}

async function traceOperations(device: Device): Promise<void> {
  const x = parameter(device, [1, 2, 3, 4, 5, 6], [2, 3]);
  const ids = tensor(device, Uint32Array.of(1, 0));
  const results: Tensor[] = [
    ...Object.values(arithmetic).map((operation) =>
      Reflect.apply(operation, undefined, [x, x].slice(0, operation.length)),
    ),
    ...[
      x.max(1),
      x.min(0),
      x.mul(x.argmax(1, { keepdim: true }).equal(0)),
      x.mean(),
      x.softmax(),
      x.transpose(),
      x.slice(0, 2, 1),
      concat([x, x]),
      x.gather(ids.reshape([2, 1]), 1),
    ],
    crossEntropy(x, ids),
    launch(streamKernel(4), launchMany(multiplyAddKernel(4, 1, 1), [], [[4]], device), [4]),
  ];
  // A comparison has no gradient, so `x` is added to give every loss one.
  for (const loss of results.map((result) => result.sum().add(x.sum()))) await loss.backward().of(x).add(loss).read();
}

/** A width of 3 takes the scalar paths. */
async function traceSpeech(lender: Device): Promise<void> {
  for (const [width, precision] of [
    [3, "f32"],
    [4, "f32"],
    [4, "f16"],
  ] as const) {
    const device = Object.assign(lender.lend(), { precision });
    const ones = (...shape: number[]) => parameter(device, Array(shape.reduce((a, b) => a * b)).fill(1), shape);
    const lengths = tensor(device, Uint32Array.of(5));
    const [features, gain, bias] = [ones(1, 5, 5, 1), ones(width), ones(1, width)];
    const first = depthwiseConvolution(features, ones(width, 1, 3, 3), gain, lengths, { stride: 2, relu: true });
    const second = depthwiseConvolution(first, ones(width, 1, 3, 3), gain, lengths);
    const mixed = relativeAttention(second.reshape([1, 3, -1]), ones(5, width), bias, bias, lengths);
    const filtered = depthwiseConvolution(glu(concat([mixed, mixed], 2)), ones(width, 1, 9), undefined, lengths);
    const { y, statistics } = batchNorm(filtered, gain, gain, lengths);
    const heard = batchNorm(y, gain, gain, lengths, statistics).y;
    const [one, recurrent] = [tensor(device, Uint32Array.of(1)), ones(4 * width, width)];
    const labels = { targets: one.reshape([1, 1]), frames: one, lengths: one };
    const predicted = lstm(ones(1, 2, 4 * width), recurrent).outputs;
    const head = { weight: ones(5, width), bias: ones(5) };
    const loss = tdtLoss(heard, predicted, head, labels, { durations: [0, 1], sigma: 0 }).add(ctcLoss(heard, labels));
    const gradients = loss.backward();
    await concat([features, gain, recurrent].map((leaf) => gradients.of(leaf).reshape([-1]))).read();
    device.destroy();
  }
}

/** Each in the variant that this device takes by default. */
export async function everyLaunch(device: Device): Promise<Launch[]> {
  const launches = new Set<Launch>();
  const mocks = [
    vi.spyOn(Program.prototype, "prepare").mockResolvedValue([]),
    vi.spyOn(Program.prototype, "run").mockImplementation(async function (this: Program) {
      for (const { launch } of submitsOf(this).flat()) launches.add(launch);
    }),
  ];
  try {
    for (const trace of [traceModels, traceOperations, traceSpeech]) await trace(device);
  } finally {
    for (const mock of mocks) mock.mockRestore();
  }
  return [...launches];
}
