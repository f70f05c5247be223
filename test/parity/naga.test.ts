// Chrome and Dawn compile WGSL with Tint, and Firefox with naga, which refuses some things that Tint takes. Here
// models and operations are traced but not run, and every shader that they could need goes through both.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { findManifests, projectLavapipe, withEnvironment } from "../../server-runner/vulkan.ts";
import * as arithmetic from "../../src/autograd/ops/arithmetic.ts";
import { batchNorm } from "../../src/autograd/ops/batch-norm.ts";
import { depthwiseConvolution } from "../../src/autograd/ops/convolution.ts";
import { ctcLoss } from "../../src/autograd/ops/ctc.ts";
import { glu } from "../../src/autograd/ops/layers.ts";
import { lstm } from "../../src/autograd/ops/lstm.ts";
import { relativeAttention } from "../../src/autograd/ops/relative-attention.ts";
import { tdtLoss } from "../../src/autograd/ops/tdt.ts";
import { launch, launchMany } from "../../src/autograd/tensor.ts";
import { BASELINE, type Device } from "../../src/gpu/device.ts";
import { assemble, tuningOf } from "../../src/gpu/kernel.ts";
import { Program } from "../../src/gpu/program.ts";
import { concat, crossEntropy, parameter, type Tensor, tensor } from "../../src/index.ts";
import { multiplyAddKernel, streamKernel } from "../../src/kernels/ceilings.ts";
import { freshDevice } from "../support/devices.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { BASE, memoryHost, runOn, SPECK } from "../trainers/fixtures.ts";
import { runPython } from "./python.ts";

/** Heads of 6 take the kernels' scalar paths, and heads of 128 are too wide for registers. */
const CONFIGS = [
  SPECK,
  { ...SPECK, model_type: "qwen2", hidden_size: 18, intermediate_size: 21, num_attention_heads: 3 },
  { ...SPECK, model_type: "gemma3_text", head_dim: 128, sliding_window: 4 },
  { model_type: "gpt2", n_embd: 16, n_layer: 1, n_head: 2, n_positions: 64 },
];

async function traceModels(device: Device): Promise<void> {
  for (const [index, config] of CONFIGS.entries()) {
    const files = { "speck.json": JSON.stringify(config) };
    const host = { ...(await memoryHost(files)), openDevice: async () => device.lend() };
    const exportDtype = index % 2 ? "f16" : "bf16";
    await runOn(host, { ...BASE, maxSteps: 1, dropout: 0.1, sampleEvery: 1, sampleTokens: 2, exportDtype });
    const precision = (["f16", "fp8"] as const)[index % 2];
    await runOn(host, { ...BASE, maxSteps: 1, precision, optimizer: "muon", out: precision });
    const trainData = [{ prompt: "a", chosen: "b", rejected: "c" }];
    await runOn(host, { ...BASE, task: "dpo", model: "run/final", trainData, loraR: 2, maxSteps: 1, out: "dpo" });
  }
  // With int4 the tables are int8, so each run has both. A width of 18 is read one number at a time.
  for (const config of [SPECK, { ...CONFIGS[3], n_embd: 18, n_head: 3 }]) {
    const host = await memoryHost({ "speck.json": JSON.stringify(config) });
    await runOn(
      { ...host, openDevice: async () => device.lend() },
      { ...BASE, loraR: 2, quantize: "int4", maxSteps: 1 },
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

test("Tint and naga take every variant that needs no optional feature", async () => {
  const kernels = new Map<string, string>();
  async function collect(this: Program): Promise<void> {
    for (const { kernel, shader, epilogue } of this.plan.dispatches.map(({ launch }) => launch)) {
      // The second launch of a split product has its kernel's variants, but not its inputs.
      const variants = kernel.name === "matmul sum" ? [] : (tuningOf(kernel)?.variants(BASELINE) ?? []);
      const rivals = variants.map((variant) => kernel.shader(variant));
      for (const each of [shader, ...rivals])
        kernels.set(assemble({ kernel, shader: each, epilogue }).source, kernel.name);
    }
  }
  vi.spyOn(Program.prototype, "prepare").mockResolvedValue([]);
  vi.spyOn(Program.prototype, "run").mockImplementation(collect);
  // Norms have one form for a GPU, and one for a CPU.
  const [device, software] = [await freshDevice({ software: false }), await freshDevice({ software: true })];
  for (const trace of [traceModels, traceOperations, traceSpeech]) for (const on of [device, software]) await trace(on);

  const folder = new URL("../../src/kernels/", import.meta.url);
  const code = readdirSync(folder).map((name) => readFileSync(new URL(name, folder), "utf8"));
  const named = [...code.join("").matchAll(/\bname: "([^"]+)"/g)].map(([, name]) => name);
  expect(named.length).toBeGreaterThan(15);
  expect(named.filter((name) => ![...kernels.values()].includes(name))).toEqual([]);

  for (const [code, name] of kernels) await device.guard(`in "${name}"`, (raw) => raw.createShaderModule({ code }));
  const path = join(temporaryFolder(), "shaders.json");
  writeFileSync(path, JSON.stringify(["fn f() -> u32 { return 1.5; }", ...kernels.keys()]));
  const compile = (): string => runPython(new URL("naga_oracle.py", import.meta.url), [path]);
  // wgpu compiles only on a device, and this machine may have no other.
  vi.stubEnv(
    "LD_LIBRARY_PATH",
    [process.env.LD_LIBRARY_PATH, join(projectLavapipe(), "lib")].filter(Boolean).join(":"),
  );
  const [lavapipe] = findManifests("lavapipe");
  const driver = lavapipe ? { VK_DRIVER_FILES: lavapipe, VK_ICD_FILENAMES: lavapipe } : {};
  const [control, ...errors] = JSON.parse(withEnvironment(driver, compile));
  expect(control).toEqual(expect.any(String));
  console.log(`${errors.length} shaders`);
  expect([...kernels.values()].flatMap((name, index) => (errors[index] ? [`${name}: ${errors[index]}`] : []))).toEqual(
    [],
  );
});
