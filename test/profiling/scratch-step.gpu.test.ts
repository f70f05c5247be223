import { expect, test } from "vitest";
import { profile } from "../../src/profiling/kernel-times.ts";
import { profileStep, type StepChoice, withScratchTrainer } from "../../src/profiling/scratch-step.ts";
import { type StepGraph, stepGraph } from "../../src/profiling/step-graph.ts";
import type { TrainOptions } from "../../src/runs/config/config.ts";
import { readRunRecord } from "../../src/runs/folder/run-folder.ts";
import type { Trainer } from "../../src/trainers/loop.ts";
import { BASE, memoryHost, runOn } from "../runs/fixtures.ts";

const host = await memoryHost();
await runOn(host, { ...BASE, maxSteps: 1, gradAccum: 2 });

const graphOf = (choice: StepChoice): Promise<StepGraph> => withScratchTrainer(host, choice, undefined, stepGraph);
const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);

function expectWhole({ nodes }: StepGraph): void {
  const parts = ["Embedding", "Layer 1", "Layer 2", "Output head", "Loss", "Update"];
  expect([...new Set(nodes.map(({ part }) => part))]).toEqual(parts);
  for (const { name, of = -1 } of nodes.filter(({ phase }) => phase === "backward")) {
    if (of >= 0) expect(["forward", "again"]).toContain(nodes[of].phase);
    if (name.startsWith("attention")) expect(nodes[of].name).toBe("attention");
    if (name === "norm backward") expect(nodes[of].name).toBe("rmsNorm");
  }
}

test("a run's graph has its hash, and each backward node knows its forward one", async () => {
  const graph = await graphOf({ model: "run" });
  expect(graph.hash).toBe((await readRunRecord(host.store, "run"))?.graph_hash);
  expectWhole(graph);
  expect(graph.nodes.filter(({ phase, of }) => phase === "backward" && of === undefined)).toEqual([]);
  const qkv = graph.nodes.findIndex(({ part, name }) => part === "Layer 2" && name === "matmul");
  const weights = ["q_proj", "k_proj", "v_proj"];
  expect(graph.nodes[qkv].inputs).toMatchObject([
    { shape: [16, 16], from: qkv - 1 },
    { name: "weights", weights },
  ]);
  expect(graph.nodes.filter(({ of }) => of === qkv).map(({ outputs }) => outputs)).toMatchObject([
    [{ shape: [16, 16], name: undefined }],
    [{ shape: [32, 16], name: "gradients", weights }],
  ]);
});

test.each(["pretrain", "sft", "dpo"] as const)("any model has a small step of %s", async (task) => {
  expectWhole(await graphOf({ model: "run/final", task }));
});

test.each<[string, TrainOptions]>([
  ["checkpointed", { gradCheckpoint: true, dropout: 0.1 }],
  ["lora", { model: "run", loraR: 2, gradCheckpoint: true }],
])("the graph of a %s run is whole, with its repeated nodes told apart", async (out, options) => {
  await runOn(host, { ...BASE, ...options, out, maxSteps: 1 });
  const graph = await graphOf({ model: out });
  expectWhole(graph);
  expect(graph.nodes.filter(({ name }) => name === "attention").map(({ phase, part }) => `${part} ${phase}`)).toEqual([
    "Layer 1 forward",
    "Layer 2 forward",
    "Layer 2 again",
    "Layer 1 again",
  ]);
});

test("the profile counts the graph's nodes for each micro-batch, with their shaders, and writes nothing", async () => {
  const refuse = () => Promise.reject(new Error("A scratch step must leave the run alone."));
  const store = new Proxy(host.store, {
    get: (target, key: "open") => (/write|append|remove|rename/.test(key) ? refuse : target[key].bind(target)),
  });
  const { kernels } = await withScratchTrainer(
    { ...host, store, lock: refuse },
    { model: "run" },
    undefined,
    (trainer) => profileStep(trainer),
  );
  const { nodes, shaders } = await graphOf({ model: "run" });
  expect(sum(kernels.map(({ dispatches }) => dispatches))).toBe(
    sum(nodes.map(({ phase }) => (phase === "update" ? 1 : 2))),
  );
  expect(new Set(kernels.flatMap((kernel) => kernel.shaders))).toEqual(new Set(shaders));
});

test("profiling a step does not change its result", async () => {
  const weightsAfter = (wrap: (trainer: Trainer, step: () => Promise<unknown>) => Promise<unknown>) =>
    withScratchTrainer(host, { model: "run" }, undefined, async (trainer) => {
      await wrap(trainer, async () => trainer.step(0, await trainer.loader.read(0)));
      return trainer.model.decoder.blocks[0].mixer.qkv.weight.read();
    });
  const plain = await weightsAfter((_, step) => step());
  expect(await weightsAfter(({ device }, step) => profile(device, step))).toEqual(plain);
  expect(await weightsAfter(async () => {})).not.toEqual(plain);
});
