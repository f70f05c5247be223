// Jobs of real size, as the planner has them for a GPU of an H100's speed.

import { expect, test } from "vitest";
import { countsOf, programsOf } from "../../bench/drivers/workloads.ts";
import { BASELINE } from "../../src/gpu/device.ts";

const LARGE = { ...BASELINE, bindingBytes: 2 ** 31 };

const castWeights = ({ launches }) =>
  launches.flatMap(({ kernel, reads }) =>
    kernel.name === "cast" && reads[0].storage.kind === "persistent" ? reads : [],
  );

test("a micro-batch of GPT-2 124M takes at most 20 submits, and has the FLOPs of its matmuls", async () => {
  const { submits, flops } = countsOf((await programsOf("GPT-2 124M, 8 x 1,024", LARGE))[0]);
  expect(submits).toBeLessThanOrEqual(20);
  // Backward recomputes the logits and attention's scores.
  const [blocks, head, attention] = [6 * 12 * 12 * 768 ** 2, 8 * 50_257 * 768, 12 * 18 * 768 * 512.5];
  expect(flops / (8192 * (blocks + head + attention))).toBeCloseTo(1, 3);
});

test("no large launch of the 3B pretraining is split into dispatches of fewer than 1,000 workgroups", async () => {
  expect(countsOf((await programsOf("pretrain-3b", LARGE))[0]).smallestCut).toBeGreaterThanOrEqual(1000);
});

test("LoRA DPO on SmolLM2 binds at most 24 GB, and casts no weight", async () => {
  const [program] = await programsOf("SmolLM2-135M LoRA DPO", LARGE);
  const { bytes, dispatches } = countsOf(program);
  expect(bytes).toBeLessThanOrEqual(24e9);
  expect(dispatches).toBeLessThanOrEqual(1700);
  expect(castWeights(program)).toEqual([]);
});

test("GPT-2 casts each of its matrices once", async () => {
  const places = castWeights((await programsOf("GPT-2 124M, 8 x 1,024", LARGE))[0]).map(({ offset }) => offset);
  expect(places.length).toBeGreaterThan(48);
  expect(new Set(places).size).toBe(places.length);
});

test("under ZeRO 3, Gemma 4B takes at most 200 all-gathers, and prefetches its layers", async () => {
  const [program] = await programsOf("gemma3-4b-lora, ZeRO 3", LARGE);
  expect(countsOf(program).allGathers).toBeLessThanOrEqual(200);
  const { exchanges, dispatches } = program.plan;
  const leads = exchanges
    .filter(({ call }) => call === "allGather")
    .map(({ after, writes }) => {
      const isUsed = ({ launch }) => launch.reads.some(({ storage }) => storage === writes[0].storage);
      return dispatches.findIndex(isUsed) - after;
    });
  // A layer has more than 20 dispatches, and each of the 34 is gathered for forward and for backward.
  expect(leads.filter((lead) => lead > 20).length).toBeGreaterThanOrEqual(64);
});
