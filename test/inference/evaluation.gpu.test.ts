import { expect, test } from "vitest";
import type { Host } from "../../src/host.ts";
import { evaluateModel } from "../../src/inference/evaluation/index.ts";
import { BASE, memoryHost, runOn } from "../runs/fixtures.ts";
import { from } from "../support/tiers.ts";

const PAIRS = "prompt,chosen,rejected\na,yes,no\nb,yes,never\nc,sure,no\n";
const FILES = { "pairs.csv": PAIRS, "held.csv": PAIRS };
const TUNING = { ...BASE, model: "first", trainData: "pairs.csv", valData: "held.csv", seqLen: 16, maxSteps: 2 };

async function evaluated(host: Host, settings: object) {
  const notes: string[] = [];
  const { metrics } = await evaluateModel(host, {
    names: { model: "run" },
    settings: { task: "dpo", valData: ["held.csv"], batchSize: 2, ...settings },
    onNote: (note) => notes.push(note),
  });
  return { metrics, notes: notes.join("\n") };
}

const near = (metrics: Record<string, number> = {}) =>
  Object.fromEntries(Object.entries(metrics).map(([name, value]) => [name, expect.closeTo(value, 4)]));

test.runIf(from("ci")).each([
  ["dpo", {}, "the model that the run started from"],
  ["kto", { loraR: 2 }, "the adapter's base"],
] as const)("%s gives the run's own figures, against its reference", async (task, options, reference) => {
  const host = await memoryHost(FILES);
  await runOn(host, { ...BASE, out: "first", maxSteps: 1 });
  const { end } = await runOn(host, { ...TUNING, ...options, task, beta: 0.5 });
  expect(end.metrics?.["eval_rewards/margins"]).toBeGreaterThan(0.01);
  const { metrics, notes } = await evaluated(host, { task });
  expect(metrics).toMatchObject(near(end.metrics));
  expect(notes).toContain(reference);
  expect((await evaluated(host, { task, refModel: "run" })).metrics["eval_rewards/margins"]).toBeCloseTo(0, 4);
  if (task === "kto") return;

  // The first model is no longer the one that the run started from.
  await runOn(host, { ...BASE, out: "first", maxSteps: 2 });
  const without = await evaluated(host, {});
  expect(without.notes).toContain("no reference");
  expect(without.metrics.eval_loss).toBeUndefined();
  expect(without.metrics["eval_logps/chosen"]).toBeCloseTo(metrics["eval_logps/chosen"], 4);
});
