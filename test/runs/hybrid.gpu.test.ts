// A model with convolutions or recurrences takes each task and each way to save memory.

import { describe, expect, test } from "vitest";
import type { TrainOptions } from "../../src/runs/config/config.ts";
import { BASE, DELTA_SPECK, largestGap, memoryHost, runOn, SPECK } from "./fixtures.ts";
import { runOnRanks } from "./in-one-process.ts";
import { onRanks } from "./uneven-jobs.ts";

const LFM2 = { ...SPECK, model_type: "lfm2", block_auto_adjust_ff_dim: false, full_attn_idxs: [1], conv_bias: true };

describe.each([LFM2, DELTA_SPECK])("$model_type", (config) => {
  const newHost = () => memoryHost({ "speck.json": JSON.stringify({ ...config, initializer_range: 0.3 }) });
  const lossesOf = async (job: TrainOptions) => (await runOn(await newHost(), job)).column("loss");

  test.each(["sft", "dpo"])(
    "%s with gradient checkpointing on 3 ranks at ZeRO stage 3 is the plain run",
    async (task) => {
      const sharded = await runOnRanks(await newHost(), 3, { ...onRanks(task, 3), zero: 3, gradCheckpoint: true });
      const losses = sharded.all("step").map(({ metrics }) => metrics.loss);
      expect(largestGap(losses, await lossesOf(onRanks(task, 1)))).toBeLessThan(1e-4);
    },
  );

  test.each([
    { precision: "bf16" },
    { precision: "f16" },
    { precision: "fp8" },
    { optimizer: "muon", documentMask: true, dropout: 0.1, sampleEvery: 2, sampleTokens: 3 },
    { loraR: 2, quantize: "int4" },
    { task: "sft", trainData: [{ prompt: "a", completion: "bcd" }], seqLen: 32, loraR: 2 },
    {
      task: "kto",
      seqLen: 32,
      trainData: [true, false].map((label) => ({ prompt: "a", completion: `${label}`, label })),
    },
  ] as Partial<TrainOptions>[])("its loss falls with %j", async (options) => {
    const losses = await lossesOf({ ...BASE, batchSize: 5, maxSteps: 4, ...options } as TrainOptions);
    expect(losses[3]).toBeLessThan(losses[0]);
  });

  test("GRPO samples groups from it, and gets gradients", async () => {
    const { column } = await runOn(await newHost(), {
      ...{ task: "grpo", model: "speck.json", trainData: [{ prompt: "ab" }, { prompt: "c" }], out: "run", tune: "off" },
      ...{ numGenerations: 4, maxCompletionLength: 4, batchSize: 2, maxSteps: 2, logEvery: 1 },
      reward: ({ completion }) => completion.charCodeAt(0) || 0,
    });
    expect(column("grad_norm").map((norm) => norm > 0)).toEqual([true, true]);
  });
});
