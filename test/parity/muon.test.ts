// Eight steps of `optimizer: muon` against torch.optim.Muon. That one rounds to bf16 where ours stays in f32, so it is
// followed closely with the rounding taken out, and loosely as it is.

import { join } from "node:path";
import { expect, test } from "vitest";
import { largestGap, runOn } from "../runs/fixtures.ts";
import { temporaryFolder } from "../support/temporary-folder.ts";
import { oracle } from "./oracle.ts";
import { host, tinyModel } from "./tiny-models.ts";

const ask = oracle("muon_oracle.py");

const OPTIONS = {
  ...({ task: "pretrain", tokenDtype: "u16", shuffle: false, seqLen: 21, batchSize: 2, gradAccum: 2 } as const),
  ...({ optimizer: "muon", maxSteps: 8, lr: 5e-3, schedule: "constant", adamEps: 1e-6, weightDecay: 0.1 } as const),
  ...({ gradClip: 1, logEvery: 1, tune: "off" } as const),
};

test.each([
  { family: "llama-biased-untied", exact: true },
  { family: "gpt2", exact: true },
  { family: "llama", exact: true, loraTargets: ["q_proj", "v_proj", "gate_proj", "up_proj", "down_proj"] },
  { family: "llama-biased-untied", exact: false },
])("%j follows PyTorch's Muon", async ({ family, exact, loraTargets }) => {
  const [model, out] = [await tinyModel(ask, family), temporaryFolder()];
  const theirs = await ask<Record<string, number[]>>("train", model, out, { ...OPTIONS, loraTargets }, exact);
  const paths = { model, trainData: join(out, "tokens.bin"), out: join(out, "run") };
  const { column } = await runOn(host, { ...OPTIONS, ...paths, adapter: loraTargets && join(out, "start") });
  const gaps = {
    loss: largestGap(column("loss"), theirs.losses),
    norm: largestGap(column("grad_norm"), theirs.norms),
    matrices: await ask<number>("worst_gap", out, `${loraTargets ? "adapter_model" : "model"}.safetensors`),
  };
  console.log(family, loraTargets ? "with LoRA" : "", exact ? "f32" : "bf16", gaps);
  expect(Math.max(...theirs.norms)).toBeGreaterThan(OPTIONS.gradClip);
  expect(gaps.loss).toBeLessThan(exact ? 1e-4 : 1e-3);
  expect(gaps.norm).toBeLessThan(exact ? 1e-4 : 1e-3);
  expect(gaps.matrices).toBeLessThan(exact ? 1e-4 : 0.1);
});
